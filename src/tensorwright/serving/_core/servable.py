"""`Servable`: one version of one model, loaded and ready for requests."""

import contextlib
import time
from collections.abc import Hashable, Mapping, Sequence
from functools import partial

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import CALLER_ERRORS, Error, RunError
from tensorwright._onnx.cost import has_steady_cost
from tensorwright._runtime.arguments import InputChecker
from tensorwright._runtime.batching import Batcher, Streams, find_row_axis
from tensorwright._runtime.runner import Arrays, Run
from tensorwright._runtime.session import Session
from tensorwright._tensor import Inputs, wrap
from tensorwright._tensor.checking import check_inputs
from tensorwright._tensor.incoming import Array
from tensorwright.serving._core.metrics import Metrics
from tensorwright.serving._core.scheduler import Result, Scheduler
from tensorwright.serving._function import Function
from tensorwright.serving._options import Options

_MAX_BATCHED_REQUESTS = 64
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
    ) -> None:
        self.name, self.version = name, str(version)
        self.signature = signature = target.signature
        self.inputs, self.outputs = dict(signature.inputs), dict(signature.outputs)
        self.checker = (
            target._checker if isinstance(target, Session) else InputChecker(signature.inputs)
        )
        self.batcher: Batcher | None = None
        self._inline_shapes: set[Hashable] = set()
        self._last_slow_shapes: Hashable = None
        self._run: Run
        if isinstance(target, Session):
            self.platform = "onnx_onnxv1"
            self._run = target._run_checked
            self._cost_follows_shapes = has_steady_cost(target._model._ir, target.signature)
            threads = 1 if options.batch else target._programs.target.threads
            if options.batch:
                self.batcher = target._batcher(pad, options.batchable)
        else:
            self.platform = "python"
            self._run, self._cost_follows_shapes, threads = (
                partial(_call_function, target),
                False,
                1,
            )
            if options.batch:
                axis = find_row_axis(signature, options.batchable)
                self.batcher = Batcher(signature, axis, Streams(self._run), pad)
        can_batch = self.batcher and not self.batcher.obstacle
        self.scheduler = Scheduler(
            name,
            self._run_requests,
            metrics,
            threads=options.concurrency or threads,
            max_queue=options.max_queue,
            max_batch_requests=_MAX_BATCHED_REQUESTS if can_batch else 1,
        )

    def warm_up(self, inputs: Inputs) -> None:
        """Run `inputs` in each way that requests will run, so that none pays for a first call."""
        arrays, outputs = self.checker.check(inputs), tuple(self.outputs)
        for _ in range(_WARM_UP_CALLS):
            self._run_timed(arrays, outputs, None)
        streams = self.batcher.streams if self.batcher and not self.batcher.obstacle else None
        if streams and streams.together and streams.count > 1:
            streams.together(arrays, outputs, None)

    def run_inline(self, arrays: Arrays, outputs: tuple[str, ...]) -> list[Array] | None:
        """Run on this thread if calls of these shapes are known to be short; else give `None`."""
        if not self._inline_shapes or (key := _key(arrays, outputs)) not in self._inline_shapes:
            return None
        start = time.perf_counter()
        results = self._run(arrays, outputs, None)
        is_slow = time.perf_counter() - start > _TOO_SLOW_FOR_INLINE_SECONDS
        if is_slow and self._last_slow_shapes == key:  # One slow call may be chance.
            self._inline_shapes.discard(key)
        self._last_slow_shapes = key if is_slow else None
        return results

    def _run_requests(
        self, requests: list[Arrays], outputs: tuple[str, ...], cancellation: Cancellation
    ) -> Sequence[Result]:
        if self.batcher is None or len(requests) == 1:
            return [self._run_timed(requests[0], outputs, cancellation)]
        start = time.perf_counter()
        results = self.batcher.run_requests(requests, outputs, cancellation)
        # Under constant load no request runs alone, so time one here to see if it can run inline.
        is_short = time.perf_counter() - start < _INLINE_SECONDS * len(requests)
        if is_short and self._cost_follows_shapes:
            with contextlib.suppress(Error):
                self._run_timed(requests[0], outputs, None)
        return results

    def _run_timed(
        self, arrays: Arrays, outputs: tuple[str, ...], cancellation: Cancellation | None
    ) -> list[Array]:
        start = time.perf_counter()
        results = self._run(arrays, outputs, cancellation)
        if self._cost_follows_shapes and time.perf_counter() - start < _INLINE_SECONDS:
            if len(self._inline_shapes) >= _MAX_INLINE_SHAPES:
                self._inline_shapes.clear()
            self._inline_shapes.add(_key(arrays, outputs))
        return results


def _key(arrays: Arrays, outputs: tuple[str, ...]) -> Hashable:
    key: tuple[object, ...] = outputs
    for name, array in arrays.items():
        key += (name, array.shape)
    return key


def _call_function(
    function: Function, arrays: Arrays, outputs: Sequence[str], _: Cancellation | None
) -> list[Array]:
    """Call a user's function. Whatever it does wrong becomes an error of this call alone."""
    signature = function.signature
    inputs = {name: wrap(signature.inputs[name].dtype, array) for name, array in arrays.items()}
    try:
        returned = function.function(inputs)
    except (*CALLER_ERRORS, RunError):
        raise
    except BaseException as error:
        raise RunError(f"The function raised {type(error).__name__}: {error}") from error
    try:
        results = check_inputs(signature.outputs, returned, "output")
        # A function may refill one buffer on every call, before the last reply is written.
        return [results[name]._array.copy() for name in outputs]
    except (Error, KeyError) as error:
        raise RunError(f"The function's result does not fit its signature. {error}") from None
