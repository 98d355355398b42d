"""What feature code takes from NumPy beyond the standard. Each is written as NumPy code."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensorwright._base.errors import DTypeError
from tensorwright._ops.arguments import checked
from tensorwright._ops.selection import segment_sum
from tensorwright._primitives.spec import one_of
from tensorwright.array_api._array import (
    IMPLEMENTATIONS,
    Array,
    array_of,
    converted,
    implements,
    is_weak,
    plain,
)
from tensorwright.array_api._creation import arange, asarray, linspace
from tensorwright.array_api._elementwise import where
from tensorwright.array_api._manipulation import concat, moveaxis, take_along_axis
from tensorwright.array_api._types import inexact, result_type

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "linear": lambda place: place,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda place: (np.floor(place) + np.ceil(place)) / 2,
}


def _refusing(x: Array, failed: Any, reason: str) -> Array:
    """Integers `x`, in a run that stops if any of `failed` is true."""
    return Array(checked(converted(x, int), converted(failed, bool), reason))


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
            return _refusing(found, is_empty, "a slice holds nothing but NaN")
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


def _order_statistics(
    x: Array, q: Array, axis: Any, keepdims: bool, skips_nan: bool, method: str
) -> tuple[Any, Any, Any, Callable[[Any], Any]]:
    """Each quantile's two neighbours, its share of the way between, and what shapes the result."""
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    kept = [size for at, size in enumerate(x.shape) if at not in axes]
    rows: Any = moveaxis(x, axes, range(-len(axes), 0))
    if len(axes) != 1:
        rows = rows.reshape([*kept, math.prod(x.shape[at] for at in axes)])
    rows, is_float = np.sort(rows), x.dtype.kind == "f"
    last = (rows == rows).sum(-1, keepdims=True) - 1 if skips_nan else rows.shape[-1] - 1
    place = _ROUNDINGS[method](q.ravel().astype(float) * np.maximum(last, 0))
    place = place if skips_nan else place[(*[None] * len(kept), ...)]
    below = _refusing(np.floor(place), ~((q >= 0) & (q <= 1)), "a quantile must be from 0 to 1")
    low, high = (take_along_axis(rows, at) for at in (below, np.ceil(place).astype(int)))

    def finished(result: Any) -> Any:
        if is_float and not skips_nan:
            result = where(np.isnan(rows[..., -1:]), math.nan, result)
        sizes = [1 if at in axes else size for at, size in enumerate(x.shape)] if keepdims else kept
        return np.moveaxis(result, -1, 0).reshape([*q.shape, *sizes]).copy()

    return low, high, place - np.floor(place), finished


def _quantile(skips_nan: bool, whole: int) -> Callable[..., Any]:
    def function(
        x: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Any:
        one_of(method, "In a graph, a quantile's method", *_ROUNDINGS)
        x, example = array_of(x), 0.5 if is_weak(q) else np.zeros(1, array_of(q).dtype)
        dtype = np.quantile(np.zeros(1, x.dtype), example / 1, method=method).dtype  # type: ignore[call-overload]
        shares = Array(converted(q, float)) / whole
        low, high, share, finished = _order_statistics(x, shares, axis, keepdims, skips_nan, method)
        if method not in ("linear", "midpoint"):
            return finished(low)
        low, high, share = (part.astype(dtype) for part in (low, high, share))
        gap = high - low
        return finished(where(share < 0.5, low + gap * share, high - gap * (1 - share)))

    return function


def _median(skips_nan: bool) -> Callable[..., Any]:
    def function(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        x, half = Array(inexact(x)), asarray(0.5)
        low, high, share, finished = _order_statistics(x, half, axis, keepdims, skips_nan, "linear")
        return finished(where(share == 0, low, (low + high) / 2))

    return function


@implements(np.average)
def _average(x: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    x = array_of(x)
    if weights is None:
        return x.mean(axis, keepdims=keepdims)
    weights = array_of(weights)
    dtype = result_type(x, weights, *[float] * (x.dtype.kind in "biu"))
    if weights.ndim != x.ndim:
        if weights.ndim != 1 or not isinstance(axis, int):
            raise DTypeError("Weights have the shape of the array, or are a vector along one axis.")
        weights = weights[
            tuple(slice(None) if at == axis % x.ndim else None for at in range(x.ndim))
        ]
    weights = weights.astype(dtype)
    return (x * weights).sum(axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    x, bins = array_of(x), array_of(bins)
    side, rises, falls = "left" if right else "right", bins[1:] > bins[:-1], bins[1:] < bins[:-1]
    found = np.searchsorted(where(falls.any(), bins[::-1], bins), x, side)  # type: ignore[call-overload]
    found = _refusing(found, rises.any() & falls.any(), "the bins must all rise or all fall")
    if not isinstance(falls._value, np.ndarray):
        return where(falls.any(), bins.shape[0] - found, found)
    return bins.shape[0] - found if falls.any() else found


@implements(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Array:
    ids = array_of(x)
    if ids.dtype.kind not in "biu":
        raise DTypeError(f"bincount counts integers; got {ids!r}.")
    ids = ids.astype(int)
    size = concat([ids + 1, asarray([minlength], int)]).max()
    terms = np.ones_like(ids) if weights is None else weights
    return Array(
        segment_sum(converted(terms, int if weights is None else float), ids.output, plain(size))
    )


@implements(np.histogram)
def _histogram(x: Any, bins: Any = 10, range: Any = None, *, weights: Any = None) -> Any:
    x, edges = array_of(x).ravel(), array_of(bins)
    if not edges.ndim:
        low, high = (x.min(), x.max()) if range is None else range
        dtype = result_type(inexact(x), *(end for end in (low, high) if not is_weak(end)))
        margin = (asarray(low) == high) * 0.5
        count = _refusing(edges, ~np.isfinite(margin + low + high), "the range must be finite")
        edges = linspace(low - margin, high + margin, plain(edges) + 1, dtype=dtype)
    else:
        count = asarray(edges.shape[0] - 1)
    places = where(x == edges[-1], count, np.searchsorted(edges, x, "right"))
    flat = None if weights is None else array_of(weights).ravel()
    counts = _bincount(places, flat, count + 2)[1 : edges.shape[0]]
    return counts.astype(int if flat is None else flat.dtype), edges


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = asarray(x, float), asarray(xp, float), asarray(fp, result_type(fp, float))
    after = _refusing(
        np.searchsorted(xp, x, "right"),
        xp.shape[0] != fp.shape[0],
        "xp and fp must have one length",
    )
    at = np.maximum(after - 1, 0)
    slopes = concat([np.diff(fp) / np.diff(xp), [0.0]])
    start, gap = fp[at], x - xp[at]
    inner = where(gap == 0, start, slopes[at] * gap + start)
    inner = where(x < xp[0], fp[0] if left is None else left, inner)
    return where(x > xp[-1], fp[-1] if right is None else right, inner)


@implements(np.select)
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    dtype = result_type(*choicelist, default)
    result = Array(converted(default, dtype))
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        result = where(condition, Array(converted(choice, dtype)), result)
    return result


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = (x if is_weak(x) else Array(inexact(x)) for x in (a, b))
    is_close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return is_close | (np.isnan(a) & np.isnan(b)) if equal_nan else is_close


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    x = array_of(x)
    total: Any = np.zeros_like(x)
    for term in array_of(p):
        total = total * x + term
    return total


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    one_of(mode, "convolve's mode", "full", "same", "valid")
    a, v = array_of(a), array_of(v)
    [n], [k] = a.shape, v.shape
    short, long = np.minimum(n, k), np.maximum(n, k)
    start, count = {
        "full": (0, n + k - 1),
        "same": ((short - 1) // 2, long),
        "valid": (short - 1, long - short + 1),
    }[mode]
    padded = concat([np.zeros_like(a, shape=k - 1), a, np.zeros_like(a, shape=k - 1)])
    return padded[(arange(count) + start)[:, None] + arange(k)] @ v[::-1]


def _without_nan(function: Callable[..., Any], value: int) -> Callable[..., Any]:
    return lambda x, *arguments, **keywords: function(_filled(x, value), *arguments, **keywords)


IMPLEMENTATIONS.update(
    {
        np.nansum: _without_nan(np.sum, 0),
        np.nanprod: _without_nan(np.prod, 1),
        np.nancumsum: _without_nan(np.cumsum, 0),
        np.nancumprod: _without_nan(np.cumprod, 1),
        np.nanstd: lambda *arguments, **keywords: np.sqrt(np.nanvar(*arguments, **keywords)),
        np.nanmax: _ignoring_nan(np.max, -math.inf),
        np.nanmin: _ignoring_nan(np.min, math.inf),
        np.nanargmax: _ignoring_nan(np.argmax, -math.inf),
        np.nanargmin: _ignoring_nan(np.argmin, math.inf),
        np.median: _median(skips_nan=False),
        np.nanmedian: _median(skips_nan=True),
        np.quantile: _quantile(skips_nan=False, whole=1),
        np.nanquantile: _quantile(skips_nan=True, whole=1),
        np.percentile: _quantile(skips_nan=False, whole=100),
        np.nanpercentile: _quantile(skips_nan=True, whole=100),
        np.ptp: lambda x, axis=None, *, keepdims=False: (
            x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims)
        ),
        np.angle: lambda z: np.arctan2(z.imag, z.real),
    }
)
