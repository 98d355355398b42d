"""Each operation of a formula, with NumPy's result for every operand."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial

from tensorwright._compiler.llvm import transcendental
from tensorwright._compiler.llvm.assembly import Register, integer_like, select
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import FLOAT32, FLOAT64, HALVES, DType


def compute(op: str, dtype: DType, operands: Sequence[Register]) -> Register:
    """Emit `op`, whose result has type `dtype`."""
    if op == "cast":
        return cast(operands[0], dtype)
    if op == "bitcast":
        return operands[0].bitcast(dtype)
    if op != "select" and operands[0].dtype in HALVES:
        # float32 has over twice the digits, so rounding twice gives what rounding once would.
        operands = [cast(operand, FLOAT32) for operand in operands]
    return cast(_OPERATIONS[op](*operands), dtype)


def checked_division(op: str, x: Register, y: Register) -> Register:
    """An integer `div` or `rem` that cannot trap. Lanes that divide by zero hold any value."""
    y = select(y.equals(0), 1, y)
    if x.dtype.itemsize == 8 or x.lanes == 1:
        return _OPERATIONS[op](x, y)
    # No processor divides vectors of integers, but a float with enough digits does it exactly.
    wide = FLOAT64 if x.dtype.itemsize == 4 else FLOAT32

    def quotient(x: Register, y: Register) -> Register:
        return cast(cast(x, wide) / cast(y, wide), x.dtype)

    whole = _wrapping(quotient, x, y)
    return whole if op == "div" else x - whole * y


def division_by_constant(op: str, x: Register, divisor: int) -> Register:
    """A 64-bit `div` or `rem` as multiplications, which LLVM would do one lane at a time."""
    size = _absolute(x).bitcast(integer_like(x.dtype, "u"))
    digits = (abs(divisor) - 1).bit_length()
    if abs(divisor) == 1 << digits:
        quotient = size >> digits
    else:  # Granlund and Montgomery, "Division by invariant integers using multiplication".
        high = _high_product(size, (((1 << digits) - abs(divisor)) << 64) // abs(divisor) + 1)
        quotient = (((size - high) >> 1) + high) >> (digits - 1)
    quotient = quotient.bitcast(x.dtype)
    if x.dtype.kind == "i":
        quotient = select(x >= 0 if divisor < 0 else x < 0, -quotient, quotient)
    return quotient if op == "div" else x - quotient * divisor


def _high_product(x: Register, factor: int) -> Register:
    """The upper half of a 128-bit product, from products of 32-bit halves."""
    mask = 0xFFFFFFFF
    low, high = x & mask, x >> 32
    middle = high * (factor & mask) + ((low * (factor & mask)) >> 32)
    carry = (low * (factor >> 32) + (middle & mask)) >> 32
    return high * (factor >> 32) + (middle >> 32) + carry


def _wrapping(
    divide: Callable[[Register, Register], Register], x: Register, y: Register
) -> Register:
    """Divide so that the least integer over -1 wraps, instead of trapping."""
    if x.dtype.kind != "i":
        return divide(x, y)
    negates = y.equals(-1)
    return select(negates, -x, divide(x, select(negates, 1, y)))


def _remainder(x: Register, y: Register) -> Register:
    return x % (select(y.equals(-1), 1, y) if x.dtype.kind == "i" else y)


def _absolute(x: Register) -> Register:
    if x.dtype.kind == "u":
        return x
    return x.intrinsic("fabs") if x.dtype.kind == "f" else select(x < 0, -x, x)


def _extreme(wins: Callable[[Register, Register], Register], x: Register, y: Register) -> Register:
    chosen = select(wins(x, y), x, y)
    return select(x.is_nan(), x, chosen) if x.dtype.kind == "f" else chosen


def _shift(
    move: Callable[[Register, Register], Register], x: Register, count: Register
) -> Register:
    """A count that is negative, or the full width or more, shifts everything out."""
    last = x.dtype.itemsize * 8 - 1
    beyond = count.bitcast(integer_like(x.dtype, "u")) > last
    moved = move(x, select(beyond, last, count))
    return moved if move is operator.rshift and x.dtype.kind == "i" else select(beyond, 0, moved)


_OPERATIONS: dict[str, Callable[..., Register]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": partial(_wrapping, operator.truediv),
    "rem": _remainder,
    "neg": operator.neg,
    "abs": _absolute,
    "min": partial(_extreme, operator.lt),
    "max": partial(_extreme, operator.gt),
    "eq": Register.equals,
    "lt": operator.lt,
    "le": operator.le,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shl": partial(_shift, operator.lshift),
    "shr": partial(_shift, operator.rshift),
    "select": select,
    "copysign": lambda size, sign: size.intrinsic("copysign", sign),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("roundeven"),
    "exp": transcendental.exp,
    "log": transcendental.log,
    "tanh": transcendental.tanh,
    "sigmoid": transcendental.sigmoid,
    "erf": transcendental.erf,
}
