"""A bounded queue in front of one model, and the threads that empty it."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError
from tensorwright._runtime.batching import Outcome
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor.incoming import Array
from tensorwright.serving._core.memory import CallMemory
from tensorwright.serving._core.metrics import Metrics
from tensorwright.serving._status import Status, StatusError

Blocks: TypeAlias = list[Arrays]
Result: TypeAlias = list[Array] | list[Outcome] | Exception
"""The outputs of a call, or the outcomes of blocks of rows."""
RunRequests: TypeAlias = Callable[[list[Any], tuple[str, ...], Cancellation], Sequence[Result]]

_STOP_SECONDS = 2.0


@dataclass(eq=False, slots=True)
class QueuedRequest:
    """One request, from when it is queued until its future has a result."""

    work: Arrays | Blocks
    outputs: tuple[str, ...]
    memory: int
    future: asyncio.Future[Result]
    queued_at: float = field(default_factory=time.perf_counter)
    batch: "_Batch | None" = None

    def complete(self, result: Result) -> None:
        """Give the request its result, unless it has one. Call this on the event loop."""
        if not self.future.done():
            self.future.set_result(result)


@dataclass(slots=True)
class _Batch:
    """Requests that run together. The run is cancelled only when all have been withdrawn."""

    awaited: int
    """How many of its requests still have a caller waiting."""
    cancellation: Cancellation = field(default_factory=Cancellation)


class Scheduler:
    """A free thread takes whatever is queued, so batches form under load and add no delay."""

    def __init__(
        self,
        name: str,
        run: RunRequests,
        metrics: Metrics,
        memory: CallMemory,
        *,
        threads: int,
        max_queue: int,
        max_batch_requests: int,
    ) -> None:
        self._name, self._run, self._memory = name, run, memory
        self._max_queue, self._max_batch_requests = max_queue, max_batch_requests
        self._length = metrics.queue_length.labels(name)
        self._waits = metrics.queue_seconds.labels(name)
        self._sizes = metrics.batch_requests.labels(name)
        self._waiting: dict[QueuedRequest, None] = {}
        self._changed = threading.Condition()
        self._idle = threads
        self._closed = False
        # Daemons, so that a function that never returns cannot keep the process alive.
        self._threads = [
            threading.Thread(target=self._work, name="tensorwright-serve", daemon=True)
            for _ in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    def check_capacity(self) -> None:
        """Refuse a request that the queue has no room for."""
        if len(self._waiting) >= self._max_queue + self._idle:
            raise StatusError(
                Status.RESOURCE_EXHAUSTED,
                f"The queue of model {self._name!r} is full, at {self._max_queue:,} requests. "
                "Try again later.",
            )

    def submit(self, work: Arrays | Blocks, outputs: tuple[str, ...], memory: int) -> QueuedRequest:
        """Queue a request that needs `memory` bytes. Its caller must `withdraw` it in the end."""
        request = QueuedRequest(work, outputs, memory, asyncio.get_running_loop().create_future())
        with self._changed:
            self.check_capacity()
            self._waiting[request] = None
            self._length.inc()
            self._changed.notify()
        return request

    def withdraw(self, request: QueuedRequest) -> None:
        """Drop a request from the queue or, if it is running, stop it where possible."""
        with self._changed:
            if request.batch is None:
                del self._waiting[request]
                self._length.dec()
                return
        request.batch.awaited -= 1
        if not request.batch.awaited:
            request.batch.cancellation.cancel(RunError("The call was cancelled."))

    def close(self) -> None:
        """Let the threads finish what is queued, and wait briefly for them to end."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _work(self) -> None:
        while self._run_next_batch():
            pass

    def _run_next_batch(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            if not self._waiting:
                return False
            requests, batch = self._take()
        held = 0
        try:
            needed = sum(request.memory for request in requests)
            self._memory.reserve(needed, batch.cancellation)
            held, now = needed, time.perf_counter()
            self._sizes.observe(len(requests))
            for request in requests:
                self._waits.observe(now - request.queued_at)
            work = [request.work for request in requests]
            results = self._run(work, requests[0].outputs, batch.cancellation)
        except Exception as error:
            results = [error] * len(requests)
        size = sum(map(result_bytes, results))
        self._memory.add(size - held)
        with self._changed:
            self._idle += 1
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop = requests[0].future.get_loop()
            loop.call_soon_threadsafe(self._complete, requests, results, size)
        return True

    def _complete(
        self, requests: list[QueuedRequest], results: Sequence[Result], size: int
    ) -> None:
        for request, result in zip(requests, results, strict=True):
            request.complete(result)
        # By then each request that still waits has woken, and counts its own reply.
        asyncio.get_running_loop().call_soon(self._memory.add, -size)

    def _take(self) -> tuple[list[QueuedRequest], _Batch]:
        """Take the oldest request, and as many of its kind as fit in memory with it.

        They ask for the same outputs, or one could fail on an output that it never asked for.
        """
        first = next(iter(self._waiting))
        requests, room = list[QueuedRequest](), self._memory.limit
        for request in self._waiting:
            if request.outputs == first.outputs and type(request.work) is type(first.work):
                room -= request.memory
                if room < 0 or len(requests) == self._max_batch_requests:
                    break
                requests.append(request)
        batch = _Batch(len(requests))
        for request in requests:
            del self._waiting[request]
            request.batch = batch
        self._length.dec(len(requests))
        self._idle -= 1
        return requests, batch


def result_bytes(result: Result) -> int:
    """The bytes in a result's arrays."""
    if isinstance(result, Exception):
        return 0
    return sum(x.nbytes for x in result)
