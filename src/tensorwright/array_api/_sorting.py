"""Sorting, searching and sets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensorwright._graph import Output
from tensorwright._ops import selection, sorting
from tensorwright.array_api._array import Array, array_of
from tensorwright.array_api._dispatch import IMPLEMENTATIONS, implements
from tensorwright.array_api._manipulation import stack, take_along_axis
from tensorwright.array_api._operands import converted
from tensorwright.array_api._types import ordered, promoted


class UniqueAll(NamedTuple):
    """The result of `unique_all`."""

    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    """The result of `unique_counts`."""

    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    """The result of `unique_inverse`."""

    values: Array
    inverse_indices: Array


def _keys(x: Output[Any]) -> Output[Any]:
    """Real values in the order of `x`, and equal where it is. Complex ones go by each part."""
    if not x.dtype.is_complex:
        return ordered(x)
    z = Array(x)
    re, im = (unique_inverse(part).inverse_indices for part in (z.real, z.imag))
    return converted(re * z.size + im, int)


@implements(np.argsort)
def argsort(
    x: Array,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    """The positions that would sort `x` along an axis. It is always stable."""
    keys = _keys((x.ravel() if axis is None else x).output)
    return Array(sorting.argsort(keys, axis=axis or 0, descending=descending))


@implements(np.sort)
def sort(
    x: Array,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    """`x` sorted along an axis, with NaN as the largest."""
    order = argsort(x, axis, descending=descending)
    return take_along_axis(x.ravel() if axis is None else x, order, axis or 0)


@implements(np.searchsorted)
def searchsorted(x1: Array, x2: Any, /, side: Any = "left", sorter: Any = None) -> Array:
    """Where each element of `x2` would go in the sorted vector `x1`."""
    table, wanted = map(ordered, promoted(x1, Array(array_of(x2)._value)))
    order = None if sorter is None else array_of(sorter).output
    return Array(sorting.searchsorted(table, wanted, side=side, sorter=order))


@implements(np.isin)
def isin(x1: Any, x2: Any, /, assume_unique: bool = False, invert: bool = False) -> Array:
    """Which elements of `x1` equal some element of `x2`."""
    wanted, members = promoted(array_of(x1), array_of(x2))
    if wanted.dtype.is_complex:
        found = (Array(wanted)[..., None] == Array(members).ravel()).any(-1)
        return ~found if invert else found
    return Array(sorting.isin(ordered(wanted), ordered(members), invert=invert))


@implements(np.nonzero)
def nonzero(x: Array, /) -> tuple[Array, ...]:
    """The positions of the elements that are not zero: one vector for each axis."""
    return tuple(map(Array, selection.nonzero(x.output)))


@implements(np.unique_all)
def unique_all(x: Array, /) -> UniqueAll:
    """The distinct elements, where each first occurs, the way back to `x`, and their counts."""
    _, first, inverse, counts = map(Array, sorting.unique_all(_keys(x.output)))
    return UniqueAll(x.ravel()[first], first, inverse, counts)


@implements(np.unique_values)
def unique_values(x: Array, /) -> Array:
    """The distinct elements in order."""
    return unique_all(x).values


@implements(np.unique_counts)
def unique_counts(x: Array, /) -> UniqueCounts:
    """The distinct elements in order, and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


@implements(np.unique_inverse)
def unique_inverse(x: Array, /) -> UniqueInverse:
    """The distinct elements in order, and the position among them of each element of `x`."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


@implements(np.unique)
def _unique(
    x: Array, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    found = unique_all(x)
    if x.dtype.kind in "fc":  # Unlike the standard, NumPy counts all NaNs as one value.
        ranks: Any = np.where(np.isnan(x), x.size, found.inverse_indices)
        found = unique_all(ranks)
        found = found._replace(values=x.ravel()[found.indices])
    wanted = True, return_index, return_inverse, return_counts
    parts = tuple(part for part, is_wanted in zip(found, wanted, strict=True) if is_wanted)
    return parts if parts[1:] else parts[0]


IMPLEMENTATIONS.update(
    {
        np.flatnonzero: lambda x: nonzero(x.ravel())[0],
        np.argwhere: lambda x: stack(nonzero(x), 1),
        # A sorted array is partitioned at every position.
        np.partition: lambda x, kth, axis=-1, kind=None: sort(x, axis),
        np.argpartition: lambda x, kth, axis=-1, kind=None: argsort(x, axis),
    }
)
