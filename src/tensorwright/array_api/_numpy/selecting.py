"""Choosing, comparing and overwriting elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorwright._base.errors import DTypeError, ShapeError
from tensorwright._ops.selection import scatter
from tensorwright.array_api._array import Array, array_of
from tensorwright.array_api._creation import arange, zeros
from tensorwright.array_api._dispatch import IMPLEMENTATIONS, implements
from tensorwright.array_api._elementwise import where
from tensorwright.array_api._manipulation import (
    reshape,
    take,
)
from tensorwright.array_api._operands import converted, is_weak
from tensorwright.array_api._types import inexact, result_type


@implements(np.select)
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    dtype = result_type(*choicelist, default)
    if any(array_of(condition).dtype.kind != "b" for condition in condlist):
        raise DTypeError("select's conditions must be Booleans.")
    result = Array(converted(default, dtype))
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        result = where(condition, Array(converted(choice, dtype)), result)
    return result


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = (x if is_weak(x) else Array(inexact(x)) for x in (a, b))
    is_close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return is_close | (np.isnan(a) & np.isnan(b)) if equal_nan else is_close


@implements(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return _isclose(a, b, rtol, atol, equal_nan).all()


@implements(np.compress)
def _compress(condition: Any, x: Any, axis: int | None = None) -> Array:
    return take(x, array_of(condition).nonzero()[0], axis)


@implements(np.ix_)
def _ix(*vectors: Any) -> tuple[Array, ...]:
    indices = [x.nonzero()[0] if x.dtype.kind == "b" else x for x in map(array_of, vectors)]
    return tuple(_along(x, axis, len(indices)) for axis, x in enumerate(indices))


def _along(vector: Array, axis: int, rank: int) -> Array:
    return vector[tuple(slice(None) if at == axis else None for at in range(rank))]


@implements(np.diag)
def _diag(v: Array, k: int = 0) -> Any:
    if v.ndim == 2:
        return v.diagonal(k)
    if v.ndim != 1:
        raise ShapeError(f"diag takes a vector or a matrix; got {v!r}.")
    steps, size = arange(v.shape[0]), v.shape[0] + abs(k)
    matrix = zeros([size, size], v.dtype)
    matrix[steps + max(-k, 0), steps + max(k, 0)] = v
    return matrix


def _target(x: Any) -> Array:
    if not isinstance(x, Array):
        raise DTypeError("A NumPy array cannot take values from a graph. Make it with xp.asarray.")
    return x


@implements(np.fill_diagonal)
def _fill_diagonal(x: Array, value: Any) -> None:
    if x.ndim != 2:
        raise ShapeError(f"In a graph, fill_diagonal takes a matrix; got {x!r}.")
    steps, values = arange(np.minimum(*x.shape)), array_of(value).ravel()
    x[steps, steps] = values[steps % values.size]


@implements(np.put)
def _put(x: Any, indices: Any, values: Any) -> None:
    flat, places, values = _target(x).flatten(), array_of(indices).ravel(), array_of(values).ravel()
    flat[places] = values[arange(places.size) % values.size]
    x[...] = flat.reshape(x.shape)


@implements(np.putmask)
def _putmask(x: Any, mask: Any, values: Any) -> None:
    values = Array(converted(values, _target(x).dtype))
    if values.ndim:  # They repeat along the flattened array, and do not broadcast.
        values = values.ravel()[arange(x.size) % values.size].reshape(x.shape)
    x[...] = where(reshape(mask, x.shape), values, x)


@implements(np.copyto)
def _copyto(x: Any, values: Any, *, where: Any = True) -> None:
    _target(x)._receive(np.where(where, values, x))


@implements(np.put_along_axis)
def _put_along_axis(x: Any, indices: Any, values: Any, axis: int) -> None:
    if axis is None or array_of(indices).ndim != _target(x).ndim:
        raise ShapeError("In a graph, put_along_axis needs an axis, and indices of the same rank.")
    key = [*_ix(*map(arange, x.shape))]
    key[axis] = indices
    x[tuple(key)] = values


def _at(combine: Any) -> Callable[..., None]:
    """A ufunc's `at`, in which every occurrence of an index counts."""

    def function(x: Any, key: Any, values: Any) -> None:
        places = arange(_target(x).size).reshape(x.shape)[key]
        dtype = result_type(x, values)
        if not np.can_cast(dtype, x.dtype, "same_kind"):
            raise DTypeError(f"Cannot store {dtype} in {x!r}. Convert the values with astype.")
        flat = converted(x.ravel(), dtype)
        total = scatter(flat, places.output, converted(values, dtype), combine=combine)
        x[...] = Array(total).reshape(x.shape)

    return function


IMPLEMENTATIONS.update(
    {np.add.at: _at("add"), np.minimum.at: _at("min"), np.maximum.at: _at("max")}
)
