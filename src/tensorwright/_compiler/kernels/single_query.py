"""Attention for a single query, as in a decoder's step, where queries cannot fill the lanes.

The keys lie on the lanes for the scores, and the features for the values. Every sum takes its terms
in the order that `attention` does, so a token has the same bits in a prompt and in a step. Heads
that share their keys are computed together, so that the cache is read once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tensorwright._compiler.graph.building import fixed_shape
from tensorwright._compiler.kernels.attending import Attending
from tensorwright._compiler.kernels.elements import Line
from tensorwright._compiler.kernels.frame import Coordinates, Row
from tensorwright._compiler.kernels.lanes import KEYS_IN_A_BLOCK, LOWEST, TO_LANES, slot_bytes
from tensorwright._compiler.kernels.spans import Span, partial_span
from tensorwright._compiler.llvm.activations import exp_of_nonpositive
from tensorwright._compiler.llvm.assembly import Register
from tensorwright._compiler.llvm.types import CACHE_LINE, FLOAT32
from tensorwright._compiler.passes.attention import WIDEST_HEAD

MOST_HEADS = 32
_KEYS, _VALUES = range(2)
_VECTORS_OF_KEYS, _VECTORS_OF_FEATURES = 2, 8
# The scratch memory of one head, in bytes.
_PEAK, _TOTAL, _WEIGHTS = 0, 4, CACHE_LINE
_SUMS = _WEIGHTS + 4 * KEYS_IN_A_BLOCK
_HEAD_BYTES = _SUMS + 4 * WIDEST_HEAD


class SingleQuery:
    """`count` heads, from the one at `heads` on."""

    def __init__(self, kernel: Attending, row: Row, heads: Coordinates, count: int) -> None:
        self._kernel, self._row, self._code = kernel, row, row.code
        self._heads, self._count, self._lanes = heads, count, kernel.processor.lanes
        self._area = row.frame.scratch + MOST_HEADS * _HEAD_BYTES
        self._key_width, self._value_width = fixed_shape(
            [kernel.scores.operands[0].dim(-1), kernel.node.dim(-1)]
        )
        self._keys, zero = row.size(kernel.scores.dim(-1)), row.code.constant(0)
        self._caches = [
            kernel.tokens_of(row, layout, heads, group, zero)
            for layout, group in (
                (kernel.keys, kernel.scores.group),
                (kernel.values, kernel.node.group),
            )
        ]
        """Where the keys start and their stride, and the same of the values."""

    def emit(self) -> None:
        code, kernel, lanes = self._code, self._kernel, self._lanes
        with self._each_head() as (_, state):
            code.store(state + _PEAK, code.constant(LOWEST, FLOAT32))
            code.store(state + _TOTAL, code.constant(0, FLOAT32))
            with code.loop(0, self._value_width, lanes) as feature:
                Span(feature, lanes).store(state + _SUMS, code.constant(0, FLOAT32))
        keys, together = self._keys, _VECTORS_OF_KEYS * lanes
        with code.loop(0, KEYS_IN_A_BLOCK) as key:
            self._prefetch(_KEYS, key)
            self._prefetch(_VALUES, key)
        with code.loop(0, keys, KEYS_IN_A_BLOCK) as first:
            count = (keys - first).at_most(KEYS_IN_A_BLOCK)
            with code.loop(0, count, together) as at:
                self._score(first + at, (count - at).at_most(together), at)
            with self._each_head() as (head, state):
                self._add_values(state, first, count, self._weigh(head, state, first, count))
        with self._each_head() as (head, state):
            scale = kernel.scale_for(code.load(state + _TOTAL, FLOAT32)).repeated(lanes)
            with code.loop(0, self._value_width, lanes) as feature:
                span = partial_span(feature, code.constant(self._value_width), lanes)
                sums = Span(feature, lanes).load(state + _SUMS, FLOAT32)
                span.store(self._row.address(kernel.target, head), sums * scale)

    @contextmanager
    def _each_head(self) -> Iterator[tuple[Coordinates, Register]]:
        """Each head's position, and its scratch memory."""
        with self._code.loop(0, self._count) as at:
            head = {axis: x + at if axis == -3 else x for axis, x in self._heads.items()}
            yield head, self._row.frame.scratch + at * _HEAD_BYTES

    def _score(self, first: Register, count: Register, place: Register) -> None:
        """Multiply each head's query by a few vectors of keys."""
        code, kernel, lanes = self._code, self._kernel, self._lanes * _VECTORS_OF_KEYS
        start, stride = self._caches[_KEYS]
        with code.loop(0, count, self._lanes) as at:
            with code.loop(first + at, first + at + self._lanes) as key:
                self._prefetch(_KEYS, key + KEYS_IN_A_BLOCK)
            keys = start + (first + at) * stride, stride, (count - at).at_most(self._lanes)
            code.call(
                self._row.frame.routine(TO_LANES), *keys, self._key_width, self._area + at * 4
            )
        with self._each_head() as (head, state):
            query = self._row.address(kernel.queries, head)

            def add(feature: Register, total: Sequence[Register]) -> list[Register]:
                column = self._area + feature * slot_bytes(kernel.processor)
                factor = code.load(query + feature * 4, FLOAT32).repeated(lanes)
                return [factor.intrinsic("fmuladd", code.load(column, FLOAT32, lanes), total[0])]

            zero, width = code.constant(0), code.constant(self._key_width)
            [scores] = code.count(zero, width, 1, add, [code.constant(0, FLOAT32, lanes)])
            Span(place, lanes).store(state + _WEIGHTS, scores)

    def _weigh(
        self, head: Coordinates, state: Register, first: Register, count: Register
    ) -> Register:
        """Turn a block's scores into weights. Returns the factor for all that came before."""
        code, kernel, lanes = self._code, self._kernel, self._lanes
        place = {**head, -2: code.constant(0)}
        line = Line(self._row, kernel.expression, kernel.expression.root, place)

        def mask(key: Register, peak: Sequence[Register]) -> list[Register]:
            span, slot = partial_span(first + key, first + count, lanes), Span(key, lanes)
            logits = line.at(span, {kernel.scores: slot.load(state + _WEIGHTS, FLOAT32)})
            slot.store(state + _WEIGHTS, logits := span.where_present(logits, LOWEST))
            return [peak[0].at_least(logits)]

        earlier = code.load(state + _PEAK, FLOAT32)
        [peaks] = code.count(code.constant(0), count, lanes, mask, [earlier.repeated(lanes)])
        code.store(state + _PEAK, peak := peaks.folded(Register.at_least))
        with code.loop(0, count, lanes) as key:
            logits = Span(key, lanes).load(state + _WEIGHTS, FLOAT32)
            Span(key, lanes).store(
                state + _WEIGHTS, exp_of_nonpositive(logits - peak.repeated(lanes))
            )
        return exp_of_nonpositive(earlier - peak)

    def _prefetch(self, cache: int, key: Register) -> None:
        """A cache comes from far memory, so each block is fetched while the one before is used.

        Its quarters take turns, since several streams are fetched faster than one.
        """
        key = (
            (key & -KEYS_IN_A_BLOCK)
            + (key & 3) * (KEYS_IN_A_BLOCK // 4)
            + (key % KEYS_IN_A_BLOCK >> 2)
        )
        start, stride = self._caches[cache]
        line = start + key.at_most(self._keys - 1) * stride
        for offset in range(0, (self._key_width, self._value_width)[cache] * 4, CACHE_LINE):
            self._code.prefetch(line + offset)

    def _add_values(
        self, state: Register, first: Register, count: Register, decay: Register
    ) -> None:
        most = _VECTORS_OF_FEATURES * self._lanes
        earlier = self._code.load(state + _TOTAL, FLOAT32) * decay
        for start in range(0, self._value_width, most):
            features = range(start, min(start + most, self._value_width), self._lanes)
            total = self._add_features(features, state, first, count, decay, earlier)
        self._code.store(state + _TOTAL, total)

    def _add_features(
        self,
        features: range,
        state: Register,
        first: Register,
        count: Register,
        decay: Register,
        total: Register,
    ) -> Register:
        """Add a block's weighted values to some vectors of sums, and its weights to `total`."""
        code, kernel, lanes = self._code, self._kernel, self._lanes
        values, stride = self._caches[_VALUES]
        slots = [Span(code.constant(at), lanes) for at in features]
        end = code.constant(self._value_width)
        last = partial_span(slots[-1].start, end, lanes) if self._value_width % lanes else slots[-1]

        def add(key: Register, sums: Sequence[Register]) -> list[Register]:
            weight, line = (
                code.load(state + _WEIGHTS + key * 4, FLOAT32),
                values + (first + key) * stride,
            )
            factor = kernel.without_nan(weight).repeated(lanes)
            if not features.start:
                self._prefetch(_VALUES, first + key + KEYS_IN_A_BLOCK)
            columns = [span.load(line, FLOAT32) for span in (*slots[:-1], last)]
            pairs = zip(columns, sums[1:], strict=True)
            return [sums[0] + weight, *(x.intrinsic("fmuladd", factor, y) for x, y in pairs)]

        scale = kernel.without_nan(decay).repeated(lanes)
        earlier = [slot.load(state + _SUMS, FLOAT32) * scale for slot in slots]
        total, *sums = code.count(code.constant(0), count, 1, add, [total, *earlier])
        for slot, vector in zip(slots, sums, strict=True):
            slot.store(state + _SUMS, vector)
        return total
