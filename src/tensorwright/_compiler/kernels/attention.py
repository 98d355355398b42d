"""Attention for one head and a few vectors of queries at a time.

The queries lie on the lanes, so the softmax needs no sum across a vector. Keys are taken in blocks,
with a running maximum and total, so that no matrix of scores is ever stored. Keys that none of the
queries can see are skipped.

A decoding step has a single query, which would leave all but one lane idle. There the heads that
share their keys lie on the lanes instead. No lane affects another, so the bits stay the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tensorwright._compiler.graph.building import fixed_shape
from tensorwright._compiler.graph.nodes import Attention, Scores, Shape, times
from tensorwright._compiler.kernels.elements import Line
from tensorwright._compiler.kernels.frame import Coordinates, Frame, Row
from tensorwright._compiler.kernels.kernel import Kernel, Routines, Work
from tensorwright._compiler.kernels.lanes import (
    FROM_LANES,
    MULTIPLY,
    TO_LANES,
    VECTORS,
    attention_routines,
    slot_bytes,
)
from tensorwright._compiler.kernels.layouts import Layout, pieces
from tensorwright._compiler.kernels.spans import Span, partial_span
from tensorwright._compiler.llvm.activations import exp_of_nonpositive
from tensorwright._compiler.llvm.assembly import Register, select
from tensorwright._compiler.llvm.types import BOOL, CACHE_LINE, FLOAT32, INT64
from tensorwright._compiler.passes.attention import WIDEST_HEAD
from tensorwright._compiler.runtime.driver import ceiling

_KEYS_IN_A_BLOCK = 64
_LOWEST = -3.4028234663852886e38


@dataclass(frozen=True, eq=False)
class AttentionKernel(Kernel):
    """The expression gives the logits. The layouts have adjacent features."""

    node: Attention
    scores: Scores
    queries: Layout
    keys: Layout
    values: Layout
    bounds: tuple[Layout, ...]
    """Those of the node's last three operands, if it has them."""

    @property
    def grid(self) -> Shape:
        return *self.node.shape[:-2], pieces(self.node.dim(-2), VECTORS * self.processor.lanes)

    @property
    def work(self) -> Work:
        return Work(times(*self.grid), 1, 2)

    @property
    def routines(self) -> Routines:
        return attention_routines(self.processor)

    @property
    def own_layouts(self) -> tuple[Layout, ...]:
        return self.queries, self.keys, self.values, *self.bounds

    @property
    def settings(self) -> tuple[object, ...]:
        return self.node.shape, *self.node.attributes

    @property
    def has_cache(self) -> bool:
        """Whether the keys may be others than the queries' own tokens."""
        return self.scores.dim(-1) != self.node.dim(-2)

    def emit(self, frame: Frame) -> None:
        code, group, most = frame.code, self.node.group, VECTORS * self.processor.lanes
        with frame.each_unit(self.grid) as (row, coordinates, _):
            heads = {axis: position for axis, position in coordinates.items() if axis < -2}
            first = coordinates.get(-2, code.constant(0)) * most
            queries = row.size(self.node.dim(-2))
            along_queries = partial(
                _Unit, self, row, heads, -2, first, (queries - first).at_most(most)
            )
            if not (self.has_cache and 1 < group == self.scores.group <= most):
                along_queries().emit()
                return
            with code.when(queries > 1):
                along_queries().emit()
            with code.when(queries.equals(1) & (heads[-3] % group).equals(0)):
                _Unit(self, row, heads, -3, heads[-3], code.constant(group)).emit()


class _Unit:
    """Attention for `count` queries from `first` on, along the axis of tokens or that of heads."""

    def __init__(
        self,
        kernel: AttentionKernel,
        row: Row,
        heads: Coordinates,
        axis: int,
        first: Register,
        count: Register,
    ) -> None:
        self._kernel, self._row, self._code = kernel, row, row.code
        self._lanes, self._slot = kernel.processor.lanes, slot_bytes(kernel.processor)
        self._heads, self._axis, self._first, self._count = heads, axis, first, count
        self._others = {at: position for at, position in heads.items() if at != axis}
        self._vectors = ceiling(self._count, self._lanes)
        self._peaks, self._totals = row.frame.scratch, row.frame.scratch + self._slot
        self._weights = self._totals + self._slot
        self._queries = self._weights + _KEYS_IN_A_BLOCK * self._slot
        self._sums = self._queries + WIDEST_HEAD * self._slot
        self._key_width = row.size(kernel.scores.operands[0].dim(-1))
        self._value_width = row.size(kernel.node.dim(-1))

    def emit(self) -> None:
        code, kernel = self._code, self._kernel
        self._transpose(TO_LANES, kernel.queries, self._key_width, self._queries)
        with code.loop(0, self._vectors) as vector:
            # The peak is never -inf, so that a block of hidden keys gives weights of 0, not NaN.
            self._write(self._peaks, vector, code.constant(_LOWEST, FLOAT32, self._lanes))
            self._write(self._totals, vector, code.constant(0, FLOAT32, self._lanes))
        low, high = self._visible_keys()
        # Blocks end at the same keys whatever is skipped, so that the sums round alike.
        with code.loop(low & -_KEYS_IN_A_BLOCK, high, _KEYS_IN_A_BLOCK) as start:
            first = start.at_least(low)
            self._add_block(first, (start + _KEYS_IN_A_BLOCK).at_most(high) - first, first - low)
        with code.loop(0, self._vectors) as vector:
            total = self._read(self._totals, vector)
            scale = total.like(1) / total
            if kernel.node.zeroes != "nothing":
                scale = self._without_nan(select(total.equals(0), 0, scale))
            self._scale_sums(vector, scale)
        self._transpose(FROM_LANES, kernel.target, self._value_width, self._sums)

    def _visible_keys(self) -> Sequence[Register]:
        """Where the keys that any of the queries can see begin and end."""
        code, row, zero = self._code, self._row, self._code.constant(0)
        keys = row.size(self._kernel.scores.dim(-1))
        if not self._kernel.bounds:
            return zero, keys
        *limits, is_safe = self._kernel.bounds

        def widen(query: Register, state: Sequence[Register]) -> list[Register]:
            first, last = (code.load(row.address(x, {self._axis: query}), INT64) for x in limits)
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

    def _without_nan(self, x: Register) -> Register:
        return select(x.is_nan(), 0, x) if self._kernel.node.zeroes == "every NaN" else x

    def _lines(self, layout: Layout, group: int, first: Register) -> tuple[Register, Register]:
        """Where this head's token `first` is, and the bytes from one token to the next."""
        heads = {axis: x / group if axis == -3 else x for axis, x in self._heads.items()}
        return self._row.address(layout, {**heads, -2: first}), self._row.stride(layout, -2)

    def _transpose(self, routine: int, layout: Layout, width: Register, area: Register) -> None:
        start = self._row.address(layout, {**self._others, self._axis: self._first})
        lines = start, self._row.stride(layout, self._axis)
        self._code.call(self._row.frame.routine(routine), *lines, self._count, width, area)

    def _prefetch(self, key: Register) -> None:
        """A cache comes from far memory, so the next block is fetched while this one is weighed."""
        kernel = self._kernel
        for layout, group in (
            (kernel.keys, kernel.scores.group),
            (kernel.values, kernel.node.group),
        ):
            [width], line = (
                fixed_shape(layout.shape[-1:] or [1]),
                self._lines(layout, group, key)[0],
            )
            for offset in range(0, width * 4, CACHE_LINE):
                self._code.prefetch(line + offset, level=2)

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
            at, slot = {**self._others, -1: first + key}, self._weights + key * self._slot
            line = Line(self._row, kernel.expression, kernel.expression.root, at, self._axis)
            logits = line.at(span, {kernel.scores: self._read(slot, vector)})
            self._write(slot, vector, logits)
            return [state[1], state[0].at_least(logits)]  # Two maxima take turns, to overlap.

        def exponentiate(key: Register, state: Sequence[Register]) -> list[Register]:
            if kernel.has_cache:
                self._prefetch(first + key + _KEYS_IN_A_BLOCK)
            slot = self._weights + key * self._slot
            weights = exp_of_nonpositive(self._read(slot, vector) - peak)
            self._write(slot, vector, self._without_nan(weights))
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
            self._scale_sums(vector, self._without_nan(decay))
