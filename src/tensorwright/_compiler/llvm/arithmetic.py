"""Arithmetic that takes more than one instruction, with NumPy's result for every operand."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial

from tensorwright._compiler.llvm.assembly import Register, integer_like, select
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import FLOAT32, FLOAT64


def absolute(x: Register) -> Register:
    if x.dtype.kind == "u":
        return x
    return x.intrinsic("fabs") if x.dtype.kind == "f" else select(x < 0, -x, x)


def _extreme(wins: Callable[[Register, Register], Register], x: Register, y: Register) -> Register:
    chosen = select(wins(x, y), x, y)
    return select(x.is_nan(), x, chosen) if x.dtype.kind == "f" else chosen


minimum, maximum = partial(_extreme, operator.lt), partial(_extreme, operator.gt)


def sign(x: Register) -> Register:
    unit = cast(x > 0, x.dtype) - cast(x < 0, x.dtype)
    return select(x.is_nan(), x, unit) if x.dtype.kind == "f" else unit


def shift(move: Callable[[Register, Register], Register], x: Register, count: Register) -> Register:
    """A count that is negative, or the full width or more, shifts everything out."""
    last = x.dtype.itemsize * 8 - 1
    beyond = count.bitcast(integer_like(x.dtype, "u")) > last
    moved = move(x, select(beyond, last, count))
    return moved if move is operator.rshift and x.dtype.kind == "i" else select(beyond, 0, moved)


def power(x: Register, exponent: Register) -> Register:
    if x.dtype.kind == "f":
        return x.intrinsic("pow", exponent)

    def square_and_multiply(state: Sequence[Register]) -> list[Register]:
        total, base, bits = state
        return [select((bits & 1).equals(0), total, total * base), base * base, bits >> 1]

    start = [x.like(1), x, exponent]
    return x.code.repeat(start, lambda state: (state[2] > 0).any(), square_and_multiply)[0]


def truncate_divide(x: Register, y: Register) -> Register:
    """It never traps: the least integer over -1 wraps, and a divisor of 0 gives any value."""
    if x.dtype.kind == "f":
        return (x / y).intrinsic("trunc")
    if y.integer and x.dtype.itemsize == 8 and x.lanes > 1:
        return _over_constant(x, y.integer)
    if y.integer not in (None, 0, -1):
        return x / y
    negates = y.equals(-1) if x.dtype.kind == "i" else y < 0
    y = select(negates | y.equals(0), 1, y)
    if x.dtype.itemsize == 8 or x.lanes == 1:
        return select(negates, -x, x / y)
    # No processor divides vectors of integers, but a float with enough digits does it exactly.
    wide = FLOAT64 if x.dtype.itemsize == 4 else FLOAT32
    return select(negates, -x, cast(cast(x, wide) / cast(y, wide), x.dtype))


def _over_constant(x: Register, divisor: int) -> Register:
    """A 64-bit quotient by multiplications, which LLVM would do one lane at a time."""
    size = absolute(x).bitcast(integer_like(x.dtype, "u"))
    digits = (abs(divisor) - 1).bit_length()
    if abs(divisor) == 1 << digits:
        quotient = size >> digits
    else:  # Granlund and Montgomery, "Division by invariant integers using multiplication".
        high = _high_product(size, (((1 << digits) - abs(divisor)) << 64) // abs(divisor) + 1)
        quotient = (((size - high) >> 1) + high) >> (digits - 1)
    quotient = quotient.bitcast(x.dtype)
    if x.dtype.kind == "u":
        return quotient
    return select(x >= 0 if divisor < 0 else x < 0, -quotient, quotient)


def _high_product(x: Register, factor: int) -> Register:
    """The upper half of a 128-bit product, from products of 32-bit halves."""
    mask = 0xFFFFFFFF
    low, high = x & mask, x >> 32
    middle = high * (factor & mask) + ((low * (factor & mask)) >> 32)
    carry = (low * (factor >> 32) + (middle & mask)) >> 32
    return high * (factor >> 32) + (middle >> 32) + carry


def fmod(x: Register, y: Register) -> Register:
    """The remainder with the sign of `x`."""
    return x % y if x.dtype.kind == "f" else x - truncate_divide(x, y) * y


def _is_rounded_up(rest: Register, y: Register) -> Register:
    """Whether the truncated quotient that leaves `rest` is above the floored one."""
    return ~rest.equals(0) & ((rest < 0) ^ (y < 0))


def remainder(x: Register, y: Register) -> Register:
    """The remainder with the sign of `y`."""
    rest = fmod(x, y)
    floored = select(_is_rounded_up(rest, y), rest + y, rest)
    if x.dtype.kind != "f":
        return floored
    return select(rest.equals(0), rest.intrinsic("copysign", y), floored)


def floor_divide(x: Register, y: Register) -> Register:
    rest = fmod(x, y)
    excess = cast(_is_rounded_up(rest, y), x.dtype)
    if x.dtype.kind != "f":
        return truncate_divide(x, y) - excess
    nearly_whole = (x - rest) / y - excess
    whole = nearly_whole.intrinsic("floor")
    whole = select(nearly_whole - whole > 0.5, whole + 1, whole)
    whole = select(nearly_whole.equals(0), x.like(0).intrinsic("copysign", x / y), whole)
    return select(y.equals(0), x / y, whole)
