"""Slices, gathers and scatters."""

from tensorwright._convert.importing.node import Node, Unsupported, Value, rule
from tensorwright._convert.importing.operands import (
    cut,
    elements,
    fixed,
    fixed_size,
    integer,
    on_axis,
    rank,
    scalar,
    size,
)
from tensorwright._graph.output import apply
from tensorwright._ops.arguments import dims_of, length
from tensorwright._ops.binary import maximum
from tensorwright._ops.creation import arange
from tensorwright._ops.manipulation import along, flat, moveaxis
from tensorwright._ops.selection import nonzero, where
from tensorwright._primitives.constraints import assume
from tensorwright._primitives.indexing import NonZero, Scatter, TakeAlong
from tensorwright._primitives.size_values import LARGEST_INT32
from tensorwright._primitives.spec import axis_of
from tensorwright.dtypes import Boolean, Int64

_COMBINERS = {"none": "replace", "add": "add", "min": "min", "max": "max"}


@rule("Slice")
def sliced(node: Node, x: Value, *operands: Value) -> Value:
    if node.opset < 10:
        starts, ends, axes, steps = node["starts"], node["ends"], node["axes"], None
    else:
        starts, ends = map(elements, operands[:2])
        given = (*operands[2:], None, None)[:2]
        axes, steps = (None if one is None else fixed(one, "axes and steps") for one in given)
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0 and not (isinstance(start, int) and start >= -1):
            # From before the first element, ONNX gives that element, and Python gives none.
            start = maximum(integer(start), -length(x, axis))
        is_far = isinstance(end, int) and end >= LARGEST_INT32 and x.rank is not None
        if step > 0 and is_far and assume(end, ">=", dims_of(x)[axis]):
            end = None
        x = cut(x, axis, start, end, step)
    return x


@rule("Gather")
def gather(node: Node, x: Value, indices: Value) -> Value:
    return along(x, axis_of(node["axis"], x._spec.dims), indices)


@rule("GatherElements")
def gather_elements(node: Node, x: Value, indices: Value) -> Value:
    axis = axis_of(node["axis"], dims_of(x))
    for other, (dim, wanted) in enumerate(zip(dims_of(x), dims_of(indices), strict=True)):
        if other != axis and (dim != wanted or dim is None):
            x = cut(x, other, None, size(indices, other))
    return apply(TakeAlong(axis), x, indices)


def _columns(indices: Value) -> list[Value]:
    return [indices[..., at] for at in range(fixed_size(indices, -1, "number of indexed axes"))]


def _positions(x: Value, axis: int, total_rank: int) -> Value:
    return on_axis(arange(size(x, axis)), axis, total_rank)


@rule("GatherND")
def gather_nd(node: Node, x: Value, indices: Value) -> Value:
    shared = range(node.get("batch_dims", 0))
    return x[(*(_positions(x, axis, rank(indices) - 1) for axis in shared), *_columns(indices))]


def _scatter(node: Node) -> Scatter:
    if (reduction := node.get("reduction", "none")) not in _COMBINERS:
        raise Unsupported(f"it combines updates by {reduction}")
    return Scatter(_COMBINERS[reduction])


@rule("ScatterND")
def scatter_nd(node: Node, x: Value, indices: Value, updates: Value) -> Value:
    return apply(_scatter(node), x, updates, *_columns(indices))


@rule("ScatterElements", "Scatter")
def scatter_elements(node: Node, x: Value, indices: Value, updates: Value) -> Value:
    key = [_positions(indices, axis, rank(x)) for axis in range(rank(x))]
    key[axis_of(node["axis"], dims_of(x))] = indices
    return apply(_scatter(node), x, updates, *key)


@rule("NonZero")
def non_zero(node: Node, x: Value) -> Value:
    return apply(NonZero(), x.cast(Boolean))


@rule("Compress")
def compress(node: Node, x: Value, condition: Value) -> Value:
    axis = node["axis"]
    return along(flat(x) if axis is None else x, axis or 0, nonzero(condition)[0])


@rule("OneHot")
def one_hot(node: Node, indices: Value, depth: Value, values: Value) -> Value:
    indices, depth = indices.cast(Int64), scalar(depth).cast(Int64)
    if node.opset >= 11:
        indices = where(indices < 0, indices + depth, indices)
    is_on = moveaxis(indices[..., None] == arange(depth), -1, node["axis"])
    return where(is_on, values[1], values[0])
