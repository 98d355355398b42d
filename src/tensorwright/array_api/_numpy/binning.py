"""Putting values in bins, and counting them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorwright._base.errors import DTypeError, InputError
from tensorwright._ops.selection import segment_sum
from tensorwright.array_api._array import Array, array_of
from tensorwright.array_api._creation import asarray, linspace
from tensorwright.array_api._dispatch import implements
from tensorwright.array_api._elementwise import where
from tensorwright.array_api._manipulation import (
    concat,
)
from tensorwright.array_api._numpy.checks import refusing
from tensorwright.array_api._operands import converted, is_weak, plain
from tensorwright.array_api._types import inexact, result_type


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    x, bins = array_of(x), array_of(bins)
    side, rises, falls = "left" if right else "right", bins[1:] > bins[:-1], bins[1:] < bins[:-1]
    found = np.searchsorted(where(falls.any(), bins[::-1], bins), x, side)  # type: ignore[call-overload]
    found = refusing(found, rises.any() & falls.any(), "the bins must all rise or all fall")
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
def _histogram(
    x: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if isinstance(bins, str):
        raise InputError(f"In a graph, bins is a number or the edges; got {bins!r}.")
    x, edges = array_of(x).ravel(), array_of(bins)
    if not edges.ndim:
        low, high = (x.min(), x.max()) if range is None else range
        dtype = result_type(inexact(x), *(end for end in (low, high) if not is_weak(end)))
        margin = (asarray(low) == high) * 0.5
        count = refusing(edges, ~np.isfinite(margin + low + high), "the range must be finite")
        edges = linspace(low - margin, high + margin, plain(edges) + 1, dtype=dtype)
    else:
        count = asarray(edges.shape[0] - 1)
    places = where(x == edges[-1], count, np.searchsorted(edges, x, "right"))
    flat = None if weights is None else array_of(weights).ravel()
    counts = _bincount(places, flat, count + 2)[1 : edges.shape[0]]
    counts = counts.astype(int if flat is None else flat.dtype)
    return (counts / np.diff(edges).astype(float) / counts.sum() if density else counts), edges
