"""Reductions and running totals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorwright._graph import Output
from tensorwright._ops import statistics
from tensorwright.array_api._array import (
    IMPLEMENTATIONS,
    Array,
    array_of,
    converted,
    implements,
)
from tensorwright.array_api._manipulation import at_least, broadcast_to, concat
from tensorwright.array_api._types import inexact, ordered
from tensorwright.dtypes import Int64


def _accumulated(op: Callable[..., Any], x: Any, dtype: Any, **how: Any) -> Array:
    array = array_of(x)
    terms = converted(array, np.zeros(0, array.dtype).sum().dtype if dtype is None else dtype)
    if terms.dtype.is_boolean:
        return Array(op(terms, dtype=Int64, **how).to_boolean())
    return Array(op(terms, dtype=terms.dtype, **how))


@implements(np.sum)
def sum(x: Array, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The sum over the given axes, or over all. Booleans and integers widen to 64 bits."""
    return _accumulated(statistics.sum, x, dtype, axis=axis, keepdims=keepdims)


@implements(np.prod)
def prod(x: Array, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The product over the given axes, or over all."""
    return _accumulated(statistics.prod, x, dtype, axis=axis, keepdims=keepdims)


@implements(np.cumulative_sum)
def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """Running sums along an axis."""
    op = statistics.cumulative_sum
    return _accumulated(op, at_least(1, x), dtype, axis=axis, include_initial=include_initial)


@implements(np.cumulative_prod)
def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """Running products along an axis."""
    op = statistics.cumulative_prod
    return _accumulated(op, at_least(1, x), dtype, axis=axis, include_initial=include_initial)


def _extreme(op: Callable[..., Any], x: Array, axis: Any, keepdims: bool) -> Array:
    output = array_of(x).output
    return Array(op(ordered(output), axis=axis, keepdims=keepdims).cast(output.dtype))


@implements(np.max, np.amax)
def max(x: Array, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The largest element over the given axes, or over all."""
    return _extreme(statistics.max, x, axis, keepdims)


@implements(np.min, np.amin)
def min(x: Array, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The smallest element over the given axes, or over all."""
    return _extreme(statistics.min, x, axis, keepdims)


@implements(np.argmax)
def argmax(x: Array, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first largest element."""
    return Array(statistics.argmax(ordered(x.output), axis=axis, keepdims=keepdims))


@implements(np.argmin)
def argmin(x: Array, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first smallest element."""
    return Array(statistics.argmin(ordered(x.output), axis=axis, keepdims=keepdims))


def _floats(x: Any, dtype: Any) -> Output[Any]:
    return inexact(x) if dtype is None else converted(x, dtype)


@implements(np.mean)
def mean(x: Array, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The mean over the given axes, or over all. That of integers is a float64."""
    return Array(statistics.mean(_floats(x, dtype), axis=axis, keepdims=keepdims))


@implements(np.var)
def var(
    x: Array,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    correction: float = 0.0,
    ddof: float = 0.0,
    keepdims: bool = False,
) -> Array:
    """The variance. NumPy calls `correction` `ddof`."""
    terms = _floats(x, dtype)
    return Array(statistics.var(terms, axis=axis, correction=correction or ddof, keepdims=keepdims))


@implements(np.std)
def std(
    x: Array,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    correction: float = 0.0,
    ddof: float = 0.0,
    keepdims: bool = False,
) -> Array:
    """The standard deviation."""
    terms = _floats(x, dtype)
    return Array(statistics.std(terms, axis=axis, correction=correction or ddof, keepdims=keepdims))


@implements(np.any)
def any(x: Array, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """Whether any element is true or not zero."""
    return Array(statistics.any(array_of(x).output, axis=axis, keepdims=keepdims))


@implements(np.all)
def all(x: Array, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """Whether every element is true or not zero."""
    return Array(statistics.all(array_of(x).output, axis=axis, keepdims=keepdims))


@implements(np.count_nonzero)
def count_nonzero(x: Array, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The number of elements that are true or not zero."""
    return Array(statistics.count_nonzero(x.output, axis=axis, keepdims=keepdims))


@implements(np.diff)
def diff(x: Array, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    """Each element less the one before it, `n` times over."""
    x = array_of(x)
    edge = list(x.shape)
    edge[axis] = 1
    parts = [array_of(part) for part in (prepend, x, append) if part is not None]
    if n and parts[1:]:
        x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    if x.dtype == bool:  # The parity of the difference.
        return Array(statistics.diff(x.output.to_uint8(), axis=axis, n=n) % 2 == 1)
    return Array(statistics.diff(x.output, axis=axis, n=n))


def _flattening(running: Callable[..., Array]) -> Callable[..., Array]:
    def function(x: Array, axis: int | None = None, dtype: Any = None) -> Array:
        return running(x.ravel() if axis is None else x, axis=axis, dtype=dtype)

    return function


def _from_axis_0(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, axis=0, **keywords: function(x, axis=axis, **keywords)


IMPLEMENTATIONS.update(
    {
        np.cumsum: _flattening(cumulative_sum),
        np.cumprod: _flattening(cumulative_prod),
        np.add.accumulate: _from_axis_0(cumulative_sum),
        np.multiply.accumulate: _from_axis_0(cumulative_prod),
        np.add.reduce: _from_axis_0(sum),
        np.multiply.reduce: _from_axis_0(prod),
        np.maximum.reduce: _from_axis_0(max),
        np.minimum.reduce: _from_axis_0(min),
        np.logical_and.reduce: _from_axis_0(all),
        np.logical_or.reduce: _from_axis_0(any),
    }
)
