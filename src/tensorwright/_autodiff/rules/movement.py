"""Gradients of the ops that arrange elements: each puts the cotangent's back."""

from collections.abc import Callable
from typing import Any

from tensorwright._autodiff.cotangents import summed_to
from tensorwright._graph.output import apply, as_operand
from tensorwright._ops import statistics
from tensorwright._ops.arguments import dims_of, length
from tensorwright._ops.creation import shape, zeros_like
from tensorwright._ops.manipulation import along, permute_dims, reshape
from tensorwright._primitives.movement import Concat, Expand, Pad, Reshape, Squeeze, Transpose
from tensorwright._primitives.spec import axes_of


def _reshape(primitive: object, at: int, g: Any, y: Any, x: Any, *sizes: Any) -> Any:
    return reshape(g, shape(x))


def _transpose(primitive: Transpose, at: int, g: Any, y: Any, x: Any) -> Any:
    order = axes_of(primitive.axes, dims_of(x))
    return permute_dims(g, [order.index(axis) for axis in range(len(order))])


def _concat(primitive: Concat, at: int, g: Any, y: Any, *parts: Any) -> Any:
    axis = primitive.axis
    start = sum(length(part, axis) for part in parts[:at])
    return along(g, axis, slice(start, start + length(parts[at], axis)))


def _pad(primitive: Pad, at: int, g: Any, y: Any, x: Any, widths: Any, fill: Any) -> Any:
    if at:
        return statistics.sum(
            g * apply(primitive, zeros_like(x), widths, as_operand(g, 1, g.dtype))
        )
    return g[tuple(slice(widths[axis], widths[axis] + size) for axis, size in enumerate(shape(x)))]


RULES: dict[object, Callable[..., Any]] = {
    Reshape: _reshape,
    Squeeze: _reshape,
    Transpose: _transpose,
    Expand: lambda primitive, at, g, y, x, sizes: summed_to(g, x, y),
    Concat: _concat,
    Pad: _pad,
}
