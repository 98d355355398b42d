"""Weighted means, ranges and covariances."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorwright._base.errors import DTypeError, ShapeError
from tensorwright.array_api._array import Array, array_of
from tensorwright.array_api._assignment import fitted
from tensorwright.array_api._dispatch import implements
from tensorwright.array_api._manipulation import (
    at_least,
    concat,
)
from tensorwright.array_api._operands import converted, holds_lazy
from tensorwright.array_api._types import result_type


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
    weights = Array(fitted(converted(weights, dtype), x.output))
    return (x * weights).sum(axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)


@implements(np.ptp)
def _ptp(x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims)


@implements(np.cov)
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    parts = [array_of(part) for part in (m, y) if part is not None]
    if any(part.ndim > 2 for part in parts):
        raise ShapeError(f"A covariance is of vectors or matrices; got {parts}.")
    rows = concat([at_least(2, part if rowvar else part.T) for part in parts])
    rows = rows.astype(result_type(rows, np.float64))
    if holds_lazy(rows.shape[0]):
        raise ShapeError(
            f"The number of variables must be known; got {rows!r}. If each is a column, pass "
            "rowvar=False."
        )
    centred = rows - rows.mean(1, keepdims=True)
    freedom = np.maximum(rows.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return (centred @ centred.T.conj() / freedom).squeeze()


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = _cov(x, y, rowvar)
    if covariance.dtype.kind == "c":
        raise DTypeError("In a graph, corrcoef takes real numbers.")
    if not covariance.ndim:
        return covariance / covariance
    spread = np.sqrt(covariance.diagonal())
    return (covariance / spread[:, None] / spread).clip(-1, 1)
