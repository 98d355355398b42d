"""One request's way through the server: admitted, decoded, run, answered and accounted for."""

import asyncio
import hmac
import logging
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Generic, TypeAlias, TypeVar

from tensorwright._base.errors import TimeoutError
from tensorwright._runtime.arguments import choose_outputs
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor import wrap
from tensorwright._tensor.incoming import Array
from tensorwright._tensor.tensor import from_record, to_record
from tensorwright._wire import Record
from tensorwright.dtypes import Map
from tensorwright.serving._core.metrics import Metrics
from tensorwright.serving._core.repository import Repository
from tensorwright.serving._core.servable import Servable
from tensorwright.serving._logs import log
from tensorwright.serving._options import Options
from tensorwright.serving._status import Refusal, Status, message_of, status_of

M = TypeVar("M")
R = TypeVar("R")
Records: TypeAlias = dict[str, Record]

LARGE_BYTES = 2**16
"""A message of this size is read or written on a thread, so that the event loop stays free."""
_CODEC_THREADS = 2
_HELD_MESSAGES = 8


@dataclass(slots=True)
class Prediction(Generic[R]):
    """What an adapter makes of a request: a call, and the way to write its reply."""

    model: Servable
    inputs: Records
    outputs: Sequence[str]
    """The outputs wanted. Naming none asks for all."""
    reply: Callable[[Records], R]
    timeout: float | None = None


class Core:
    """What every protocol shares: the models, the limits and the requests in flight."""

    def __init__(self, source: object, options: Options) -> None:
        self.options = options
        self.metrics = Metrics()
        self.models = Repository(source, options, self.metrics)
        self.draining = False
        self.calls: set[Call] = set()
        self.held_bytes = 0
        self._most_held_bytes = _HELD_MESSAGES * options.max_message_bytes
        self.codec_threads = ThreadPoolExecutor(_CODEC_THREADS, "tensorwright-codec")

    @property
    def ready(self) -> bool:
        """Whether the server should be sent traffic. One broken model does not change that."""
        return not self.draining and bool(self.models.servables())

    def authorize(self, credentials: bytes) -> None:
        """Refuse an `authorization` header that lacks the server's token, if it has one."""
        if self.options.token is None:
            return
        scheme, _, token = credentials.partition(b" ")
        is_right = hmac.compare_digest(token.strip(), self.options.token.encode())
        if not (is_right and scheme.lower() == b"bearer"):
            problem = "The token is wrong" if credentials else "This server needs a token"
            raise Refusal(Status.UNAUTHENTICATED, f"{problem}: send 'authorization: Bearer TOKEN'.")

    def check_room(self, size: int) -> None:
        """Refuse a request unless `size` more bytes can be held."""
        if self.held_bytes + size > self._most_held_bytes:
            raise Refusal(
                Status.RESOURCE_EXHAUSTED,
                f"Requests in flight fill the server's limit of {self._most_held_bytes:,} bytes. "
                "Try again later.",
            )

    async def outlast_calls(self) -> None:
        """Wait until the requests that are being answered now have ended."""
        earlier = set(self.calls)
        while earlier := earlier & self.calls:
            await asyncio.sleep(0.02)

    def close(self) -> None:
        """Free the models and the threads."""
        self.codec_threads.shutdown(cancel_futures=True)
        self.models.close()


class Call:
    """One request. Its transport makes it when the request arrives, and must `finish` it."""

    __slots__ = ("_held", "_model", "_protocol", "_start", "core")

    def __init__(self, core: Core, protocol: str | None) -> None:
        """`protocol` labels a prediction in metrics and logs. Other requests have none."""
        self.core, self._protocol = core, protocol
        self._model: Servable | None = None
        self._held = 0
        self._start = perf_counter()

    def model(self, name: str, version: str = "") -> Servable:
        """The model to run. A full queue refuses here, before any tensor is decoded."""
        self._model = model = self.core.models.find(name, version)
        model.scheduler.check_room()
        return model

    def hold(self, size: int) -> None:
        """Count bytes that this request keeps in memory, and refuse it if there are too many."""
        core = self.core
        self._held += size
        core.held_bytes += size
        # A lone request always fits, and so do small questions such as health checks.
        if self._held < core.held_bytes and (self._protocol or self._held >= LARGE_BYTES):
            core.check_room(0)

    async def answer(
        self,
        adapter: Callable[["Call", M], R | Prediction[R]],
        message: M,
        is_large: bool,
        abandoned: Callable[[], Coroutine[Any, Any, object]] | None = None,
    ) -> R:
        """Give `message` to its adapter, and run the prediction if it asks for one.

        `abandoned` returns when the client has gone, for transports that do not cancel the task.
        """
        self.core.calls.add(self)
        request = await self.aside(adapter, self, message) if is_large else adapter(self, message)
        if not isinstance(request, Prediction):
            return request
        model = request.model
        outputs = choose_outputs(model.outputs, request.outputs or None)
        arrays = await self.aside(_check, request) if is_large else _check(request)
        results = model.run_if_quick(arrays, outputs)
        if results is None:
            self._hold_decoded(arrays)
            results = await self._queue(request, arrays, outputs, abandoned)
        records, size = {}, 0
        for name, array in zip(outputs, results, strict=True):
            dtype = model.outputs[name].dtype
            records[name] = to_record(wrap(dtype, array)) if dtype is Map else (dtype, array)
            size += array.nbytes
        reply: Callable[[Records], R] = request.reply
        return await self.aside(reply, records) if size >= LARGE_BYTES else reply(records)

    def finish(self, error: BaseException | None = None) -> None:
        """Release what the request held, and record how it ended."""
        core, model = self.core, self._model
        core.calls.discard(self)
        core.held_bytes -= self._held
        code = "OK" if error is None else status_of(error).name
        if not (self._protocol or code == "INTERNAL"):
            return
        seconds = perf_counter() - self._start
        name, version = (model.name, model.version) if model else ("", "")
        core.metrics.request_seconds(name, version, self._protocol or "", code).observe(seconds)
        if code == "INTERNAL" or core.options.access_log:
            log(
                "request",
                *((logging.ERROR, error) if code == "INTERNAL" else (logging.INFO, None)),
                model=name,
                version=version,
                protocol=self._protocol,
                code=code,
                seconds=round(seconds, 6),
                error=error and message_of(error),
            )

    def aside(self, work: Callable[..., R], *arguments: object) -> asyncio.Future[R]:
        """Do work on a large message, away from the event loop."""
        return asyncio.get_running_loop().run_in_executor(self.core.codec_threads, work, *arguments)

    def _hold_decoded(self, arrays: Arrays) -> None:
        """A short message can stand for a large tensor."""
        self.hold(max(sum(array.nbytes for array in arrays.values()) - self._held, 0))

    async def _queue(
        self,
        request: Prediction[R],
        arrays: Arrays,
        outputs: tuple[str, ...],
        abandoned: Callable[[], Coroutine[Any, Any, object]] | None,
    ) -> list[Array]:
        loop, scheduler = asyncio.get_running_loop(), request.model.scheduler
        job = scheduler.submit(arrays, outputs)
        watches: list[asyncio.TimerHandle | asyncio.Task[None]] = []

        async def watch_client(gone: Callable[[], Coroutine[Any, Any, object]]) -> None:
            await gone()
            job.settle(Refusal(Status.CANCELLED, "The client left before the reply."))

        try:
            if timeouts := [t for t in (request.timeout, self.core.options.timeout) if t]:
                late = TimeoutError(f"The request passed its deadline of {min(timeouts):g} s.")
                left = self._start + min(timeouts) - perf_counter()
                watches.append(loop.call_later(max(left, 0), job.settle, late))
            if abandoned:
                watches.append(loop.create_task(watch_client(abandoned)))
            result = await job.future
        finally:
            scheduler.withdraw(job)
            for watch in watches:
                watch.cancel()
        if isinstance(result, Exception):
            raise result
        return result


def _check(request: Prediction[Any]) -> Arrays:
    fields, given = request.model.inputs, {}
    for name, (dtype, array) in request.inputs.items():
        if not array.flags.aligned:  # A view of its message.
            array = array.copy()
        is_plain = dtype._bits and name in fields and fields[name].dtype is dtype
        given[name] = array if is_plain else from_record((dtype, array))
    return request.model.checker.check(given)
