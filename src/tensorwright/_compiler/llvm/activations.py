"""Activations on float32 vectors, in few instructions and to within a few roundings."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from tensorwright._compiler.llvm.assembly import Register, select
from tensorwright._compiler.llvm.transcendental import horner
from tensorwright._compiler.llvm.types import INT32

LOG2_E = 1 / math.log(2)
_SHIFTER = 1.5 * 2**23 + 127
"""Adding this rounds to a whole number, and leaves it in the low bits as a biased exponent."""
_GELU_LIMIT = 6.0
"""Beyond this, the normal distribution's tail is below a billionth."""


def _fit(
    function: Callable[[float], float],
    span: tuple[float, float],
    degree: int,
    weight: Callable[[float], float],
) -> list[float]:
    points = np.interp(chebyshev.chebpts1(256), (-1, 1), span)
    values, weights = list(map(function, points)), list(map(weight, points))
    return polynomial.polyfit(points, values, degree, w=weights).tolist()  # type: ignore[no-any-return]


@cache
def _exp2_fit() -> list[float]:
    """The first coefficient is exactly 1, so that 2 to the power 0 is."""
    return [1.0, *_fit(lambda x: math.expm1(x * math.log(2)) / x, (-0.5, 0.5), 4, abs)]


@cache
def _log_tail_fit() -> list[float]:
    """The base-2 logarithm of the normal distribution's tail, closest where the tail is large."""

    def tail(x: float) -> float:
        return math.erfc(x / math.sqrt(2)) / 2

    return _fit(lambda x: math.log2(tail(x)), (0, _GELU_LIMIT), 7, lambda x: tail(x) ** 0.9)


def _exp2(x: Register) -> Register:
    """2 to the power `x`, which lies between -126 and 127 or is NaN."""
    shifted = x + _SHIFTER
    power = (shifted.bitcast(INT32) << 23).bitcast(x.dtype)
    return horner(x - (shifted - _SHIFTER), _exp2_fit()) * power


def exp_of_nonpositive(x: Register) -> Register:
    """`exp(x)`, and exactly 0 where that is under 2^-100.

    Processors are slow on subnormal numbers, and a product with so large a weight seldom is one.
    """
    exponent = x * LOG2_E
    return select(exponent < -100, 0, _exp2(exponent.at_least(-100)))


def gelu(x: Register) -> Register:
    """`max(x, 0) - |x| * tail(|x|)`. The maximum is written so that -inf gives NaN."""
    size = x.intrinsic("fabs")
    bounded = size.at_most(_GELU_LIMIT)
    positive = size.intrinsic("fmuladd", 0.5, x * 0.5)
    return (-bounded).intrinsic("fmuladd", _exp2(horner(bounded, _log_tail_fit())), positive)


def _gated(x: Register, exponent: Register) -> Register:
    """`x / (1 + 2^exponent)`."""
    return x / select(exponent > 126, math.inf, _exp2(exponent.at_least(-100).at_most(126)) + 1)


def silu(x: Register) -> Register:
    return _gated(x, x * -LOG2_E)


def gelu_tanh(x: Register) -> Register:
    scale = -2 * LOG2_E * math.sqrt(2 / math.pi)
    return _gated(x, (x * x).intrinsic("fmuladd", 0.044715 * scale, scale) * x)
