"""Medians and quantiles, by sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensorwright._primitives.spec import one_of
from tensorwright.array_api._array import Array, array_of
from tensorwright.array_api._creation import asarray, full
from tensorwright.array_api._dispatch import IMPLEMENTATIONS
from tensorwright.array_api._elementwise import where
from tensorwright.array_api._manipulation import (
    concat,
    moveaxis,
    take_along_axis,
)
from tensorwright.array_api._numpy.checks import refusing
from tensorwright.array_api._operands import converted, holds_lazy, is_weak
from tensorwright.array_api._types import inexact, weak_example

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "linear": lambda place: place,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda place: (np.floor(place) + np.ceil(place)) / 2,
}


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
    largest = rows[..., -1:]
    last = (rows == rows).sum(-1, keepdims=True) - 1 if skips_nan else rows.shape[-1] - 1
    if is_float and (holds_lazy(rows.shape[-1]) or not rows.shape[-1]):  # An empty row gives NaN.
        rows = concat([rows, full([*kept, 1], math.nan, x.dtype)], -1)
    place = _ROUNDINGS[method](q.ravel().astype(float) * np.maximum(last, 0))
    place = place if skips_nan else place[(*[None] * len(kept), ...)]
    below = refusing(np.floor(place), ~((q >= 0) & (q <= 1)), "a quantile must be from 0 to 1")
    low, high = (take_along_axis(rows, at) for at in (below, np.ceil(place).astype(int)))

    def finished(result: Any) -> Any:
        if is_float and not skips_nan:
            result = where(np.isnan(largest).any(-1, keepdims=True), math.nan, result)
        sizes = [1 if at in axes else size for at, size in enumerate(x.shape)] if keepdims else kept
        return np.moveaxis(result, -1, 0).reshape([*q.shape, *sizes]).copy()

    return low, high, place - np.floor(place), finished


def _quantile(skips_nan: bool, whole: int) -> Callable[..., Any]:
    def function(
        x: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Any:
        one_of(method, "In a graph, a quantile's method", *_ROUNDINGS)
        x, example = (
            array_of(x),
            weak_example(q) * 0 if is_weak(q) else np.zeros(1, array_of(q).dtype),
        )
        theirs: Any = np.quantile if whole == 1 else np.percentile
        dtype = theirs(np.zeros(1, x.dtype), example, method=method).dtype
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


IMPLEMENTATIONS.update(
    {
        np.median: _median(skips_nan=False),
        np.nanmedian: _median(skips_nan=True),
        np.quantile: _quantile(skips_nan=False, whole=1),
        np.nanquantile: _quantile(skips_nan=True, whole=1),
        np.percentile: _quantile(skips_nan=False, whole=100),
        np.nanpercentile: _quantile(skips_nan=True, whole=100),
    }
)
