"""Attention for one head and a few vectors of queries at a time.

The queries lie on the lanes, so the softmax needs no sum across a vector. Keys are taken in blocks,
with a running maximum and total, so that no matrix of scores is ever stored. Keys that none of the
queries can see are skipped. `single_query` takes the rows that have just one query.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorwright._compiler.graph.nodes import Shape, times
from tensorwright._compiler.kernels.attending import Attending
from tensorwright._compiler.kernels.elements import Line
from tensorwright._compiler.kernels.frame import Coordinates, Frame, Row
from tensorwright._compiler.kernels.kernel import Routines, Work
from tensorwright._compiler.kernels.lanes import (
    FROM_LANES,
    KEYS_IN_A_BLOCK,
    LOWEST,
    MULTIPLY,
    TO_LANES,
    VECTORS,
    attention_routines,
    slot_bytes,
)
from tensorwright._compiler.kernels.layouts import Layout, pieces
from tensorwright._compiler.kernels.single_query import MOST_HEADS, SingleQuery
from tensorwright._compiler.kernels.spans import Span, partial_span
from tensorwright._compiler.llvm.activations import exp_of_nonpositive
from tensorwright._compiler.llvm.assembly import Register, select
from tensorwright._compiler.llvm.types import BOOL, FLOAT32, INT64
from tensorwright._compiler.passes.attention import WIDEST_HEAD
from tensorwright._compiler.runtime.driver import ceiling


@dataclass(frozen=True, eq=False)
class AttentionKernel(Attending):
    @property
    def grid(self) -> Shape:
        return *self.node.shape[:-2], pieces(self.node.dim(-2), VECTORS * self.processor.lanes)

    @property
    def work(self) -> Work:
        return Work(times(*self.grid), 1, 2)

    @property
    def routines(self) -> Routines:
        return attention_routines(self.processor)

    def emit(self, frame: Frame) -> None:
        code, queries = frame.code, self.node.dim(-2)
        group = math.gcd(self.node.group, self.scores.group)
        together = group if group <= MOST_HEADS else 1
        # Where the keys are the queries' own tokens, a single query has a single key.
        may_be_single = queries == 1 or not (
            isinstance(queries, int) or queries == self.scores.dim(-1)
        )
        with frame.each_unit(self.grid) as (row, coordinates, _):
            is_single = row.size(queries).equals(1) & may_be_single
            if queries != 1:
                with code.when(~is_single):
                    _Unit(self, row, coordinates).emit()
            if may_be_single:
                heads = {axis: position for axis, position in coordinates.items() if axis < -2}
                leads = (heads.get(-3, code.constant(0)) % together).equals(0)
                with code.when(is_single & leads):
                    SingleQuery(self, row, heads, together).emit()


class _Unit:
    """One head's attention for up to `VECTORS` vectors of queries."""

    def __init__(self, kernel: AttentionKernel, row: Row, coordinates: Coordinates) -> None:
        self._kernel, self._row, self._code = kernel, row, row.code
        self._lanes, self._slot = kernel.processor.lanes, slot_bytes(kernel.processor)
        self._heads = {axis: position for axis, position in coordinates.items() if axis < -2}
        self._first = coordinates.get(-2, row.code.constant(0)) * (VECTORS * self._lanes)
        self._count = (row.size(kernel.node.dim(-2)) - self._first).at_most(VECTORS * self._lanes)
        self._vectors = ceiling(self._count, self._lanes)
        self._peaks, self._totals = row.frame.scratch, row.frame.scratch + self._slot
        self._weights = self._totals + self._slot
        self._queries = self._weights + KEYS_IN_A_BLOCK * self._slot
        self._sums = self._queries + WIDEST_HEAD * self._slot
        self._key_width = row.size(kernel.scores.operands[0].dim(-1))
        self._value_width = row.size(kernel.node.dim(-1))

    def emit(self) -> None:
        code, kernel = self._code, self._kernel
        self._transpose(TO_LANES, kernel.queries, self._key_width, self._queries)
        with code.loop(0, self._vectors) as vector:
            self._write(self._peaks, vector, code.constant(LOWEST, FLOAT32, self._lanes))
            self._write(self._totals, vector, code.constant(0, FLOAT32, self._lanes))
        low, high = self._visible_keys()
        # Blocks end at the same keys whatever is skipped, so that the sums round alike.
        with code.loop(low & -KEYS_IN_A_BLOCK, high, KEYS_IN_A_BLOCK) as start:
            first = start.at_least(low)
            self._add_block(first, (start + KEYS_IN_A_BLOCK).at_most(high) - first, first - low)
        with code.loop(0, self._vectors) as vector:
            self._scale_sums(vector, kernel.scale_for(self._read(self._totals, vector)))
        self._transpose(FROM_LANES, kernel.target, self._value_width, self._sums)

    def _visible_keys(self) -> Sequence[Register]:
        """Where the keys that any of the queries can see begin and end."""
        code, row, zero = self._code, self._row, self._code.constant(0)
        keys = row.size(self._kernel.scores.dim(-1))
        if not self._kernel.bounds:
            return zero, keys
        *limits, is_safe = self._kernel.bounds

        def widen(query: Register, state: Sequence[Register]) -> list[Register]:
            first, last = (code.load(row.address(x, {-2: query}), INT64) for x in limits)
            return [state[0].at_most(first), state[1].at_least(last + 1)]

        low, high = code.count(self._first, self._first + self._count, 1, widen, [keys, zero])
        skips = Span(zero, 1).load(row.address(is_safe, {}), BOOL)
        return select(skips, low, 0), select(skips, high, keys)

    def _add_block(self, first: Register, count: Register, earlier: Register) -> None:
        """Bring `count` keys into the sums, which hold `earlier` ones."""
        code, kernel, multiply = self._code, self._kernel, self._row.frame.routine(MULTIPLY)
        at, stride = self._lines(kernel.keys, kernel.scores.group, first)
        scores = self._queries, self._key_width, self._weights, 0
        code.call(multiply, self._vectors, at, stride, 4, count, *scores)
        with code.loop(0, self._vectors) as vector:
            self._weigh(vector, first, count, earlier > 0)
        at, stride = self._lines(kernel.values, kernel.node.group, first)
        sums = self._weights, count, self._sums, earlier
        code.call(multiply, self._vectors, at, 4, stride, self._value_width, *sums)

    def _read(self, slot: Register, vector: Register) -> Register:
        return self._code.load(slot + vector * (4 * self._lanes), FLOAT32, self._lanes)

    def _write(self, slot: Register, vector: Register, value: Register) -> None:
        self._code.store(slot + vector * (4 * self._lanes), value)

    def _lines(self, layout: Layout, group: int, first: Register) -> tuple[Register, Register]:
        return self._kernel.tokens_of(self._row, layout, self._heads, group, first)

    def _transpose(self, routine: int, layout: Layout, width: Register, area: Register) -> None:
        lines = self._lines(layout, 1, self._first)
        self._code.call(self._row.frame.routine(routine), *lines, self._count, width, area)

    def _scale_sums(self, vector: Register, scale: Register) -> None:
        with self._code.loop(
            self._sums, self._sums + self._value_width * self._slot, self._slot
        ) as slot:
            self._write(slot, vector, self._read(slot, vector) * scale)

    def _weigh(self, vector: Register, first: Register, count: Register, resumes: Register) -> None:
        """Turn a block's scores into weights, and bring the earlier sums to the same scale."""
        code, kernel, zero = self._code, self._kernel, self._code.constant(0)
        span = partial_span(
            self._first + vector * self._lanes, self._first + self._count, self._lanes
        )

        def mask(key: Register, state: Sequence[Register]) -> list[Register]:
            at, slot = {**self._heads, -1: first + key}, self._weights + key * self._slot
            line = Line(self._row, kernel.expression, kernel.expression.root, at, -2)
            logits = line.at(span, {kernel.scores: self._read(slot, vector)})
            self._write(slot, vector, logits)
            return [state[1], state[0].at_least(logits)]  # Two maxima take turns, to overlap.

        def exponentiate(key: Register, state: Sequence[Register]) -> list[Register]:
            slot = self._weights + key * self._slot
            weights = exp_of_nonpositive(self._read(slot, vector) - peak)
            self._write(slot, vector, kernel.without_nan(weights))
            return [state[0] + weights]

        earlier = self._read(self._peaks, vector)
        peak = Register.at_least(*code.count(zero, count, 1, mask, [earlier, earlier]))
        decay = exp_of_nonpositive(earlier - peak)
        [total] = code.count(
            zero, count, 1, exponentiate, [self._read(self._totals, vector) * decay]
        )
        self._write(self._peaks, vector, peak)
        self._write(self._totals, vector, total)
        with code.when(resumes):
            self._scale_sums(vector, kernel.without_nan(decay))
