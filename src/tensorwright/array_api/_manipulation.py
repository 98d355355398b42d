"""Functions that rearrange elements. Those that give a view in NumPy do so here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorwright._base.errors import InputError, ShapeError
from tensorwright._graph.output import apply
from tensorwright._ops import creation, manipulation, selection
from tensorwright._ops.arguments import sizes_of
from tensorwright._primitives.movement import Expand
from tensorwright._primitives.spec import one_of
from tensorwright.array_api._array import Array, OutOfRange, array_of
from tensorwright.array_api._assignment import View
from tensorwright.array_api._dispatch import IMPLEMENTATIONS, implements
from tensorwright.array_api._operands import converted, holds_lazy, plain
from tensorwright.array_api._types import promoted


@implements(np.reshape)
def reshape(x: Array, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    """The same elements in another shape, in which one -1 stands for the rest."""
    sizes, x = plain(shape), array_of(x)
    if order == "F":
        return reshape(x.T, sizes[::-1] if isinstance(sizes, list) else sizes, copy=copy).T
    if order != "C":
        raise InputError(
            f"An array has no layout in memory, so order is 'C' or 'F'; got {order!r}."
        )
    result = x._view(View(lambda v: manipulation.reshape(v, sizes), is_certain=copy is False))
    return result.copy() if copy else result


@implements(np.transpose)
def permute_dims(x: Array, /, axes: Sequence[int] | None = None) -> Array:
    """`x` with its axes in the given order, or reversed."""
    order = range(x.ndim)[::-1] if axes is None else tuple(axes)
    return x._view(View(lambda v: manipulation.permute_dims(v, order)))


@implements(np.moveaxis)
def moveaxis(x: Array, source: Any, destination: Any, /) -> Array:
    """`x` with some axes moved."""
    return x._view(View(lambda v: manipulation.moveaxis(v, source, destination)))


@implements(np.swapaxes)
def _swapaxes(x: Array, axis1: int, axis2: int) -> Array:
    is_one = axis1 % max(x.ndim, 1) == axis2 % max(x.ndim, 1)
    return moveaxis(x, axis1, axis2) if is_one else moveaxis(x, (axis1, axis2), (axis2, axis1))


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Array, /) -> Array:
    """`x` with its last two axes swapped."""
    return moveaxis(x, -1, -2)


@implements(np.expand_dims)
def expand_dims(x: Array, /, axis: Any = 0) -> Array:
    """`x` with a new axis at each given position."""
    try:
        return x._view(View(lambda v: manipulation.expand_dims(v, axis)))
    except ShapeError as error:
        raise OutOfRange(str(error)) from None


@implements(np.squeeze)
def squeeze(x: Array, /, axis: Any = None) -> Array:
    """`x` without the given axes, or without all those of size 1."""
    if axis is None:
        if holds_lazy(x.shape):
            raise ShapeError(
                f"An open size of {x!r} may be 1 in some calls. Say which axis to squeeze."
            )
        axis = [at for at, size in enumerate(x.shape) if size == 1]
    return x._view(View(lambda v: manipulation.squeeze(v, axis)))


@implements(np.flip)
def flip(x: Array, /, axis: Any = None) -> Array:
    """`x` reversed along the given axes, or along all."""
    return x._view(View(lambda v: manipulation.flip(v, axis=axis)))


@implements(np.broadcast_to)
def broadcast_to(x: Array, /, shape: Any) -> Array:
    """`x` repeated to make `shape`."""
    sizes = plain(shape)
    return array_of(x)._view(
        View(lambda v: manipulation.broadcast_to(v, sizes), None, "a broadcast")
    )


def broadcast_shapes(*shapes: tuple[Any, ...]) -> tuple[Any, ...]:
    """The shape that these broadcast to."""
    if not holds_lazy(shapes):
        return np.broadcast_shapes(*shapes)
    total = creation.zeros([])
    for sizes in shapes:
        total = apply(Expand(), total, sizes_of(plain(sizes)))
    return Array(total).shape


@implements(np.broadcast_arrays)
def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """The operands, broadcast to one shape."""
    given = [array_of(x) for x in arrays]
    sizes = broadcast_shapes(*(x.shape for x in given))
    return tuple(broadcast_to(x, sizes) for x in given)


@implements(np.concatenate)
def concat(arrays: Sequence[Any], /, axis: int | None = 0, *, dtype: Any = None) -> Array:
    """The operands joined along an axis."""
    return Array(manipulation.concat(_joinable(arrays, dtype), axis=axis))


@implements(np.stack)
def stack(arrays: Sequence[Any], /, axis: int = 0, *, dtype: Any = None) -> Array:
    """Operands of one shape, joined along a new axis."""
    return Array(manipulation.stack(_joinable(arrays, dtype), axis=axis))


def _joinable(arrays: Sequence[Any], dtype: Any) -> list[Any]:
    parts = [Array(array_of(x)._value) for x in arrays]  # Here no number is weak.
    return promoted(*parts) if dtype is None else [converted(x, dtype) for x in parts]


@implements(np.unstack)
def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices of `x` along an axis."""
    return tuple(moveaxis(x, axis, 0))


@implements(np.roll)
def roll(x: Array, /, shift: Any, axis: Any = None) -> Array:
    """`x` with its elements moved forward, and those that leave back at the start."""
    return Array(manipulation.roll(array_of(x).output, plain(shift), axis=axis))


@implements(np.tile)
def tile(x: Array, repetitions: Any, /) -> Array:
    """`x` repeated whole."""
    return Array(manipulation.tile(array_of(x).output, plain(repetitions)))


@implements(np.repeat)
def repeat(x: Array, repeats: Any, /, axis: int | None = None) -> Array:
    """Each element of `x` repeated."""
    return Array(manipulation.repeat(array_of(x).output, plain(repeats), axis=axis))


@implements(np.take)
def take(x: Array, indices: Any, /, axis: int | None = None, *, mode: str = "raise") -> Array:
    """The elements at `indices` along an axis, or of the flattened `x`."""
    one_of(mode, "take's mode", "raise", "clip", "wrap")
    x, at = array_of(x), array_of(indices)
    at = at.astype(int) if at.dtype.kind == "b" else at
    if mode != "raise":
        size = x.size if axis is None else x.shape[axis]
        at = at.astype(int).clip(0, size - 1) if mode == "clip" else at.astype(int) % size
    return Array(selection.take(x.output, at.output, axis=axis))


@implements(np.take_along_axis)
def take_along_axis(x: Array, indices: Any, /, axis: int | None = -1) -> Array:
    """For each position of the other axes, the elements at its own indices."""
    source = (array_of(x).ravel() if axis is None else array_of(x)).output
    return Array(selection.take_along_axis(source, array_of(indices).output, axis=axis or 0))


def at_least(rank: int, x: Any) -> Array:
    """`x` with new leading axes, up to `rank`."""
    array = array_of(x)
    return array[(*[None] * (rank - array.ndim), ...)] if array.ndim < rank else array


IMPLEMENTATIONS[np.shape] = lambda x: x.shape
IMPLEMENTATIONS[np.ndim] = lambda x: x.ndim
IMPLEMENTATIONS[np.iscomplexobj] = lambda x: x.dtype.kind == "c"


@implements(np.size)
def _size(x: Array, axis: int | None = None) -> Any:
    return x.size if axis is None else x.shape[axis]
