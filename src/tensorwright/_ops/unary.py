"""Element-wise functions of one operand."""

from __future__ import annotations

from typing import Any, overload

from tensorwright._graph.kinds import (
    BitsT,
    FloatData,
    FloatT,
    InexactT,
    IntData,
    NumberT,
    OrderedT,
    RealT,
)
from tensorwright._graph.output import Output, Same
from tensorwright._ops.arguments import combine
from tensorwright._primitives import elementwise
from tensorwright.dtypes import Boolean, Complex64, Complex128, Float32, Float64


def negative(x: Output[NumberT], /) -> Output[NumberT]:
    """`-x`. Integers wrap."""
    return combine(elementwise.NEGATIVE, x)


def positive(x: Output[NumberT], /) -> Output[NumberT]:
    """`+x`."""
    return combine(elementwise.POSITIVE, x)


def sign(x: Output[NumberT], /) -> Output[NumberT]:
    """-1, 0 or 1; for a complex number, the point on the unit circle."""
    return combine(elementwise.SIGN, x)


def conj(x: Output[NumberT], /) -> Output[NumberT]:
    """The complex conjugate."""
    return combine(elementwise.CONJ, x)


def round(x: Output[NumberT], /) -> Output[NumberT]:
    """The nearest whole number; a tie goes to the even one."""
    return combine(elementwise.ROUND, x)


def ceil(x: Output[RealT], /) -> Output[RealT]:
    """The nearest whole number that is no smaller."""
    return combine(elementwise.CEIL, x)


def floor(x: Output[RealT], /) -> Output[RealT]:
    """The nearest whole number that is no larger."""
    return combine(elementwise.FLOOR, x)


def trunc(x: Output[RealT], /) -> Output[RealT]:
    """The nearest whole number toward zero."""
    return combine(elementwise.TRUNC, x)


def sqrt(x: Output[InexactT], /) -> Output[InexactT]:
    """The square root."""
    return combine(elementwise.SQRT, x)


def exp(x: Output[InexactT], /) -> Output[InexactT]:
    """e to the power `x`."""
    return combine(elementwise.EXP, x)


def log(x: Output[InexactT], /) -> Output[InexactT]:
    """The natural logarithm."""
    return combine(elementwise.LOG, x)


def sin(x: Output[InexactT], /) -> Output[InexactT]:
    """The sine."""
    return combine(elementwise.SIN, x)


def cos(x: Output[InexactT], /) -> Output[InexactT]:
    """The cosine."""
    return combine(elementwise.COS, x)


def expm1(x: Output[FloatT], /) -> Output[FloatT]:
    """`exp(x) - 1`, accurate near zero."""
    return combine(elementwise.EXPM1, x)


def log1p(x: Output[FloatT], /) -> Output[FloatT]:
    """`log(1 + x)`, accurate near zero."""
    return combine(elementwise.LOG1P, x)


def log2(x: Output[FloatT], /) -> Output[FloatT]:
    """The logarithm to base 2."""
    return combine(elementwise.LOG2, x)


def log10(x: Output[FloatT], /) -> Output[FloatT]:
    """The logarithm to base 10."""
    return combine(elementwise.LOG10, x)


def tan(x: Output[FloatT], /) -> Output[FloatT]:
    """The tangent."""
    return combine(elementwise.TAN, x)


def asin(x: Output[FloatT], /) -> Output[FloatT]:
    """The inverse sine."""
    return combine(elementwise.ASIN, x)


def acos(x: Output[FloatT], /) -> Output[FloatT]:
    """The inverse cosine."""
    return combine(elementwise.ACOS, x)


def atan(x: Output[FloatT], /) -> Output[FloatT]:
    """The inverse tangent."""
    return combine(elementwise.ATAN, x)


def sinh(x: Output[FloatT], /) -> Output[FloatT]:
    """The hyperbolic sine."""
    return combine(elementwise.SINH, x)


def cosh(x: Output[FloatT], /) -> Output[FloatT]:
    """The hyperbolic cosine."""
    return combine(elementwise.COSH, x)


def tanh(x: Output[FloatT], /) -> Output[FloatT]:
    """The hyperbolic tangent."""
    return combine(elementwise.TANH, x)


def asinh(x: Output[FloatT], /) -> Output[FloatT]:
    """The inverse hyperbolic sine."""
    return combine(elementwise.ASINH, x)


def acosh(x: Output[FloatT], /) -> Output[FloatT]:
    """The inverse hyperbolic cosine."""
    return combine(elementwise.ACOSH, x)


def atanh(x: Output[FloatT], /) -> Output[FloatT]:
    """The inverse hyperbolic tangent."""
    return combine(elementwise.ATANH, x)


def square(x: Output[NumberT], /) -> Output[NumberT]:
    """`x * x`."""
    return combine(elementwise.MULTIPLY, x, x)


def reciprocal(x: Output[InexactT], /) -> Output[InexactT]:
    """`1 / x`."""
    return combine(elementwise.DIVIDE, 1, x)


def bitwise_invert(x: Output[BitsT], /) -> Output[BitsT]:
    """`~x`."""
    return combine(elementwise.INVERT, x)


def logical_not(x: Output[Boolean], /) -> Output[Boolean]:
    """`~x`, for Booleans only."""
    return combine(elementwise.LOGICAL_NOT, x)


def isnan(x: Output[NumberT], /) -> Output[Boolean]:
    """Which elements are NaN."""
    return combine(elementwise.ISNAN, x)


def isinf(x: Output[NumberT], /) -> Output[Boolean]:
    """Which elements are infinite."""
    return combine(elementwise.ISINF, x)


def isfinite(x: Output[NumberT], /) -> Output[Boolean]:
    """Which elements are neither infinite nor NaN."""
    return combine(elementwise.ISFINITE, x)


def signbit(x: Output[FloatT], /) -> Output[Boolean]:
    """Which elements have their sign bit set, as -0.0 does."""
    return combine(elementwise.SIGNBIT, x)


@overload
def abs(x: Output[RealT], /) -> Output[RealT]: ...
@overload
def abs(x: Output[Complex64], /) -> Output[Float32]: ...
@overload
def abs(x: Output[Complex128], /) -> Output[Float64]: ...
def abs(x: Output[Any], /) -> Output[Any]:
    """The distance from zero. The lowest value of a signed type wraps to itself."""
    return combine(elementwise.ABS, x)


@overload
def real(x: Output[RealT], /) -> Output[RealT]: ...
@overload
def real(x: Output[Complex64], /) -> Output[Float32]: ...
@overload
def real(x: Output[Complex128], /) -> Output[Float64]: ...
def real(x: Output[Any], /) -> Output[Any]:
    """The real part."""
    return combine(elementwise.REAL, x)


@overload
def imag(x: Output[RealT], /) -> Output[RealT]: ...
@overload
def imag(x: Output[Complex64], /) -> Output[Float32]: ...
@overload
def imag(x: Output[Complex128], /) -> Output[Float64]: ...
def imag(x: Output[Any], /) -> Output[Any]:
    """The imaginary part, which is zero for a real number."""
    return combine(elementwise.IMAG, x)


@overload
def clip(
    x: Output[OrderedT],
    /,
    min: Same[OrderedT] | IntData | None = None,
    max: Same[OrderedT] | IntData | None = None,
) -> Output[OrderedT]: ...
@overload
def clip(
    x: Output[FloatT],
    /,
    min: Same[FloatT] | FloatData | None = None,
    max: Same[FloatT] | FloatData | None = None,
) -> Output[FloatT]: ...
def clip(x: Output[Any], /, min: object = None, max: object = None) -> Output[Any]:
    """Each element, raised to `min` and then lowered to `max`. NaN stays NaN."""
    if min is not None and max is not None:
        return combine(elementwise.CLIP, x, min, max)
    if max is not None:
        return combine(elementwise.MINIMUM, x, max)
    return combine(elementwise.MAXIMUM, x, x if min is None else min)
