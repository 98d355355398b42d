"""Operators that only change which element is where, and those that work on shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from tensorwright._base.errors import RunError
from tensorwright._compiler.llvm.types import FLOAT32, INT64
from tensorwright._compiler.loops.expressions import Dims
from tensorwright._compiler.loops.lazy import Lazy, common_shape, join
from tensorwright._engines.fused.operators.registry import NodeArguments, checked_axes, operator

MOST_INDICES = 8
"""`Gather` is fused as one slice for each of its constant indices, up to this many."""


def _sizes(sizes: Sequence[int]) -> Dims:
    if any(size < 0 for size in sizes):
        raise RunError(f"expected sizes of 0 or more, got {list(sizes)}")
    return tuple(sizes)


@operator("Identity", "indexing")
def _identity(call: NodeArguments) -> Lazy:
    return call.x


@operator("Transpose", "indexing", attributes=["perm"])
def _transpose(call: NodeArguments) -> Lazy:
    rank = len(call.x.shape)
    order = checked_axes(call.attributes.get("perm", range(rank)[::-1]), rank)
    if len(order) != rank:
        raise RunError(f"expected an order for {rank} axes, got {order}")
    return call.x.transposed(order)


@operator("Reshape", "indexing", since=5, attributes=["allowzero"], parameters=[1])
def _reshape(call: NodeArguments) -> Lazy:
    x, asked = call.x, call.integers(1)
    shape = list(asked)
    if not call.attributes.get("allowzero"):
        shape[: len(x.shape)] = [new or old for new, old in zip(asked, x.shape, strict=False)]
    others: int = math.prod(size for size in shape if size != -1)
    if shape.count(-1) == 1 and others:
        shape[shape.index(-1)] = x.size // others
    if math.prod(shape) != x.size or any(size < 0 for size in shape):
        raise RunError(f"the shape {list(x.shape)} cannot become {asked}")
    return x.reshaped(tuple(shape))


@operator("Flatten", "indexing", attributes=["axis"])
def _flatten(call: NodeArguments) -> Lazy:
    shape = call.x.shape
    axis = len(shape) if call.attributes.get("axis", 1) == len(shape) else call.axis(1)
    return call.x.reshaped((math.prod(shape[:axis]), math.prod(shape[axis:])))


@operator("Squeeze", "indexing", attributes=["axes"], parameters=[1])
def _squeeze(call: NodeArguments) -> Lazy:
    shape = call.x.shape
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    axes = checked_axes(call.integers(1, "axes"), len(shape)) or ones
    if not set(axes) <= set(ones):
        raise RunError(f"expected the axes {axes} to have size 1, got the shape {list(shape)}")
    return call.x.reshaped(tuple(size for axis, size in enumerate(shape) if axis not in axes))


@operator("Unsqueeze", "indexing", attributes=["axes"], parameters=[1])
def _unsqueeze(call: NodeArguments) -> Lazy:
    shape, axes = list(call.x.shape), call.integers(1, "axes")
    for axis in sorted(checked_axes(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return call.x.reshaped(tuple(shape))


@operator("Expand", "indexing", parameters=[1])
def _expand(call: NodeArguments) -> Lazy:
    return call.x.broadcast(common_shape(call.x.shape, _sizes(call.integers(1))))


@operator("Slice", "indexing", attributes=["starts", "ends", "axes"], parameters=[1, 2, 3, 4])
def _slice(call: NodeArguments) -> Lazy:
    x, starts, ends = call.x, call.integers(1, "starts"), call.integers(2, "ends")
    axes = checked_axes(call.integers(3, "axes") or range(len(starts)), len(x.shape))
    steps = call.integers(4) or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise RunError(
            "expected one start, end and non-zero step for each axis, "
            f"got {starts}, {ends} and {steps} for {axes}"
        )
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike Python, ONNX moves a start before the first element onto it, even going backwards.
        size = x.shape[axis]
        x = x.sliced(axis, range(size)[max(start, -size) : end : step])
    return x


@operator("Split", "indexing", since=2, attributes=["axis", "split", "num_outputs"], parameters=[1])
def _split(call: NodeArguments) -> list[Lazy]:
    axis, count = call.axis(0), call.output_count
    length = call.x.shape[axis]
    share = -(-length // count)
    last = length - share * (count - 1) if "num_outputs" in call.attributes else share
    sizes = call.integers(1, "split") or [*[share] * (count - 1), last]
    if len(sizes) != count or sum(sizes) != length or min(sizes) < 0:
        raise RunError(f"an axis of length {length} cannot be split in {count} as {sizes}")
    return [call.x.sliced(axis, range(*edge)) for edge in pairwise(accumulate(sizes, initial=0))]


@operator("Concat", "indexing", since=4, attributes=["axis"])
def _concat(call: NodeArguments) -> Lazy:
    axis, parts = call.axis(0), call.operands
    if len({(p.dtype, len(p.shape), p.shape[:axis], p.shape[axis + 1 :]) for p in parts}) > 1:
        listed = " and ".join(f"{part.dtype} {list(part.shape)}" for part in parts)
        raise RunError(f"expected tensors that differ only along axis {axis}, got {listed}")
    return join(parts, axis)


@operator("Gather", "indexing", attributes=["axis"], parameters=[1])
def _gather(call: NodeArguments) -> Lazy:
    (x, picks), axis, indices = call.operands, call.axis(0), call.integers(1)
    size = x.shape[axis]
    if not all(-size <= index < size for index in indices):
        raise RunError(f"expected indices from {-size} to {size - 1}, got {indices}")
    parts = [x.sliced(axis, range(index % size, index % size + 1)) for index in indices]
    picked = join(parts or [x.sliced(axis, range(0))], axis)
    return picked.reshaped((*x.shape[:axis], *picks.shape, *x.shape[axis + 1 :]))


@operator("Shape", "shape", attributes=["start", "end"])
def _shape(call: NodeArguments) -> Lazy:
    sizes = call.x.shape[call.attributes.get("start") : call.attributes.get("end")]
    return Lazy.known(np.array(sizes, INT64))


@operator("Size", "shape")
def _size(call: NodeArguments) -> Lazy:
    return Lazy.known(np.array(call.x.size, INT64))


@operator("ConstantOfShape", "indexing", attributes=["value"], parameters=[0])
def _constant_of_shape(call: NodeArguments) -> Lazy:
    value = call.attributes["value"].numpy() if call.attributes else np.zeros(1, FLOAT32)
    return Lazy.full(_sizes(call.integers(0)), value.flat[0], value.dtype)
