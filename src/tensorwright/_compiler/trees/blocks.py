"""What every kernel does around the trees: claim a block of rows, and write out its sums."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from typing import TypeAlias

from tensorwright._compiler.llvm.assembly import Assembly, Register
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import INT32, INT64, DType
from tensorwright._compiler.runtime.driver import word
from tensorwright._compiler.runtime.requests import WORD
from tensorwright._compiler.trees.forest import NEUTRAL, Aggregate
from tensorwright._compiler.trees.keys import emit_key
from tensorwright._compiler.trees.reading import Array

PARAMETERS = 7
_COMBINE: dict[Aggregate, Callable[[Register, Register], Register]] = {
    "add": operator.add,
    "min": Register.at_most,
    "max": Register.at_least,
}


class Word(IntEnum):
    """The words that describe a forest to a kernel. Each kernel reads some of them."""

    TREE_COUNT = 0
    COLUMN_COUNT = auto()
    TARGET_COUNT = auto()
    WIDTH = auto()
    TREES = auto()
    FEATURES = auto()
    BRANCHES = auto()
    VALUES = auto()
    BASES = auto()
    """What is added to each target's sum at the end."""
    BOUNDS = auto()
    SEARCH_LEVELS = auto()
    SETS = auto()
    PLANE_BYTES = auto()
    SPLITS = auto()
    SPLIT_COUNT = auto()
    PLAYER_COUNT = auto()
    SLOT_COUNT = auto()
    POINTS = auto()
    POINT_COUNT = auto()


Words: TypeAlias = dict[Word, Array | int]
"""An array stands for its address."""


class Job(IntEnum):
    """The words that the threads of one call share."""

    NEXT_ROW = 0
    IS_STOPPED = 1


class Block:
    """A kernel, whose parameters are the model, the sources, the number of rows, the results, the
    rows in a block, scratch memory and the job.

    A feature's source is two words: the address of its first row, and the bytes to the next. So
    the features may be a matrix's columns, or arrays of their own.
    """

    def __init__(self, processor: Processor, dtype: DType, aggregate: Aggregate) -> None:
        self.code = Assembly(processor, PARAMETERS)
        self.dtype, self._aggregate = dtype, aggregate
        self._model, self._sources, self._rows, self._results, *rest = self.code.parameters
        self.capacity, self._sums, self._job = rest
        self.scratch = self._sums + self.capacity * self.word(Word.TARGET_COUNT) * dtype.itemsize
        """Free for the kernel, after the sums."""

    def word(self, which: Word) -> Register:
        return word(self._model, which)

    def number(self, table: Register, index: Register | int) -> Register:
        """An entry of a table of 32-bit numbers."""
        return cast(self.code.load(table + index * 4, INT32), INT64)

    def sums(self, target: Register) -> Register:
        """Where a target's sums start, one for each row of the block."""
        return self._sums + target * self.capacity * self.dtype.itemsize

    def add(self, place: Register, value: Register) -> None:
        earlier = self.code.load(place, self.dtype, value.lanes)
        self.code.store(place, _COMBINE[self._aggregate](earlier, value))

    def store_keys(self, column: Register, keys: Register, step: Register | None = None) -> None:
        """Write the key of a column for each row, `step` bytes apart or else end to end."""
        code, size = self.code, self.dtype.itemsize
        source = self._sources + word(self.word(Word.FEATURES), column) * (2 * WORD)
        stride, done = word(source, 1), code.constant(0)
        start = word(source, 0) + self.first * stride
        if step is None:
            step, lanes = code.constant(size), code.processor.lanes * 4 // size
            done = (self.count & -lanes) * cast(stride.equals(size), INT64)
            with code.loop(0, done * size, lanes * size) as at:
                code.store(keys + at, emit_key(code.load(start + at, self.dtype, lanes)))
        with code.loop(done, self.count) as row:
            code.store(keys + row * step, emit_key(code.load(start + row * stride, self.dtype)))

    def for_each(self, emit_trees: Callable[[Block], None]) -> Assembly:
        """Emit the loop over blocks. `emit_trees` adds the leaves of `count` rows to the sums."""
        code, size, targets = self.code, self.dtype.itemsize, self.word(Word.TARGET_COUNT)

        def claim() -> Register:
            return code.fetch_add(self._job + Job.NEXT_ROW * WORD, self.capacity)

        def goes_on(state: Sequence[Register]) -> Register:
            return (state[0] < self._rows) & code.load_shared(
                self._job + Job.IS_STOPPED * WORD
            ).equals(0)

        def run(state: Sequence[Register]) -> list[Register]:
            self.first, self.count = state[0], (self._rows - state[0]).at_most(self.capacity)
            with code.loop(self._sums, self.scratch, size) as place:
                code.store(place, code.constant(NEUTRAL[self._aggregate], self.dtype))
            emit_trees(self)
            with code.loop(0, targets) as target, code.loop(0, self.count) as row:
                total = code.load(self.sums(target) + row * size, self.dtype)
                base = code.load(self.word(Word.BASES) + target * size, self.dtype)
                code.store(
                    self._results + ((self.first + row) * targets + target) * size, total + base
                )
            return [claim()]

        code.repeat([claim()], goes_on, run)
        return code
