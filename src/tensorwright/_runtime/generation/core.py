"""A session's calls and batches, for a model that runs a decoder in a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from typing import NoReturn, TypeAlias

import numpy as np

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import (
    CALLER_ERRORS,
    Error,
    InputError,
    ModelError,
    RunError,
    with_context,
)
from tensorwright._model import Model
from tensorwright._planning.part import Part
from tensorwright._runtime.arguments import InputChecker
from tensorwright._runtime.batching import Batcher, Outcome, RowAxis, Streams
from tensorwright._runtime.batching.packing import rows_in
from tensorwright._runtime.core import SessionCore
from tensorwright._runtime.generation.networks import Networks
from tensorwright._runtime.generation.node import DecodingNode
from tensorwright._runtime.generation.scheduler import MOST_SEQUENCES, Scheduler, wait
from tensorwright._runtime.generation.text import TextGenerator
from tensorwright._runtime.generation.transcription import Transcriber
from tensorwright._runtime.programs import SessionOptions
from tensorwright._runtime.runner import Arrays
from tensorwright._runtime.scope import Scope
from tensorwright._tensor.incoming import Array
from tensorwright._tensor.lists import join_lists

DecodingTask: TypeAlias = TextGenerator | Transcriber
"""What an operator does with each row, by submitting sequences to a scheduler."""

_TASKS: dict[str, Callable[[DecodingNode, Scheduler], DecodingTask]] = {
    "Generate": TextGenerator,
    "Transcribe": Transcriber,
}


class GeneratingCore(SessionCore):
    """Rows from all calls and batches share the steps of one scheduler."""

    generator: DecodingTask

    def __init__(
        self, model: Model, node: DecodingNode, options: SessionOptions, scope: Scope
    ) -> None:
        self._scope, self.options, self.threads = scope, options, options.threads
        self.model = self.step = model
        self.state = self.prefixed = None
        self.checker = InputChecker(model.signature.inputs)
        self._node = node
        try:
            # A scope of their own stays open for the sequences that outlast `close`.
            self._networks = Networks(model, node, options, scope.own(Scope()))
            self._scheduler = scope.own(Scheduler(self._networks, scope))
            self.generator = scope.own(_TASKS[node.op_type](node, self._scheduler))
        except (ModelError, TypeError, LookupError) as error:  # An attribute may have any type.
            scope.close()
            raise ModelError(f"Cannot run {node.description}: {error}") from error
        self._batcher = _RowBatcher(model, node, self.generator, self.run)

    @property
    def parts(self) -> tuple[Part, ...]:
        return Part("host", self.generator, (self._node.name,)), *self._networks.parts

    def explain(self) -> str:
        return (
            f"The host engine runs {self._node.op_type} as a loop over tokens, with a cache of "
            f"{self._scheduler.budget:,} bytes at most.\n{self._networks.explain()}"
        )

    def run(
        self, arrays: Arrays, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Array]:
        if not arrays:
            raise InputError(f"Give one of the inputs {', '.join(self.model.signature.inputs)}.")
        if not rows_in(arrays):
            fields = map(self.model.signature.outputs.__getitem__, outputs)
            return [np.zeros([0] * len(field.shape), field.dtype.numpy) for field in fields]
        own, futures, results = Cancellation(), list[Future[Arrays]](), list[Arrays]()
        stop = cancellation and cancellation.stopping(
            lambda: own.cancel(RunError("The call has ended."))
        )
        at = 0
        try:
            with stop or nullcontext():
                for at, row in enumerate(self._batcher.rows(arrays)):  # noqa: B007
                    own.check()
                    futures.append(self.generator.start(row, own))
                for at, future in enumerate(futures):  # noqa: B007
                    results.append(wait(future, own))
        except CALLER_ERRORS as error:
            raise with_context(f"Row {at}", error) from None
        finally:
            own.cancel(RunError("The call has ended."))  # One bad row, or Ctrl-C, ends the others.
        columns = ([result[name][None] for result in results] for name in outputs)
        return [join_lists(x) if x[0].ndim > 1 else np.concatenate(x) for x in columns]

    def batcher(
        self, pad: Mapping[str, object] | None = None, batchable: bool | None = None
    ) -> Batcher:
        with self._scope._in_use():
            return self._batcher

    def tune(self, *arguments: object) -> NoReturn:
        raise ModelError(
            "A model that generates has no choices to tune. Give precision= (--precision) to "
            "trade accuracy for speed."
        )


class _RowBatcher(Batcher):
    """Starts every row at once, and leaves the batching to the scheduler."""

    def __init__(
        self,
        model: Model,
        node: DecodingNode,
        task: DecodingTask,
        whole: Callable[..., list[Array]],
    ) -> None:
        inputs, outputs = model.signature.inputs, model.signature.outputs
        axis = RowAxis(frozenset(inputs), frozenset(outputs), None, None)
        super().__init__(model.signature, axis, Streams(whole))
        self._task = task
        self._defaults = {k: x.reshape(()) for k, x in node.defaults.items() if k in inputs}

    def explain(self) -> str:
        return f"Up to {MOST_SEQUENCES} rows share each step."

    def work_of_bytes(self, size: int) -> float:
        """A row takes far longer than its size suggests, so that a window should hold few."""
        return size + self.work.budget

    def start(
        self,
        blocks: Sequence[Arrays],
        outputs: Sequence[str],
        cancellation: Cancellation | None = None,
    ) -> Callable[[], list[Outcome]]:
        own = cancellation or Cancellation()
        started = [
            (position, at, self._started(row, own))
            for position, block in enumerate(blocks)
            for at, row in enumerate(self.rows(block))
        ]

        def outcome(future: Future[Arrays]) -> list[Array] | Error:
            try:
                result = wait(future, own)
            except (*CALLER_ERRORS, RunError) as error:
                own.check()
                return error
            return [result[name][None] for name in outputs]

        def outcomes() -> list[Outcome]:
            try:
                return [Outcome(block, at, at + 1, outcome(x)) for block, at, x in started]
            except KeyboardInterrupt:
                own.cancel(RunError("The call was interrupted."))
                raise

        return outcomes

    def rows(self, block: Arrays) -> Iterator[Arrays]:
        """Each row of a block, with the defaults of the inputs that it leaves out."""
        for at in range(rows_in(block)):
            yield self._defaults | {name: array[at, ...] for name, array in block.items()}

    def _started(self, row: Arrays, cancellation: Cancellation) -> Future[Arrays]:
        try:
            return self._task.start(row, cancellation)
        except CALLER_ERRORS as error:
            failed = Future[Arrays]()
            failed.set_exception(error)
            return failed
