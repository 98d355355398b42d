"""Branch-free exp, log, erf and their relatives, for float32 and float64 vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from tensorwright._compiler.llvm.assembly import Register, integer_like, select
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import FLOAT32, FLOAT64


class _Precision(NamedTuple):
    fraction_bits: int
    bias: int
    ln2_high: float
    """So few bits that its product with any exponent is exact."""
    ln2_low: float
    exp_limit: float
    """Beyond this, either way, exp is infinite or zero."""
    tanh_limit: float
    """Beyond this, tanh rounds to 1."""
    erf_limit: float
    exp_terms: int
    log_terms: int
    erf_terms: int
    erfc_terms: int


_PRECISIONS = {
    FLOAT32: _Precision(23, 127, 0.693359375, -2.12194440054690583e-4, 105, 10, 4, 6, 4, 10, 7),
    FLOAT64: _Precision(
        52, 1023, 0.693147180369123816490, 1.90821492927058770002e-10, 746, 20, 6, 12, 10, 18, 18
    ),
}


def horner(x: Register, coefficients: Sequence[float]) -> Register:
    """A polynomial, lowest coefficient first. Each multiply and add may be one step."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.intrinsic("fmuladd", x, coefficient)
    return total


def _reduced(x: Register) -> tuple[Register, Register]:
    """Return the integer `n` and the small `p` for which exp(x) = 2^n (1 + p)."""
    precision, integer = _PRECISIONS[x.dtype], integer_like(x.dtype)
    # Adding this rounds to a whole number, and leaves it in the low bits.
    shifter = x.like(1.5 * 2.0**precision.fraction_bits)
    shifted = x.intrinsic("fmuladd", 1 / math.log(2), shifter)
    whole = shifted - shifter
    rest = whole.intrinsic("fmuladd", -precision.ln2_high, x)
    rest = whole.intrinsic("fmuladd", -precision.ln2_low, rest)
    series = horner(rest, [1 / math.factorial(k + 2) for k in range(precision.exp_terms)])
    n = shifted.bitcast(integer) - shifter.bitcast(integer)
    return n, (rest * rest).intrinsic("fmuladd", series, rest)


def _two_to_the(n: Register, like: Register) -> Register:
    precision = _PRECISIONS[like.dtype]
    return ((n + precision.bias) << precision.fraction_bits).bitcast(like.dtype)


def exp(x: Register) -> Register:
    limit = _PRECISIONS[x.dtype].exp_limit
    # Some processors take a hundred times as long to underflow, and masks hold many such values.
    vanishes = x < -limit
    n, p = _reduced(select(vanishes, 0, x).at_most(limit))
    # In two steps, since 2^n itself may be out of range when the result is not.
    half = n >> 1
    return select(vanishes, 0, (p + 1) * _two_to_the(half, x) * _two_to_the(n - half, x))


def sigmoid(x: Register) -> Register:
    small = exp(-x.intrinsic("fabs"))
    return select(x < 0, small, x.like(1)) / (small + 1)


def _moderate_expm1(x: Register) -> Register:
    n, p = _reduced(x)
    scale = _two_to_the(n, x)
    return scale.intrinsic("fmuladd", p, scale - 1)


def expm1(x: Register) -> Register:
    near = _moderate_expm1(x).intrinsic("copysign", x)
    return select(x.intrinsic("fabs") < _PRECISIONS[x.dtype].tanh_limit, near, exp(x) - 1)


def tanh(x: Register) -> Register:
    excess = _moderate_expm1(x.intrinsic("fabs").at_most(_PRECISIONS[x.dtype].tanh_limit) * 2)
    return (excess / (excess + 2)).intrinsic("copysign", x)


def log(x: Register) -> Register:
    precision, integer = _PRECISIONS[x.dtype], integer_like(x.dtype)
    width = precision.fraction_bits
    subnormal = x < 2.0 ** (1 - precision.bias)
    bits = select(subnormal, x * 2.0**width, x).bitcast(integer)
    # x = 2^k (1 + f), with 1 + f between the square roots of a half and of 2.
    exponent = (bits - x.like(math.sqrt(0.5)).bitcast(integer)) >> width
    f = (bits - (exponent << width)).bitcast(x.dtype) - 1
    k = cast(cast(exponent, np.dtype(np.int32)), x.dtype)
    k = select(subnormal, k - width, k)
    # log(1 + f) = 2 atanh(s), arranged so that the exact `f` is added last.
    s = f / (f + 2)
    square = s * s
    series = square * horner(square, [2 / (2 * i + 3) for i in range(precision.log_terms)])
    half_square = f * f * 0.5
    correction = half_square - (s * (half_square + series) + k * precision.ln2_low)
    result = k * precision.ln2_high - (correction - f)
    result = select(x < math.inf, result, x)
    return select(x < 0, math.nan, select(x.equals(0), -math.inf, result))


def log1p(x: Register) -> Register:
    """The quotient makes up for the rounding of `x + 1`."""
    total = x + 1
    return select(total.equals(1) | x.equals(math.inf), x, log(total) * (x / (total - 1)))


def logaddexp(x: Register, y: Register) -> Register:
    gap = select(x.equals(y), 0, (x - y).intrinsic("fabs"))  # Two infinities have no difference.
    return x.at_least(y) + log1p(exp(-gap))


def hypot(x: Register, y: Register) -> Register:
    x, y = x.intrinsic("fabs"), y.intrinsic("fabs")
    large, small = select(x > y, x, y), select(x > y, y, x)
    ratio = small / select(large.equals(0), 1, large)
    length = large * ratio.intrinsic("fmuladd", ratio, 1).intrinsic("sqrt")
    return select(x.equals(math.inf) | y.equals(math.inf), math.inf, length)


def erf(x: Register) -> Register:
    precision = _PRECISIONS[x.dtype]
    size = x.intrinsic("fabs").at_most(precision.erf_limit)
    square = size * size
    taylor = [
        2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1))
        for k in range(precision.erf_terms)
    ]
    near = size.intrinsic("fmuladd", horner(square, [taylor[0] - 1, *taylor[1:]]), size)
    scale, shift, coefficients = _erfc_fit(precision.erf_limit, precision.erfc_terms)
    n, p = _reduced(-square)
    tail = (p + 1) * _two_to_the(n, x) * horner(x.like(scale) / (size + 1) + shift, coefficients)
    return select(size >= 1, x.like(1) - tail, near).intrinsic("copysign", x)


@cache
def _erfc_fit(limit: float, terms: int) -> tuple[float, float, list[float]]:
    """Fit exp(x²) erfc(x), from 1 to `limit`, by a polynomial in scale / (x + 1) + shift."""
    scale = 2 / (1 / 2 - 1 / (limit + 1))
    shift = 1 - scale / 2
    points = chebyshev.chebpts1(16 * terms)
    values = [math.exp(x * x) * math.erfc(x) for x in scale / (points - shift) - 1]
    fit = chebyshev.chebfit(points, values, terms - 1)
    # Fitting what is left over takes out the solver's own rounding.
    fit += chebyshev.chebfit(points, values - chebyshev.chebval(points, fit), terms - 1)
    return scale, shift, [float(coefficient) for coefficient in chebyshev.cheb2poly(fit)]
