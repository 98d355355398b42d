"""What both kernels do around the trees: claim a block of rows, and write out its sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum

from tensorwright._compiler.llvm.arithmetic import compute
from tensorwright._compiler.llvm.assembly import Assembly, Register
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import INT32, INT64, DType
from tensorwright._compiler.runtime.driver import word
from tensorwright._compiler.runtime.records import WORD
from tensorwright._compiler.trees.forest import NEUTRAL, Aggregate

PARAMETERS = 8


class Model(IntEnum):
    """The words that describe a forest to a kernel."""

    TREE_COUNT = 0
    COLUMN_COUNT = 1
    TARGET_COUNT = 2
    WIDTH = 3
    TREES = 4
    FEATURES = 5
    BRANCHES = 6
    VALUES = 7
    BASES = 8
    """What is added to each target's sum at the end."""
    BOUNDS = 9


class Job(IntEnum):
    """The words that the threads of one call share."""

    NEXT_ROW = 0
    IS_STOPPED = 1


class Block:
    """A kernel, whose parameters are the model, the features, the bytes in a row of them, the
    number of rows, the results, the rows in a block, scratch memory and the job.
    """

    def __init__(self, processor: Processor, dtype: DType, aggregate: Aggregate) -> None:
        self.code = Assembly(processor, PARAMETERS)
        self.dtype, self._aggregate = dtype, aggregate
        self._model, self._x, self._row_bytes, self._rows, self._results, *rest = (
            self.code.parameters
        )
        self.capacity, self._sums, self._job = rest
        self.scratch = self._sums + self.capacity * self.word(Model.TARGET_COUNT) * dtype.itemsize
        """Free for the kernel, after the sums."""

    def word(self, which: Model) -> Register:
        return word(self._model, which)

    def number(self, table: Register, index: Register | int) -> Register:
        """An entry of a table of 32-bit numbers."""
        return cast(self.code.load(table + index * 4, INT32), INT64)

    def sums(self, target: Register) -> Register:
        """Where a target's sums start, one for each row of the block."""
        return self._sums + target * self.capacity * self.dtype.itemsize

    def add(self, place: Register, value: Register) -> None:
        earlier = self.code.load(place, self.dtype, value.lanes)
        self.code.store(place, compute(self._aggregate, self.dtype, [earlier, value]))

    def feature(self, row: Register, feature: Register) -> Register:
        address = self._x + (self.first + row) * self._row_bytes + feature * self.dtype.itemsize
        return self.code.load(address, self.dtype)

    def for_each(self, emit_trees: Callable[[], None]) -> None:
        """Emit the loop over blocks. `emit_trees` adds the leaves of `count` rows to the sums."""
        code, size, targets = self.code, self.dtype.itemsize, self.word(Model.TARGET_COUNT)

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
            emit_trees()
            with code.loop(0, targets) as target, code.loop(0, self.count) as row:
                total = code.load(self.sums(target) + row * size, self.dtype)
                base = code.load(self.word(Model.BASES) + target * size, self.dtype)
                code.store(
                    self._results + ((self.first + row) * targets + target) * size, total + base
                )
            return [claim()]

        code.repeat([claim()], goes_on, run)
