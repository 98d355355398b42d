"""Functions that make arrays."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from tensorwright._base.errors import InputError
from tensorwright._graph import Output
from tensorwright._ops import creation, manipulation
from tensorwright.array_api._array import Array, array_of, new_array
from tensorwright.array_api._dispatch import implements
from tensorwright.array_api._operands import converted, holds_lazy, is_weak, plain
from tensorwright.array_api._types import result_type
from tensorwright.array_api._values import check_device, data_of, numpy_type, strict_type


@implements(np.asarray, np.asanyarray)
def asarray(
    obj: Any, /, dtype: Any = None, *, device: object = None, copy: bool | None = None
) -> Array:
    """An array of an `Output`, of host data, or of lists of either."""
    check_device(device)
    is_array = isinstance(obj, Array) and not is_weak(obj)
    if is_array and not copy and (dtype is None or obj.dtype == numpy_type(dtype)):
        return cast(Array, obj)
    if copy is False and not (isinstance(obj, Output) and dtype is None):
        raise InputError("This array cannot be made without a copy.")
    if dtype is not None and not holds_lazy(obj) and not isinstance(obj, Array):
        return new_array(data_of(obj, dtype))
    array = array_of(obj)
    return new_array(array._value if dtype is None else converted(array, dtype))


@implements(np.copy, np.array)
def _copy(x: Any, /, dtype: Any = None, *, copy: bool | None = True) -> Array:
    return asarray(x, dtype, copy=copy)


def from_dlpack(x: Any, /, *, device: object = None, copy: bool | None = None) -> Array:
    """An array of another library's data."""
    return asarray(x if isinstance(x, Array) else np.from_dlpack(x), device=device, copy=copy)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: object = None) -> Array:
    """An array whose every element is `fill_value`. Sizes may be open ones."""
    fill = asarray(fill_value, dtype, device=device)
    return new_array(manipulation.broadcast_to(fill.output, plain(shape)))


@implements(np.zeros, np.empty)
def zeros(shape: Any, dtype: Any = None, *, device: object = None) -> Array:
    """An array of zeros."""
    return full(shape, 0, float if dtype is None else dtype, device=device)


@implements(np.ones)
def ones(shape: Any, dtype: Any = None, *, device: object = None) -> Array:
    """An array of ones."""
    return full(shape, 1, float if dtype is None else dtype, device=device)


@implements(np.full_like)
def full_like(
    x: Array, /, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: object = None
) -> Array:
    """`full` with the shape of `x`, and by default its type."""
    sizes, dtype = x.shape if shape is None else shape, x.dtype if dtype is None else dtype
    return full(sizes, fill_value, dtype, device=device)


@implements(np.zeros_like, np.empty_like)
def zeros_like(
    x: Array, /, dtype: Any = None, *, shape: Any = None, device: object = None
) -> Array:
    """Zeros in the shape of `x`."""
    return full_like(x, 0, dtype, shape=shape, device=device)


@implements(np.ones_like)
def ones_like(x: Array, /, dtype: Any = None, *, shape: Any = None, device: object = None) -> Array:
    """Ones in the shape of `x`."""
    return full_like(x, 1, dtype, shape=shape, device=device)


empty, empty_like = zeros, zeros_like


@implements(np.arange)
def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: object = None
) -> Array:
    """The values from `start` up to but not including `stop`."""
    check_device(device)
    bounds = plain([0, start, step] if stop is None else [start, stop, step])
    if not holds_lazy(bounds):
        return new_array(np.arange(*bounds, dtype=dtype and numpy_type(dtype)))
    kind = result_type(*bounds)
    if kind.kind != "f":
        return asarray(creation.arange(*bounds), dtype)
    first, last, stride = (asarray(x, float) for x in bounds)
    count = np.ceil((last - first) / stride).astype(int)
    return asarray(first + arange(count) * stride, dtype)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    /,
    num: Any = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    device: object = None,
) -> Array:
    """`num` evenly spaced values from `start` to `stop`."""
    check_device(device)
    if not holds_lazy([start, stop, num]):
        start, stop = (np.asarray(x) if isinstance(x, Array) else x for x in (start, stop))
        return new_array(
            np.linspace(start, stop, plain(num), endpoint, dtype=dtype and numpy_type(dtype))
        )
    if array_of(start).ndim or array_of(stop).ndim:
        raise InputError("In a graph, linspace runs between two numbers, not between arrays.")
    kind = result_type(start, stop, 1.0)
    first, last = converted(start, kind), converted(stop, kind)
    values = Array(creation.linspace(first, last, plain(num), endpoint=endpoint))
    is_whole = dtype is not None and numpy_type(dtype).kind in "iu"
    return asarray(np.floor(values) if is_whole else values, dtype)


def eye(
    n_rows: Any, n_cols: Any = None, /, k: int = 0, dtype: Any = None, *, device: object = None
) -> Array:
    """A matrix with ones on diagonal `k`."""
    check_device(device)
    return new_array(
        creation.eye(plain(n_rows), plain(n_cols), k=k, dtype=strict_type(dtype or float))
    )


@implements(np.eye)
def _eye(n: Any, M: Any = None, k: int = 0, dtype: Any = None) -> Array:
    return eye(n, M, k, dtype)


@implements(np.tril)
def tril(x: Array, /, k: int = 0) -> Array:
    """Each matrix with zeros above diagonal `k`."""
    return Array(creation.tril(x.output, k=k))


@implements(np.triu)
def triu(x: Array, /, k: int = 0) -> Array:
    """Each matrix with zeros below diagonal `k`."""
    return Array(creation.triu(x.output, k=k))


@implements(np.meshgrid)
def meshgrid(*arrays: Array, indexing: Any = "xy") -> tuple[Array, ...]:
    """Coordinate grids from vectors."""
    vectors = [array_of(x).ravel() for x in arrays]
    if not vectors:
        return ()
    places = creation.meshgrid(*(arange(x.size).output for x in vectors), indexing=indexing)
    return tuple(x[at] for x, at in zip(vectors, places, strict=True))
