"""Joining, splitting and padding."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensorwright._base.errors import InputError
from tensorwright._graph import Output
from tensorwright._ops import creation, manipulation
from tensorwright.array_api._array import Array, array_of
from tensorwright.array_api._creation import asarray
from tensorwright.array_api._dispatch import IMPLEMENTATIONS, implements
from tensorwright.array_api._manipulation import (
    at_least,
    broadcast_to,
    concat,
    flip,
    moveaxis,
    reshape,
    take,
)
from tensorwright.array_api._numpy.checks import refusing
from tensorwright.array_api._operands import converted, plain
from tensorwright.dtypes import Boolean


def _as_column(x: Any) -> Array:
    array = at_least(1, x)
    return array[:, None] if array.ndim == 1 else array


def _with_depth(x: Any) -> Array:
    array = at_least(2, x)
    return array[..., None] if array.ndim == 2 else array


@implements(np.hstack)
def _hstack(parts: Sequence[Any], *, dtype: Any = None) -> Array:
    arrays = [at_least(1, x) for x in parts]
    return concat(arrays, min(arrays[0].ndim - 1, 1), dtype=dtype)


@implements(np.append)
def _append(x: Any, values: Any, axis: int | None = None) -> Array:
    return concat([x, values], axis)


@implements(np.array_split)
def _array_split(x: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    cuts, axis = plain(indices_or_sections), normalize_axis_index(axis, x.ndim)
    if isinstance(cuts, int):
        if cuts < 1:
            raise InputError(f"Expected one section or more; got {cuts}.")
        each, rest = divmod(x.shape[axis], cuts)
        cuts = [each * at + np.minimum(rest, at) for at in range(1, cuts)]
    before = [slice(None)] * axis
    ends = [None, *(Array(cuts) if isinstance(cuts, Output) else cuts), None]
    return [x[(*before, slice(*pair))] for pair in itertools.pairwise(ends)]


@implements(np.split)
def _split(x: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    cuts = plain(indices_or_sections)
    if isinstance(cuts, int) and cuts > 0:
        each, rest = divmod(x.shape[axis], cuts)
        step = refusing(each, rest != 0, "the axis does not split equally")
        cuts = [step * at for at in range(1, cuts)]
    return _array_split(x, cuts, axis)


@implements(np.pad)
def _pad(x: Array, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Array:
    pairs = [plain(list(pair)) for pair in broadcast_to(pad_width, (x.ndim, 2))]
    values = Array(converted(constant_values, x.dtype))
    if not values.ndim:
        return Array(manipulation.pad(x.output, pairs, mode=mode, value=values.output))
    padded, values = x.output, broadcast_to(values, (x.ndim, 2))
    for axis, side in itertools.product(range(x.ndim), (0, 1)):
        widths: list[Any] = [[0, 0] for _ in pairs]
        widths[axis][side] = pairs[axis][side]
        padded = manipulation.pad(padded, widths, mode=mode, value=values[axis, side].output)
    return Array(padded)


@implements(np.insert)
def _insert(x: Any, obj: Any, values: Any, axis: int | None = None) -> Array:
    x, at = array_of(x), array_of(obj)
    if at.ndim or at.dtype.kind not in "iu":
        raise InputError("In a graph, insert takes one position. Join parts with np.concatenate.")
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    at = refusing(at, abs(at) > x.shape[axis], "the position is outside the axis")
    new = moveaxis(at_least(x.ndim, asarray(values, x.dtype)), 0, axis)
    new = broadcast_to(new, [*x.shape[:axis], new.shape[axis], *x.shape[axis + 1 :]])
    before, after = _array_split(x, [at], axis)
    return concat([before, new, after], axis)


@implements(np.delete)
def _delete(x: Array, obj: Any, axis: int | None = None) -> Array:
    source = x.ravel() if axis is None else x
    is_kept = Array(creation.ones([plain(source.shape[axis or 0])], dtype=Boolean))
    is_kept[obj] = False
    return take(source, is_kept.nonzero()[0], axis or 0)


def _for_each(function: Callable[[Any], Array]) -> Callable[..., Any]:
    return lambda *arrays: tuple(map(function, arrays)) if arrays[1:] else function(*arrays)


IMPLEMENTATIONS.update(
    {
        np.ravel: lambda x, order="C": reshape(x, -1, order),
        np.atleast_1d: _for_each(functools.partial(at_least, 1)),
        np.atleast_2d: _for_each(functools.partial(at_least, 2)),
        np.atleast_3d: _for_each(_with_depth),
        np.vsplit: _split,
        np.vstack: lambda parts, *, dtype=None: concat(
            [at_least(2, x) for x in parts], dtype=dtype
        ),
        np.dstack: lambda parts: concat([*map(_with_depth, parts)], 2),
        np.column_stack: lambda parts: concat([*map(_as_column, parts)], 1),
        np.hsplit: lambda x, cuts: _split(x, cuts, min(x.ndim - 1, 1)),
        np.fliplr: lambda x: flip(x, 1),
        np.flipud: lambda x: flip(x, 0),
    }
)
