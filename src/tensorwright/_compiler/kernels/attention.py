"""Attention for one head and one vector's worth of queries at a time.

The queries lie on the lanes, so the softmax needs no sum across a vector. Keys are taken in blocks,
with a running maximum and total, so that no matrix of scores is ever stored.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorwright._compiler.graph.nodes import Attention, Scores, Shape, known, plus, times
from tensorwright._compiler.kernels.elements import Line
from tensorwright._compiler.kernels.frame import Coordinates, Frame, Row
from tensorwright._compiler.kernels.kernel import Kernel, Work
from tensorwright._compiler.kernels.layouts import Layout
from tensorwright._compiler.kernels.spans import Span, across, partial_span
from tensorwright._compiler.llvm.activations import exp_of_nonpositive
from tensorwright._compiler.llvm.assembly import Register, select
from tensorwright._compiler.llvm.types import FLOAT32
from tensorwright._compiler.runtime.records import SCRATCH_BYTES
from tensorwright._primitives.sizes import floor_divide

_KEYS_IN_A_BLOCK = 128
_AT_ONCE = 8
"""How many sums advance together, which is enough to keep the multipliers busy."""
_LOWEST = -3.4028234663852886e38


@dataclass(frozen=True, eq=False)
class AttentionKernel(Kernel):
    """The expression gives the logits. The layouts have adjacent features."""

    node: Attention
    scores: Scores
    queries: Layout
    keys: Layout
    values: Layout

    @property
    def grid(self) -> Shape:
        lanes = self.processor.lanes
        return *self.node.shape[:-2], known(floor_divide(plus(self.node.dim(-2), lanes - 1), lanes))

    @property
    def work(self) -> Work:
        return Work(times(*self.grid), 1, 3)

    @property
    def own_layouts(self) -> tuple[Layout, ...]:
        return self.queries, self.keys, self.values

    @property
    def settings(self) -> tuple[object, ...]:
        return self.node.shape, *self.node.attributes

    def emit(self, frame: Frame) -> None:
        with frame.each_unit(self.grid) as (row, coordinates, _):
            _Unit(self, row, coordinates).emit()


class _Unit:
    """Scratch memory holds a vector for each query feature, each result feature and each key."""

    def __init__(self, kernel: AttentionKernel, row: Row, coordinates: Coordinates) -> None:
        self._kernel, self._row, self._code = kernel, row, row.code
        self._lanes = kernel.processor.lanes
        self._heads = {axis: position for axis, position in coordinates.items() if axis < -2}
        first = coordinates.get(-2, row.code.constant(0)) * self._lanes
        count = row.size(kernel.node.dim(-2))
        self._span = partial_span(first, count, self._lanes)
        self._last_lane = (count - first).at_most(self._lanes) - 1
        thirds = (row.frame.scratch + at * (SCRATCH_BYTES // 4 + 1024) for at in range(3))
        self._queries, self._sums, self._weights = thirds
        self._key_width = row.size(kernel.scores.operands[0].dim(-1))
        self._value_width = row.size(kernel.node.dim(-1))

    def emit(self) -> None:
        code, kernel = self._code, self._kernel
        self._gather_queries()
        keys = self._row.size(kernel.scores.dim(-1))

        def block(first: Register, state: Sequence[Register]) -> list[Register]:
            earlier_peak, earlier_total = state
            count = (keys - first).at_most(_KEYS_IN_A_BLOCK)
            self._multiply_keys(first, count)
            peak = self._apply_mask(first, count, earlier_peak)
            decay = exp_of_nonpositive(earlier_peak - peak)
            total = self._exponentiate(count, peak, earlier_total * decay)
            self._add_values(first, count, self._without_nan(decay))
            return [peak, total]

        # The peak is never -inf, so that a block of hidden keys gives weights of 0, and not NaN.
        start = [self._vector(_LOWEST), self._vector(0)]
        _, total = code.count(code.constant(0), keys, _KEYS_IN_A_BLOCK, block, start)
        scale = total.like(1) / total
        if kernel.node.zeroes != "nothing":
            scale = self._without_nan(select(total.equals(0), 0, scale))
        self._scatter_results(scale)

    def _vector(self, value: float) -> Register:
        return self._code.constant(value, FLOAT32, self._lanes)

    def _slot(self, area: Register, index: Register) -> Register:
        return area + index * (4 * self._lanes)

    def _read(self, area: Register, index: Register) -> Register:
        return self._code.load(self._slot(area, index), FLOAT32, self._lanes)

    def _without_nan(self, x: Register) -> Register:
        return select(x.is_nan(), 0, x) if self._kernel.node.zeroes == "every NaN" else x

    def _head(self, layout: Layout, group: int, position: Register) -> Register:
        heads = {axis: x / group if axis == -3 else x for axis, x in self._heads.items()}
        return self._row.address(layout, {**heads, -2: position})

    def _lines(self, layout: Layout) -> list[Register]:
        """Where each lane's query is. Lanes beyond the last query repeat it."""
        first, stride = self._head(layout, 1, self._span.start), self._row.stride(layout, -2)
        return [first + self._last_lane.at_most(lane) * stride for lane in range(self._lanes)]

    def _gather_queries(self) -> None:
        lines = self._lines(self._kernel.queries)

        def transpose(span: Span, _: object) -> None:
            for at, x in enumerate(_transposed([span.load(line, FLOAT32) for line in lines])):
                self._code.store(self._slot(self._queries, span.start + at), x)

        across(self._key_width, self._lanes, transpose)

    def _scatter_results(self, scale: Register) -> None:
        lines = self._lines(self._kernel.target)

        def transpose(span: Span, _: object) -> None:
            features = [
                self._read(self._sums, span.start + at) * scale for at in range(self._lanes)
            ]
            # Backward, so that the last query overwrites the lanes that repeat its address.
            for line, x in reversed(list(zip(lines, _transposed(features), strict=True))):
                span.store(line, x)

        across(self._value_width, self._lanes, transpose)

    def _multiply_keys(self, first: Register, count: Register) -> None:
        code, kernel = self._code, self._kernel
        head = self._head(kernel.keys, kernel.scores.group, first)
        stride = self._row.stride(kernel.keys, -2)
        with code.loop(0, count, _AT_ONCE) as key:
            lines = [head + (key + at).at_most(count - 1) * stride for at in range(_AT_ONCE)]

            def step(feature: Register, sums: Sequence[Register]) -> list[Register]:
                addresses = [line + feature * 4 for line in lines]
                return self._accumulated(sums, self._read(self._queries, feature), addresses)

            zeros = [self._vector(0)] * _AT_ONCE
            for at, x in enumerate(code.count(code.constant(0), self._key_width, 1, step, zeros)):
                code.store(self._slot(self._weights, key + at), x)

    def _accumulated(
        self, sums: Sequence[Register], vector: Register, scalars: Sequence[Register]
    ) -> list[Register]:
        factors = (self._code.load(address, FLOAT32).repeated(self._lanes) for address in scalars)
        return [
            vector.intrinsic("fmuladd", x, total) for x, total in zip(factors, sums, strict=True)
        ]

    def _apply_mask(self, first: Register, count: Register, peak: Register) -> Register:
        """Turn the products into logits, and return the largest so far."""
        code, expression = self._code, self._kernel.expression

        def step(key: Register, state: Sequence[Register]) -> list[Register]:
            line = Line(
                self._row, expression, expression.root, {**self._heads, -1: first + key}, -2
            )
            logits = line.at(self._span, {self._kernel.scores: self._read(self._weights, key)})
            code.store(self._slot(self._weights, key), logits)
            return [state[0].at_least(logits)]

        return code.count(code.constant(0), count, 1, step, [peak])[0]

    def _exponentiate(self, count: Register, peak: Register, total: Register) -> Register:
        def step(key: Register, state: Sequence[Register]) -> list[Register]:
            weights = exp_of_nonpositive(self._read(self._weights, key) - peak)
            self._code.store(self._slot(self._weights, key), self._without_nan(weights))
            return [state[0] + weights]

        return self._code.count(self._code.constant(0), count, 1, step, [total])[0]

    def _add_values(self, first: Register, count: Register, decay: Register) -> None:
        code, kernel, width = self._code, self._kernel, self._kernel.node.dim(-1)
        assert isinstance(width, int)
        head = self._head(kernel.values, kernel.node.group, first)
        stride = self._row.stride(kernel.values, -2)
        most = 2 * _AT_ONCE if kernel.processor.vector_registers == 32 else _AT_ONCE
        together = math.gcd(width, most) if width % _AT_ONCE == 0 else _AT_ONCE
        whole = width - width % together
        for start, end, size in ((0, whole, together), (whole, width, width - whole)):
            if start == end:
                continue
            with code.loop(start, end, size) as feature:

                def step(key: Register, sums: Sequence[Register]) -> list[Register]:
                    line = head + key * stride + feature * 4
                    addresses = [line + 4 * at for at in range(len(sums))]
                    return self._accumulated(sums, self._read(self._weights, key), addresses)

                earlier = [self._read(self._sums, feature + at) for at in range(size)]
                sums = [select(first > 0, x, 0) * decay for x in earlier]
                for at, x in enumerate(code.count(code.constant(0), count, 1, step, sums)):
                    code.store(self._slot(self._sums, feature + at), x)


def _transposed(vectors: list[Register]) -> list[Register]:
    """A square of values, by one round of interleaving for each doubling of its side."""
    size, half = len(vectors), len(vectors) // 2
    for _ in range(size.bit_length() - 1):
        vectors = [
            vectors[at].shuffled(
                (start + lane // 2 + lane % 2 * size for lane in range(size)), vectors[at + half]
            )
            for at in range(half)
            for start in (0, half)
        ]
    return vectors
