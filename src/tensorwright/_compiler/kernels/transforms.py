"""The transforms of Winograd's F(4x4, 3x3), which takes 36 products for 16 pixels instead of 144.

A *tile* of 6 by 6 input pixels, and a filter, are each taken as a polynomial along either axis, and
evaluated at six points. The products of those values, at 36 *positions*, give 4 by 4 results. The
points are 0, infinity and two opposite pairs, which round much less than the textbook's 1 and 2.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.precision import Precision
from tensorwright._compiler.kernels.narrowing import rounded
from tensorwright._compiler.kernels.spans import Span, across
from tensorwright._compiler.llvm.assembly import Assembly, Register
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import CACHE_LINE, FLOAT32, INT16
from tensorwright._compiler.runtime.driver import word

_Count = TypeVar("_Count", int, Register)

SIDE, REACH, POSITIONS = 4, 6, 36
_A, _B = 0.625, 1.5
_LENGTH = 32_760
_LEAST_SQUARE = 2.0**-110
"""Keeps a scale's inverse finite, and bounds the values whose squares underflow."""


def of_filters(weights: NDArray[Any]) -> NDArray[Any]:
    """From `[outputs, 9, inputs]` to `[outputs, 36, inputs]`."""
    points = (0, _A, -_A, _B, -_B)
    rows = [np.power(p, range(3)) / math.prod(p - q for q in points if q != p) for p in points]
    line = np.array([*rows, [0, 0, 1]])
    with np.errstate(all="ignore"):
        return np.asarray(np.kron(line, line).astype(FLOAT32) @ np.ascontiguousarray(weights))


def _plus(total: Register, factor: float, x: Register) -> Register:
    return x.intrinsic("fmuladd", factor, total)


def _spread(d: Sequence[Register]) -> list[Register]:
    """Six inputs along one axis, at the six points."""
    a, b = _A * _A, _B * _B
    values = [_plus(_plus(d[4], -a - b, d[2]), a * b, d[0])]
    for point, other in ((_A, b), (_B, a)):
        even, odd = _plus(d[4], -other, d[2]), _plus(d[3], -other, d[1])
        values += [_plus(even, point, odd), _plus(even, -point, odd)]
    return [*values, _plus(_plus(d[5], -a - b, d[3]), a * b, d[1])]


def _collected(m: Sequence[Register]) -> list[Register]:
    """Four results along one axis, from the products at the six points."""
    even, odd, far_even, far_odd = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + even + far_even,
        _plus(odd * _A, _B, far_odd),
        _plus(even * _A**2, _B**2, far_even),
        _plus(_plus(m[5], _A**3, odd), _B**3, far_odd),
    ]


def _on_both_axes(
    transform: Callable[[Sequence[Register]], list[Register]],
    read: Callable[[int], Register],
    write: Callable[[int, Register], None],
) -> None:
    columns = [transform([read(at) for at in range(x, POSITIONS, REACH)]) for x in range(REACH)]
    for y, line in enumerate(zip(*columns, strict=True)):
        for at, value in enumerate(transform(line), y * len(columns[0])):
            write(at, value)


def spread_routine(processor: Processor, precision: Precision) -> Assembly:
    """`(table, channels, tokens, gap, spare, scale offset)` makes a token for each position.

    The tokens are `gap` bytes apart. At int16 they are first written to `spare`, as floats.
    """
    code, lanes = Assembly(processor, 6), processor.lanes
    table, channels, tokens, gap, spare, _ = code.parameters
    floats, stride = tokens, gap
    if precision != "float32":
        floats, stride = spare, spare_stride(channels)

    def transform(span: Span, _: Sequence[Register]) -> None:
        place = [(floats + span.start * 4).opaque()]

        def write(_: int, value: Register) -> None:
            code.store(place[0], value)
            place[0] = (place[0] + stride).opaque()

        _on_both_axes(_spread, lambda at: span.load(word(table, at), FLOAT32), write)

    across(channels, lanes, transform)
    if precision != "float32":
        _narrow(code, floats, stride, (channels + (lanes - 1)) & -lanes)
    return code


def spare_stride(channels: _Count) -> _Count:
    """The bytes for one position's floats. The spare line keeps positions out of one cache set."""
    return (channels * 4 + (2 * CACHE_LINE - 1)) & -CACHE_LINE


def _narrow(code: Assembly, floats: Register, stride: Register, width: Register) -> None:
    """Scale each position to a length that int16 holds, which bounds its sums of products too."""
    _, _, tokens, gap, _, scale_offset = code.parameters
    lanes, zero = code.processor.lanes, code.constant(0)
    lengths = floats + stride * POSITIONS
    inverses = lengths + 4 * CACHE_LINE
    with code.loop(0, POSITIONS, REACH) as first:
        lines = [floats + (first + at) * stride for at in range(REACH)]

        def add_squares(at: Register, totals: Sequence[Register]) -> list[Register]:
            values = (code.load(line + at, FLOAT32, lanes) for line in lines)
            return [x.intrinsic("fmuladd", x, y) for x, y in zip(values, totals, strict=True)]

        start = [code.constant(_LEAST_SQUARE, FLOAT32, lanes)] * REACH
        squares = code.count(zero, width * 4, lanes * 4, add_squares, start)
        code.store(lengths + first * 4, _totals(squares))
    with code.loop(0, POSITIONS * 4, lanes * 4) as at:
        scales = code.load(lengths + at, FLOAT32, lanes).intrinsic("sqrt") * (1 / _LENGTH)
        code.store(lengths + at, scales)
        code.store(inverses + at, scales.like(1) / scales)
    with code.loop(0, POSITIONS) as position:
        line, token = floats + position * stride, tokens + position * gap
        code.store(token + scale_offset, code.load(lengths + position * 4, FLOAT32))
        inverse = code.load(inverses + position * 4, FLOAT32).repeated(2 * lanes)
        with code.loop(0, width, 2 * lanes) as at:
            values = code.load(line + at * 4, FLOAT32, 2 * lanes)
            code.store(token + at * 2, rounded(values, inverse, INT16))


def _totals(vectors: Sequence[Register]) -> Register:
    """A vector that starts with the sums of up to eight vectors, of 8 lanes or more."""
    lanes, level = vectors[0].lanes, [*vectors, *vectors][:8]
    evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(level[::2], level[1::2] or level, strict=True)
        level = [(x.shuffled(evens, y) + x.shuffled(odds, y)).pinned() for x, y in pairs]
    return level[0]


def collect_routine(processor: Processor, width: int) -> Assembly:
    """`(sums, gap, bias, results, table, channels, filters)` gives a tile's 16 results for a panel.

    The transforms spread a NaN or an infinity over the whole tile. So if any result is not finite,
    all are computed again by the direct method, from the tile's `table` and the panel's `filters`.
    """
    code, lanes = Assembly(processor, 7), processor.lanes
    sums, gap, bias, results, *_ = code.parameters

    def transform(column: Register, state: Sequence[Register]) -> list[Register]:
        shift, checks = code.load(bias + column, FLOAT32, lanes), list(state)

        def write(at: int, value: Register) -> None:
            code.store(results + column + at * width * 4, value + shift)
            checks[at % SIDE] = _plus(checks[at % SIDE], 0, value)

        start, step = (sums + column).opaque(), gap.opaque()
        _on_both_axes(_collected, lambda at: code.load(start + step * at, FLOAT32, lanes), write)
        return checks

    zeros = [code.constant(0, FLOAT32, lanes)] * SIDE
    checks = code.count(code.constant(0), code.constant(width * 4), lanes * 4, transform, zeros)
    with code.when(sum(checks[1:], checks[0]).is_nan().any()), code.loop(0, SIDE * SIDE) as pixel:
        _compute_directly(code, width, pixel)
    return code


def _compute_directly(code: Assembly, width: int, pixel: Register) -> None:
    _, _, bias, results, table, channels, filters = code.parameters
    lanes, zero, line = code.processor.lanes, code.constant(0), width * 4
    columns = range(0, line, lanes * 4)

    def add_tap(tap: Register, totals: Sequence[Register]) -> Sequence[Register]:
        inputs = word(table, (pixel / SIDE + tap / 3) * REACH + pixel % SIDE + tap % 3)

        def add(channel: Register, totals: Sequence[Register]) -> list[Register]:
            x = code.load(inputs + channel * 4, FLOAT32).repeated(lanes)
            weights = filters + (tap * channels + channel) * line
            return [
                x.intrinsic("fmuladd", code.load(weights + at, FLOAT32, lanes), total)
                for at, total in zip(columns, totals, strict=True)
            ]

        return code.count(zero, channels, 1, add, totals)

    start = [code.load(bias + at, FLOAT32, lanes) for at in columns]
    for at, total in zip(
        columns, code.count(zero, code.constant(9), 1, add_tap, start), strict=True
    ):
        code.store(results + pixel * line + at, total)
