"""Float functions that ONNX lacks, or that ONNX Runtime has only in float32."""

import math
from collections.abc import Callable

from tensorwright._primitives.lowering import Value, integer_type
from tensorwright.dtypes import Boolean, Float32, Float64, Int32

_SQUARE_OVERFLOWS = 1e150
# Parts of pi / 2, short enough that multiples of them are exact for angles below _EXACT_TURNS.
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32)
_EXACT_TURNS = 1e6


def divide(a: Value, b: Value) -> Value:
    """`a / b`. ONNX Runtime would rewrite (1 / b) * c as c / b, which overflows differently."""
    is_one = a.known is not None and a.known.ndim == 0 and a.known == 1
    return b.op("Reciprocal") if is_one else a / b


def _floored(a: Value, b: Value) -> tuple[Value, Value]:
    """C's remainder, and where its sign is not yet the divisor's."""
    rest = a.op("Mod", b, fmod=1)
    if b.known is not None and (b.known > 0).all():
        return rest, rest < 0
    return rest, ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))


def remainder(a: Value, b: Value) -> Value:
    """The remainder with the divisor's sign."""
    rest, wrong_sign = _floored(a, b)
    return wrong_sign.where(rest + b, rest)


def floor_divide(a: Value, b: Value) -> Value:
    """The quotient that goes with `remainder`, which floor(a / b) is not: 1 // 0.1 is 9."""
    rest, wrong_sign = _floored(a, b)
    near = (a - rest) / b - wrong_sign.cast(a.dtype)
    floor = near.op("Floor")
    quotient = floor + (near - floor > 0.5).cast(a.dtype)
    return quotient if b.known is not None and b.known.all() else b.eq(0).where(a / b, quotient)


def trunc(x: Value) -> Value:
    """Rounding toward zero."""
    return (x > 0).where(x.op("Floor"), x.op("Ceil"))


def is_inf(x: Value) -> Value:
    """Which floats are infinite."""
    return x.op("IsInf", to=Boolean)


def is_negative(x: Value) -> Value:
    """Which numbers are below zero or are -0.0."""
    return (x < 0) | (x.op("Reciprocal") < 0)


def signbit(x: Value) -> Value:
    """The sign bit, NaN's included."""
    return x.bitcast(integer_type(x.bits, signed=True)) < 0


def negated_where(negative: Value, x: Value) -> Value:
    """`-x` where `negative` holds. Unlike a selection, this keeps the sign of zero."""
    return x * negative.where(x.constant(-1), 1)


def nextafter(x: Value, toward: Value) -> Value:
    """The neighbour of `x` in its own type."""
    signed = integer_type(x.bits, signed=True)
    a, b = (value.cast(Float64 if x.bits == 64 else Float32) for value in (x, toward))
    bits, target = x.bitcast(signed), toward.bitcast(signed)
    step = ((a < b) ^ (a < 0)).where(bits.constant(1), -1)
    moved = a.eq(0).where((target & -(2 ** (x.bits - 1))) | 1, bits + step)
    kept = (a.eq(b) | b.is_nan()).where(target, moved)
    return a.is_nan().where(bits, kept).bitcast(x.dtype)


def log1p(x: Value) -> Value:
    """Kahan's formula: the error in 1 + x cancels out."""
    near = x + 1
    return (near.eq(1) | x.eq(math.inf)).where(x, near.op("Log") * (x / (near - 1)))


def expm1(x: Value) -> Value:
    """Kahan's formula near zero, where exp(x) - 1 cancels."""
    near = x.op("Exp")
    small = near.eq(1).where(x, (near - 1) * (x / near.op("Log")))
    return (abs(x) < 1).where(small, near - 1)


def logaddexp(a: Value, b: Value) -> Value:
    """log(exp(a) + exp(b)) without overflow."""
    return a.eq(b).where(a + math.log(2), a.op("Max", b) + log1p((-abs(a - b)).op("Exp")))


def sigmoid(x: Value) -> Value:
    """ONNX Runtime's kernel rounds at the scale of 1, so a small probability would be 0."""
    return ((-x).op("Exp") + 1).op("Reciprocal")


def hypot(a: Value, b: Value) -> Value:
    """sqrt(a * a + b * b) without overflow."""
    high, low = abs(a).op("Max", abs(b)), abs(a).op("Min", abs(b))
    ratio = high.eq(0).where(0, low / high)
    return (is_inf(a) | is_inf(b)).where(math.inf, high * (ratio * ratio + 1).op("Sqrt"))


def atan2(y: Value, x: Value) -> Value:
    """The angle of the point (x, y)."""
    rise, run = abs(y), abs(x)
    angle = atan(rise.eq(run).where(rise.op("Sign"), rise / run))
    return negated_where(is_negative(y), is_negative(x).where(math.pi - angle, angle))


def _float64_of(op_type: str) -> Callable[[Callable[[Value], Value]], Callable[[Value], Value]]:
    """Mark a formula as the float64 form of an operator whose kernel is good in float32 only."""
    return lambda formula: lambda x: formula(x) if x.dtype is Float64 else x.op(op_type)


def _sine(x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns * pi / 2). The float64 kernels lose precision near their zeros."""
    turns = (abs(x) < _EXACT_TURNS).where((x * (2 / math.pi)).op("Round"), 0)
    for part in _HALF_PI:
        x = x - turns * part
    quadrant = turns.cast(Int32) + quarter_turns
    return negated_where((quadrant & 2) > 0, ((quadrant & 1) > 0).where(x.op("Cos"), x.op("Sin")))


@_float64_of("Sin")
def sin(x: Value) -> Value:
    return _sine(x, 0)


@_float64_of("Cos")
def cos(x: Value) -> Value:
    return _sine(x, 1)


@_float64_of("Atan")
def atan(x: Value) -> Value:
    """One step of tan(angle - guess) takes a float32 guess to full precision."""
    x = x.op("Min", 1e30).op("Max", -1e30)
    guess = x.cast(Float32).op("Atan").cast(Float64)
    rise, run = guess.op("Sin"), guess.op("Cos")
    return guess + (x * run - rise) / (run + x * rise)


@_float64_of("Tan")
def tan(x: Value) -> Value:
    return sin(x) / cos(x)


@_float64_of("Asin")
def asin(x: Value) -> Value:
    return atan(x / ((1 - x) * (x + 1)).op("Sqrt"))


@_float64_of("Acos")
def acos(x: Value) -> Value:
    return atan((1 - x).op("Sqrt") / (x + 1).op("Sqrt")) * 2


def _half_exp(x: Value) -> Value:
    """exp(x) / 2, which is finite a little beyond where exp(x) is."""
    root = (x * 0.5).op("Exp")
    return root * 0.5 * root


@_float64_of("Sinh")
def sinh(x: Value) -> Value:
    size = abs(x)
    grown = expm1(size)
    return (size < 20).where((grown + grown / (grown + 1)) * 0.5, _half_exp(size)) * x.op("Sign")


@_float64_of("Cosh")
def cosh(x: Value) -> Value:
    return _half_exp(x) + _half_exp(-x)


@_float64_of("Asinh")
def asinh(x: Value) -> Value:
    size = abs(x)
    usual = log1p(size + x * x / ((x * x + 1).op("Sqrt") + 1))
    return (size > _SQUARE_OVERFLOWS).where(size.op("Log") + math.log(2), usual) * x.op("Sign")


@_float64_of("Acosh")
def acosh(x: Value) -> Value:
    usual = log1p(x - 1 + (x - 1).op("Sqrt") * (x + 1).op("Sqrt"))
    return (x > _SQUARE_OVERFLOWS).where(x.op("Log") + math.log(2), usual)


@_float64_of("Atanh")
def atanh(x: Value) -> Value:
    return (log1p(x) - log1p(-x)) * 0.5
