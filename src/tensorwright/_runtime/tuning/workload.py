"""The user's examples, as the calls or the rows that candidates are measured on."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from tensorwright._base.errors import Error, InputError, ShapeError, with_context
from tensorwright._runtime.arguments import InputChecker
from tensorwright._runtime.batching import Batcher, Streams, WorkModel
from tensorwright._runtime.batching.packing import BlockSlice
from tensorwright._runtime.batching.rows import map_rows
from tensorwright._runtime.programs import Compiled
from tensorwright._runtime.runner import Arrays
from tensorwright._runtime.tolerance import Goal
from tensorwright._tensor import Inputs
from tensorwright._tensor.incoming import Array

MOST_EXAMPLES = 2048

Pass: TypeAlias = Callable[[Sequence[Arrays]], list[list[Array]]]
"""Runs examples, and returns the outputs of each."""


class Workload:
    """For latency the examples are calls, and for throughput rows. Either kind may be given."""

    def __init__(
        self, goal: Goal, examples: Iterable[Inputs], batcher: Batcher, pad: Mapping[str, object]
    ) -> None:
        if isinstance(examples, Mapping):
            raise InputError("Expected several examples; for one, write tune([example]).")
        self.goal, self._batcher, self._pad = goal, batcher, pad
        self._call_checker = InputChecker(batcher.signature.inputs)
        self._row_checker = InputChecker(batcher.packer.row_fields)
        self.calls: list[Arrays] = []
        self._rows: list[Arrays] = []
        for index, example in enumerate(itertools.islice(examples, MOST_EXAMPLES)):
            try:
                self._add(example)
            except Error as error:
                raise with_context(f"Example {index}", error) from None
        self.examples = self.calls if goal == "latency" else self._rows
        if not self.examples:
            raise InputError("Tuning needs at least one example.")

    def _add(self, example: Inputs) -> None:
        try:
            call = _copy(self._call_checker.check(example))
        except ShapeError as error:
            try:
                row = _copy(self._row_checker.check(example))
            except ShapeError:
                raise error from None
            self.calls.append(self._call_for(row))
            self._rows.append(row)
            return
        self.calls.append(call)
        rowed = self._batcher.axis.inputs
        count = min((len(np.atleast_1d(call[name])) for name in call if name in rowed), default=1)
        self._rows += [
            {name: array[index, ...] if name in rowed else array for name, array in call.items()}
            for index in range(min(count, MOST_EXAMPLES - len(self._rows)))
        ]

    def _call_for(self, row: Arrays) -> Arrays:
        block = BlockSlice(0, 0, 1, {name: array[None] for name, array in row.items()})
        return self._batcher.packer.join([block])

    def as_calls(self) -> list[Arrays]:
        """The examples, with each row as a call of its own."""
        return self.calls if self.goal == "latency" else list(map(self._call_for, self._rows))

    def sample(self, count: int) -> list[Arrays]:
        """`count` examples, evenly spread over all of them, and repeated if there are fewer."""
        return [self.examples[index * len(self.examples) // count] for index in range(count)]

    def pass_on(self, compiled: Compiled, batch_scale: float, tolerance: float) -> Pass:
        """Run examples just as `Session.run` or `Session.map` would with this program."""
        base = self._batcher
        names = tuple(base.signature.outputs)
        if self.goal == "latency":
            return lambda calls: [compiled.run(call, names, None) for call in calls]
        streams = Streams(compiled.run, compiled.choice.streams, compiled.run)
        work = WorkModel(base.work.width, batch_scale)
        batcher = Batcher(base.signature, base.axis, streams, self._pad, work, tolerance)
        return lambda rows: [
            [tensor._array for tensor in result.values()]
            for result in map_rows(batcher, rows, names)
        ]


def _copy(arrays: Arrays) -> Arrays:
    return {name: array.copy() for name, array in arrays.items()}
