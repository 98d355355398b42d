"""The functions that outputs have only for real numbers, written with those that they have."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorwright._ops.selection import where
from tensorwright._ops.unary import cos, exp, expm1, imag, log, real, sin, sqrt


def _signed(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """An odd function, computed where the real part is positive and nothing cancels."""

    def odd(z: Any) -> Any:
        is_left = real(z) < 0
        result = function(where(is_left, -z, z))
        return where(is_left, -result, result)

    return odd


def _expm1(z: Any) -> Any:
    x, y = real(z), imag(z)
    re, im = expm1(x) * cos(y) - 2 * sin(y / 2) ** 2, exp(x) * sin(y)
    return re.cast(z.dtype) + im.cast(z.dtype) * 1j


_tanh = _signed(lambda z: -_expm1(-2 * z) / (2 + _expm1(-2 * z)))
_asinh = _signed(lambda z: log(z + sqrt(1 + z * 1j) * sqrt(1 - z * 1j)))


def _atanh(z: Any) -> Any:
    return (log(1 + z) - log(-(z - 1))) / 2


ON_COMPLEX: dict[object, Callable[[Any], Any]] = {
    np.expm1: _expm1,
    np.log1p: lambda z: log(1 + z),
    np.log2: lambda z: log(z) / math.log(2),
    np.log10: lambda z: log(z) / math.log(10),
    np.sinh: lambda z: sin(z * 1j) * -1j,
    np.cosh: lambda z: cos(z * 1j),
    np.tanh: _tanh,
    np.tan: lambda z: _tanh(z * 1j) * -1j,
    np.asinh: _asinh,
    np.acosh: lambda z: log(z + sqrt(z + 1) * sqrt(z - 1)),
    np.atanh: _atanh,
    np.asin: lambda z: _asinh(z * 1j) * -1j,
    np.acos: lambda z: math.pi / 2 + _asinh(z * 1j) * 1j,
    np.atan: lambda z: _atanh(z * 1j) * -1j,
}
