"""Reductions and running totals."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensorwright._base.errors import InputError
from tensorwright._graph import Output
from tensorwright._ops import statistics
from tensorwright.array_api._array import Array, array_of
from tensorwright.array_api._dispatch import IMPLEMENTATIONS, implements
from tensorwright.array_api._manipulation import at_least, broadcast_to, concat
from tensorwright.array_api._operands import converted
from tensorwright.array_api._types import inexact, ordered, result_type
from tensorwright.dtypes import Int64


def _accumulated(op: Callable[..., Any], x: Any, dtype: Any, **how: Any) -> Array:
    array = array_of(x)
    terms = converted(array, np.zeros(0, array.dtype).sum().dtype if dtype is None else dtype)
    if terms.dtype.is_boolean:
        return Array(op(terms, dtype=Int64, **how).to_boolean())
    return Array(op(terms, dtype=terms.dtype, **how))


def sum(x: Array, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The sum over the given axes, or over all. Booleans and integers widen to 64 bits."""
    return _accumulated(statistics.sum, x, dtype, axis=axis, keepdims=keepdims)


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


def max(x: Array, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The largest element over the given axes, or over all."""
    return _extreme(statistics.max, x, axis, keepdims)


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


def any(x: Array, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """Whether any element is true or not zero."""
    return Array(statistics.any(array_of(x).output, axis=axis, keepdims=keepdims))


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
    if not n:
        return x
    edge = list(x.shape)
    edge[axis] = 1
    parts = [array_of(part) for part in (prepend, x, append) if part is not None]
    if parts[1:]:
        x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    if x.dtype == bool:  # The parity of the difference.
        return Array(statistics.diff(x.output.to_uint8(), axis=axis, n=n) % 2 == 1)
    return Array(statistics.diff(x.output, axis=axis, n=n))


def _flattening(running: Callable[..., Array]) -> Callable[..., Array]:
    def function(x: Array, axis: int | None = None, dtype: Any = None) -> Array:
        return running(x.ravel() if axis is None else x, axis=axis, dtype=dtype)

    return function


def _reduction(reduce: Callable[..., Array], ufunc: Any, neutral: Any, *theirs: object) -> None:
    """Register a reduction, with the `where` and `initial` that only NumPy has."""

    def function(
        x: Any,
        axis: Any = None,
        dtype: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        x = array_of(x)
        fill = initial if neutral is None else neutral
        if where is not True:
            if fill is None:
                raise InputError(f"{reduce.__name__} with where= needs initial= too.")
            x = np.where(broadcast_to(where, x.shape), x, Array(converted(fill, x.dtype)))
        if neutral is None and initial is not None and x.ndim:  # An empty axis has no extreme.
            axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
            x = np.pad(x, [(0, int(at in axes)) for at in range(x.ndim)], constant_values=initial)
        if dtype is not None and reduce not in (sum, prod):
            raise InputError(f"In a graph, {reduce.__name__} takes no dtype. Convert with astype.")
        result = reduce(x, axis, *([] if dtype is None else [dtype]), keepdims=keepdims)
        return result if initial is None else ufunc(result, Array(converted(initial, result.dtype)))

    implements(*theirs)(function)
    implements(ufunc.reduce)(_from_axis_0(function))


@implements(np.mean)
def _masked_mean(
    x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, where: Any = True
) -> Array:
    if where is True:
        return mean(x, axis, dtype, keepdims=keepdims)
    terms, mask = Array(_floats(x, dtype)), broadcast_to(where, array_of(x).shape)
    total = terms.sum(axis, result_type(terms, np.float32), keepdims=keepdims, where=mask)
    return (total / mask.sum(axis, keepdims=keepdims)).astype(terms.dtype)


def _from_axis_0(function: Callable[..., Array]) -> Callable[..., Array]:
    return functools.partial(function, axis=0)


IMPLEMENTATIONS.update(
    {
        np.cumsum: _flattening(cumulative_sum),
        np.cumprod: _flattening(cumulative_prod),
        np.add.accumulate: _from_axis_0(cumulative_sum),
        np.multiply.accumulate: _from_axis_0(cumulative_prod),
    }
)
_reduction(sum, np.add, 0, np.sum)
_reduction(prod, np.multiply, 1, np.prod)
_reduction(max, np.maximum, None, np.max, np.amax)
_reduction(min, np.minimum, None, np.min, np.amin)
_reduction(all, np.logical_and, True, np.all)
_reduction(any, np.logical_or, False, np.any)
