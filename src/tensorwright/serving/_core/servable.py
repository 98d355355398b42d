"""`Servable`: one version of one model, loaded and ready for requests."""

import contextlib
import math
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error, ModelError
from tensorwright._base.forks import cached_property
from tensorwright._engines.host import counting_cuts
from tensorwright._runtime.arguments import InputChecker
from tensorwright._runtime.batching import Batcher, Outcome, Streams, find_row_axis
from tensorwright._runtime.batching.packing import rows_in
from tensorwright._runtime.function import Function, call_function
from tensorwright._runtime.generation.scheduler import MOST_SEQUENCES
from tensorwright._runtime.runner import Arrays, Run
from tensorwright._runtime.session import Session, core_of
from tensorwright._tables.facts import has_steady_cost, media_inputs
from tensorwright._tensor import Inputs
from tensorwright._tensor.incoming import Array
from tensorwright.serving._core.dividing import Divider, Turn
from tensorwright.serving._core.memory import CallMemory, Estimator
from tensorwright.serving._core.metrics import Metrics
from tensorwright.serving._core.scheduler import Blocks, Result, Scheduler, Turns, Work
from tensorwright.serving._options import Options
from tensorwright.serving._status import Status, StatusError

SEEDS = 2**63
"""Seeds lie below this."""

_MAX_BATCHED_REQUESTS = 64
# A second batch keeps the cores busy while the first is tokenized, and while its last rows run.
_BATCHES_AT_ONCE = 2
_WARM_UP_CALLS = 3
# A call this short runs inline, on the event loop: handing it to a thread would cost more.
_INLINE_SECONDS = 200e-6
_TOO_SLOW_FOR_INLINE_SECONDS = 2e-3
_MAX_INLINE_SHAPES = 1024


class Servable:
    """A session or a function, with its queue."""

    def __init__(
        self,
        name: str,
        version: int,
        target: Session | Function,
        pad: Mapping[str, object],
        options: Options,
        metrics: Metrics,
        memory: CallMemory,
    ) -> None:
        self.name, self.version = name, str(version)
        self.signature = signature = target.signature
        self.inputs, self.outputs = dict(signature.inputs), dict(signature.outputs)
        self._session = session = core_of(target) if isinstance(target, Session) else None
        self.model = model = session.model if session else None
        """`None` for a function."""
        if model:
            model._refuse_updates("the server")
        self.checker = session.checker if session else InputChecker(signature.inputs)
        self.platform = "onnx_onnxv1" if session else "python"
        self.pad, self._batchable, self._memory = pad, options.batchable, memory
        self.keys = {name: keys for name, keys in options.inputs.items() if name in self.inputs}
        """The keys of a record that feed an input, where the user named them."""
        self._inline_shapes: set[Hashable] = set()
        self._last_slow_shapes: Hashable = None
        self._quickest = math.inf
        self._run: Run = (
            core_of(target).run if isinstance(target, Session) else partial(call_function, target)
        )
        self._cost_follows_shapes = bool(model and has_steady_cost(model))
        self.generator = session.generator if session else None
        """What runs a decoder in a loop. It batches its own sequences, within its own memory."""
        self._estimator = Estimator(session) if session and not self.generator else None
        self._prefixed = session.prefixed if session else None
        self._cut_texts = metrics.cut_texts.labels(name) if self._prefixed else None
        batches = options.batch or bool(model and model._task)
        self.batcher = self.row_batcher if batches else None
        if self.batcher:
            try:
                self.batcher.axis.refuse_mixing(self.outputs)
            except ModelError as error:
                raise ModelError(f"{error} Without --batch, each request runs whole.") from None
        threads = session.threads if session else 1
        if batches:
            threads = min(threads, _BATCHES_AT_ONCE)
        if self.generator:  # Each thread only waits for its sequence.
            threads = MOST_SEQUENCES
        can_batch = self.batcher and not self.batcher.obstacle and not self.generator
        self.scheduler = Scheduler(
            name,
            self,
            metrics,
            memory,
            threads=options.concurrency or threads,
            max_queue=options.max_queue,
            max_batch_requests=_MAX_BATCHED_REQUESTS if can_batch else 1,
        )

    @cached_property
    def row_batcher(self) -> Batcher:
        """Runs rows that are known to be independent, as records are."""
        if self._session:
            return self._session.batcher(self.pad, self._batchable)
        axis = find_row_axis(self.signature, self._batchable)
        return Batcher(self.signature, axis, Streams(self._run), self.pad)

    @cached_property
    def _divider(self) -> Divider:
        return Divider(self.row_batcher, is_text=bool(self._prefixed and self._prefixed.padding()))

    @cached_property
    def media(self) -> set[str]:
        """The inputs that take the bytes of pictures or of recordings."""
        return set().union(*media_inputs(self.model).values())

    def count_tokens(self, arrays: Arrays) -> int:
        """The tokens in some checked inputs, or 0 if the model has no tokenizer.

        A text that is too long is an `InputError`, unless the user chose to have it cut.
        """
        return self._prefixed.count_tokens(arrays, refuse_long=True) if self._prefixed else 0

    def seeded(self, arrays: Arrays) -> Arrays:
        """Checked inputs, with seeds drawn for rows that sample and were given none."""
        if not (self.generator and arrays and "seed" in self.inputs) or "seed" in arrays:
            return arrays
        rows = rows_in(arrays)
        return arrays | {"seed": np.random.default_rng().integers(SEEDS, size=rows)}

    def warm_up(self, inputs: Inputs, cancellation: Cancellation) -> None:
        """Run `inputs` in each way that requests will run, so that none pays for a first call."""
        arrays, outputs = self.checker.check(inputs), tuple(self.outputs)
        for _ in range(1 if self.generator else _WARM_UP_CALLS):
            self._run_timed(arrays, outputs, cancellation)
        streams = self.batcher.streams if self.batcher and not self.batcher.obstacle else None
        if streams and streams.together and streams.count > 1:
            streams.together(arrays, outputs, cancellation)

    def memory_for(self, work: Work, outputs: tuple[str, ...]) -> int:
        """The bytes that a request needs. One that needs too many is refused."""
        if self._estimator is None or callable(work):
            return 0
        if isinstance(work, list):
            size = self._estimator.of_rows(work, outputs, self.row_batcher)
        else:
            size = self._estimator.of_call(work, outputs, self.batcher)
        if size > self._memory.limit:
            hint = "" if self.batcher else " If rows are independent, --batch divides a request."
            raise StatusError(
                Status.TOO_LARGE,
                f"The request would need about {size:,} bytes of memory, over the limit of "
                f"{self._memory.limit:,}, the server's max_call_bytes. Send fewer rows.{hint}",
            )
        return size

    def run_inline(self, arrays: Arrays, outputs: tuple[str, ...]) -> list[Array] | None:
        """Run on this thread if calls of these shapes are known to be short; else give `None`."""
        if not self._inline_shapes or (key := _key(arrays, outputs)) not in self._inline_shapes:
            return None
        if self._memory.used > self._memory.limit:
            return None
        start = time.perf_counter()
        results = self._run(arrays, outputs, None)
        is_slow = time.perf_counter() - start > _TOO_SLOW_FOR_INLINE_SECONDS
        if is_slow and self._last_slow_shapes == key:  # One slow call may be chance.
            self._inline_shapes.discard(key)
        self._last_slow_shapes = key if is_slow else None
        return results

    def is_large(self, work: Work) -> bool:
        """Whether a request should run a part at a time."""
        if callable(work):
            return False
        if isinstance(work, list):
            return self._divider.is_large(work)
        batcher = self.batcher
        return bool(batcher and batcher.is_large(work) and self._divider.is_large([work]))

    def divide(self, work: Work, outputs: tuple[str, ...], cancellation: Cancellation) -> Turns:
        """Cut up a request that `is_large`."""
        assert not callable(work)
        batcher, blocks = self.row_batcher, work if isinstance(work, list) else [work]

        def join(outcomes: list[Outcome]) -> Result:
            outcomes.sort(key=lambda outcome: outcome[:2])
            if isinstance(work, list):
                return outcomes
            joined = batcher.join(outcomes, outputs)
            return self._run(work, outputs, cancellation) if joined is None else joined

        def run(part: Turn) -> list[Outcome]:
            with self._counting_cuts():
                return self._divider.run(blocks, part, outputs, cancellation, self._quickest)

        return Turns((partial(run, part) for part in self._divider.divide(blocks)), join)

    def run_together(
        self, requests: list[Any], outputs: tuple[str, ...], cancellation: Cancellation
    ) -> Sequence[Result]:
        """Run requests of one kind, in shared batches if the model allows."""
        if callable(requests[0]):
            return [work(cancellation) for work in requests]
        run = self._run_rows if isinstance(requests[0], list) else self._run_calls
        with self._counting_cuts():
            return run(requests, outputs, cancellation)

    @contextlib.contextmanager
    def _counting_cuts(self) -> Iterator[None]:
        with counting_cuts() as cuts:
            yield
        if cuts.rows and self._cut_texts:
            self._cut_texts.inc(cuts.rows)

    def _run_calls(
        self, requests: list[Arrays], outputs: tuple[str, ...], cancellation: Cancellation
    ) -> Sequence[Result]:
        if self.batcher is None or (len(requests) == 1 and not self.batcher.is_large(requests[0])):
            return [self._run_timed(requests[0], outputs, cancellation)]
        start = time.perf_counter()
        results = self.batcher.run_requests(requests, outputs, cancellation)
        # Under constant load no request runs alone, so time one here to see if it can run inline.
        is_short = time.perf_counter() - start < _INLINE_SECONDS * len(requests)
        if is_short and self._cost_follows_shapes:
            with contextlib.suppress(Error):
                self._run_timed(requests[0], outputs, None)
        return results

    def _run_rows(
        self, requests: list[Blocks], outputs: tuple[str, ...], cancellation: Cancellation
    ) -> list[list[Outcome]]:
        owners = [(at, own) for at, blocks in enumerate(requests) for own in range(len(blocks))]
        blocks = [block for request in requests for block in request]
        results: list[list[Outcome]] = [[] for _ in requests]
        for outcome in self.row_batcher.start(blocks, outputs, cancellation)():
            request, block = owners[outcome.block]
            results[request].append(outcome._replace(block=block))
        return results

    def _run_timed(
        self, arrays: Arrays, outputs: tuple[str, ...], cancellation: Cancellation | None
    ) -> list[Array]:
        start = time.perf_counter()
        results = self._run(arrays, outputs, cancellation)
        seconds = time.perf_counter() - start
        self._quickest = min(self._quickest, seconds)
        if self._cost_follows_shapes and seconds < _INLINE_SECONDS:
            if len(self._inline_shapes) >= _MAX_INLINE_SHAPES:
                self._inline_shapes.clear()
            self._inline_shapes.add(_key(arrays, outputs))
        return results


def _key(arrays: Arrays, outputs: tuple[str, ...]) -> Hashable:
    key: tuple[object, ...] = outputs
    for name, array in arrays.items():
        key += (name, array.shape)
    return key
