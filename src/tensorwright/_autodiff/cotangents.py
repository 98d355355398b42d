"""Cotangents: adding them up, and giving them their operand's shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from tensorwright._graph import Output, OutputIndexedSlices
from tensorwright._ops import statistics
from tensorwright._ops.arguments import dims_of, length
from tensorwright._ops.binary import maximum
from tensorwright._ops.creation import shape
from tensorwright._ops.manipulation import concat, reshape
from tensorwright._ops.selection import scatter
from tensorwright._primitives.spec import Dims

Cotangent: TypeAlias = Output[Any] | OutputIndexedSlices[Any]


def added(one: Cotangent | None, other: Cotangent) -> Cotangent:
    """The sum, which is still slices if both are."""
    if one is None:
        return other
    if isinstance(one, Output):
        if isinstance(other, Output):
            return one + other
        return scatter(one, other.indices, other.values, combine="add")
    if isinstance(other, Output):
        return added(other, one)
    indices: list[Any] = [one.indices, other.indices]
    return OutputIndexedSlices(concat(indices), concat([one.values, other.values]), one.dense_shape)


def unbroadcast(g: Output[Any], dims: Dims, others: Sequence[Dims], x: Output[Any]) -> Output[Any]:
    """Sum `g` over the axes along which `dims`, the first sizes of `x`, stretched to `others`."""
    extra = max(map(len, [dims, *others])) - len(dims)
    stretched, unsure = [], []
    for axis, dim in enumerate(dims):
        at = axis - len(dims)
        met = {other[at] for other in others if len(other) >= -at} - {1}
        if dim == 1 and met:
            stretched.append(axis)
        elif not isinstance(dim, int) and (None in met or met - {dim}):
            unsure.append(axis)
    if extra:
        g = statistics.sum(g, axis=range(extra))
    if stretched:
        g = statistics.sum(g, axis=stretched, keepdims=True)
    for axis in unsure:
        # Only the run knows whether this size is 1, so the axis is split into repeats and itself.
        sizes, own = list(shape(g)), length(x, axis)
        sizes[axis : axis + 1] = sizes[axis] // maximum(own, 1), own
        g = statistics.sum(reshape(g, sizes), axis=axis)
    return g


def summed_to(g: Output[Any], x: Output[Any], *others: Output[Any]) -> Output[Any]:
    """The cotangent of `x`, from that of its broadcast against `others`."""
    if x.rank == 0:
        return g if g.rank == 0 else statistics.sum(g)
    rest = [other for other in others if other is not x and other.rank != 0]
    return unbroadcast(g, dims_of(x), [*map(dims_of, rest)], x) if rest else g
