"""Reductions that ignore NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorwright._base.errors import DTypeError
from tensorwright.array_api._array import Array
from tensorwright.array_api._creation import asarray
from tensorwright.array_api._dispatch import IMPLEMENTATIONS, implements
from tensorwright.array_api._elementwise import where
from tensorwright.array_api._numpy.checks import refusing
from tensorwright.array_api._types import inexact


def _filled(x: Array, value: float) -> Any:
    return where(np.isnan(x), value, x) if x.dtype.kind not in "biu" else x


def _count(x: Array, axis: Any, keepdims: bool) -> Any:
    """The elements that are not NaN, counted in floats, which engines add faster."""
    return (x == x).astype(np.result_type(x.real.dtype, np.float32)).sum(axis, keepdims=keepdims)


@implements(np.nanmean)
def _nanmean(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    x = asarray(inexact(x), dtype)
    return (_filled(x, 0).sum(axis, keepdims=keepdims) / _count(x, axis, keepdims)).astype(x.dtype)


@implements(np.nanvar)
def _nanvar(
    x: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    x = asarray(inexact(x), dtype)
    deviation = where(np.isnan(x), 0, abs(x - _nanmean(x, axis, keepdims=True)))
    freedom = _count(x, axis, keepdims) - ddof
    squares = (deviation * deviation).sum(axis, keepdims=keepdims)
    return where(freedom > 0, squares / freedom, math.nan).astype(squares.dtype)


def _ignoring_nan(extreme: Callable[..., Any], worst: float) -> Callable[..., Any]:
    def function(x: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
        found = extreme(_filled(x, worst), axis, keepdims=keepdims)
        if x.dtype.kind in "biu":
            return found
        is_empty = np.isnan(x).all(axis, keepdims=keepdims)
        if extreme in (np.argmax, np.argmin):
            return refusing(found, is_empty, "a slice holds nothing but NaN")
        return where(is_empty, math.nan, found)

    return function


@implements(np.nan_to_num)
def _nan_to_num(
    x: Array, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if x.dtype.kind == "c":
        raise DTypeError("In a graph, nan_to_num takes real numbers. Pass x.real and x.imag.")
    result: Any = x.copy()
    if x.dtype.kind == "f":
        limit = float(np.finfo(x.dtype).max)
        result = where(x == math.inf, limit if posinf is None else posinf, x)
        result = where(x == -math.inf, -limit if neginf is None else neginf, result)
        result = where(np.isnan(x), nan, result).astype(x.dtype)
    return result if copy else x._receive(result)


def _without_nan(function: Callable[..., Any], value: int) -> Callable[..., Any]:
    return lambda x, **keywords: function(_filled(x, value), **keywords)


IMPLEMENTATIONS.update(
    {
        np.nansum: _without_nan(np.sum, 0),
        np.nanprod: _without_nan(np.prod, 1),
        np.nancumsum: _without_nan(np.cumsum, 0),
        np.nancumprod: _without_nan(np.cumprod, 1),
        np.nanstd: lambda x, **keywords: np.sqrt(np.nanvar(x, **keywords)),
        np.nanmax: _ignoring_nan(np.max, -math.inf),
        np.nanmin: _ignoring_nan(np.min, math.inf),
        np.nanargmax: _ignoring_nan(np.argmax, -math.inf),
        np.nanargmin: _ignoring_nan(np.argmin, math.inf),
    }
)
