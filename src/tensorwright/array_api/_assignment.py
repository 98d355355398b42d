"""Assignment by index, and through views, on outputs that never change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorwright._graph import Output
from tensorwright._ops.arguments import as_output, dims_of, length
from tensorwright._ops.creation import arange, shape
from tensorwright._ops.manipulation import broadcast_to, flat, moveaxis, numbered, reshape
from tensorwright._ops.selection import scatter, where
from tensorwright.dtypes import Boolean

Move = Callable[[Output[Any]], Output[Any]]


class View(NamedTuple):
    """One step from an array to a view of it."""

    move: Move
    key: tuple[Any, ...] | None = None
    """The index, if that is what the step is."""
    refusal: str = ""
    """Why nothing can be assigned through it."""
    is_certain: bool = True
    """Whether NumPy gives a view whatever the layout in memory. `reshape` may copy."""


def written_through(base: Output[Any], views: Sequence[View], value: Output[Any]) -> Output[Any]:
    """`base`, once the view that these steps lead to has become `value`."""
    if not views:
        return value
    step, *rest = views
    inner = written_through(step.move(base), rest, value) if rest else value
    return _placed(base, step.move, inner) if step.key is None else assigned(base, step.key, inner)


def assigned(x: Output[Any], key: tuple[Any, ...], value: Output[Any]) -> Output[Any]:
    """`x` after `x[key] = value`."""
    target, rank = x[key], len(dims_of(x))
    while len(dims_of(value)) > len(dims_of(target)) and dims_of(value)[0] == 1:
        value = value[0]
    used = [
        (at, item)
        for at, item in enumerate(key)
        if item is not ... and not (isinstance(item, slice) and _is_whole(item))
    ]
    if not used:
        return fitted(value, x)
    if len(used) == 1 and used[0][1] is not None:
        [(at, item)] = used
        index = item if isinstance(item, slice) else as_output(item)
        is_after_ellipsis = any(other is ... for other in key[:at])
        axis = rank - len(key) + at if is_after_ellipsis else at
        if isinstance(index, slice):
            return _along(x, axis, arange(length(x, axis))[index], value, target)
        if index.dtype is not Boolean and (index.rank or 0) <= 1:
            return _along(x, axis, index, value, target)
        if index.dtype is Boolean and at == 0 and value.rank == 0:
            mask = index[(..., *[None] * (rank - len(dims_of(index))))]
            if dims_of(index) == dims_of(x)[: index.rank] and None not in dims_of(index):
                return where(mask, value, x)
    return _placed(x, lambda places: places[key], value)


def _is_whole(item: slice) -> bool:
    return item.start is None and item.stop is None and item.step is None


def fitted(value: Output[Any], like: Output[Any]) -> Output[Any]:
    """`value` broadcast to the shape of `like`."""
    if dims_of(value) == dims_of(like) and None not in dims_of(like):
        return value
    return broadcast_to(value, shape(like))


def _along(
    x: Output[Any], axis: int, index: Output[Any], value: Output[Any], target: Output[Any]
) -> Output[Any]:
    if not axis:
        return scatter(x, index, value)
    if index.rank and value.rank:
        value = moveaxis(fitted(value, target), axis, 0)
    return moveaxis(scatter(moveaxis(x, axis, 0), index, value), 0, axis)


def _placed(x: Output[Any], move: Move, value: Output[Any]) -> Output[Any]:
    """Moving each element's own position shows where every element of the view came from."""
    return reshape(scatter(flat(x), move(numbered(x)), value), list(shape(x)))
