"""Integer arithmetic that is exact at full width, where one ONNX operator is not."""

from typing import TypeVar

import numpy as np

from tensorwright._primitives.lowering import Pair, Value, integer_type
from tensorwright.dtypes import Int16, UInt16

Factor = TypeVar("Factor", Value, Pair)


def truncate_divide(a: Value, b: Value) -> Value:
    """Division toward zero, under which MIN / -1 wraps. A bare Div would kill the process."""
    if a.dtype.is_unsigned or (b.known is not None and -1 not in b.known):
        return _divide(a, b)
    flip = 1 - b.eq(-1).cast(b.dtype) * 2
    return _divide(a, b * flip) * flip


def _divide(a: Value, b: Value) -> Value:
    if a.known is not None and a.known.size == 1 and a.known.item() == 1:
        a = a - a.op("Mod", b, fmod=1)  # ONNX Runtime would rewrite (1 / b) * c as c / b.
    return a.op("Div", b, exact=True)


def floor_divide(a: Value, b: Value) -> Value:
    """Division toward minus infinity."""
    quotient = truncate_divide(a, b)
    if a.dtype.is_unsigned:
        return quotient
    multiple = quotient * b
    if b.known is not None and (b.known > 0).all():
        return quotient - (multiple > a).cast(a.dtype)
    return quotient - (~multiple.eq(a) & ((a < 0) ^ (b < 0))).cast(a.dtype)


def repeated_product(base: Factor, exponent: int) -> Factor:
    """`base` to a positive power, by squaring."""
    if exponent == 1:
        return base
    half = repeated_product(base * base, exponent // 2)
    return half * base if exponent % 2 else half


def power(base: Value, exponent: Value) -> Value:
    """A wrapping power. ONNX Runtime's Pow goes through a double."""
    known = exponent.known
    if known is not None and known.ndim == 0 and known > 0:
        return repeated_product(base, int(known))
    if known is not None:
        steps = max(int(known.max(initial=0)).bit_length(), 1)
    elif exponent.dtype.is_unsigned:
        steps = exponent.bits
    else:
        steps = exponent.bits - 1
        exponent = exponent.checked(exponent < 0, "an integer exponent must not be negative")
    result = (base - 1) * (exponent & 1) + 1
    for _ in range(steps - 1):
        base, exponent = base * base, _divide(exponent, exponent.constant(2))
        result = result * ((base - 1) * (exponent & 1) + 1)
    return result


def shift_left(x: Value, count: Value) -> Value:
    """`x << count`."""
    return _shift(x, count, "LEFT")


def shift_right(x: Value, count: Value) -> Value:
    """`x >> count`, which fills with the sign bit."""
    if x.dtype.is_unsigned:
        return _shift(x, count, "RIGHT")
    sign = -(x < 0).cast(x.dtype)
    return _shift(x ^ sign, count, "RIGHT") ^ sign


def _shift(x: Value, count: Value, direction: str) -> Value:
    """A logical shift. A count that is negative, or the width or more, shifts everything out."""
    unsigned = integer_type(x.bits, signed=False)
    bits, count = x.cast(unsigned), count.cast(unsigned)
    if count.known is not None and np.all(count.known < x.bits):
        return bits.op("BitShift", count, direction=direction).cast(x.dtype)
    shifted = bits.op("BitShift", count & (x.bits - 1), direction=direction)
    return (shifted * (count < x.bits).cast(unsigned)).cast(x.dtype)


def extreme(op_type: str, a: Value, b: Value) -> Value:
    """Min or Max, which lack 16-bit kernels."""
    return a.widened(Int16, UInt16).op(op_type, b.widened(Int16, UInt16)).cast(a.dtype)
