"""Gradients of softmax, normalisation, convolution, pooling and resizing."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorwright._autodiff.cotangents import summed_to
from tensorwright._base.errors import ShapeError
from tensorwright._graph.output import apply
from tensorwright._ops import statistics
from tensorwright._ops.arguments import as_output, dims_of, length, sizes_of
from tensorwright._ops.creation import arange, eye, ones, shape, zeros
from tensorwright._ops.manipulation import flip, moveaxis, pad, reshape
from tensorwright._ops.selection import scatter
from tensorwright._ops.unary import clip, exp, sqrt
from tensorwright._primitives.layers import Conv, LayerNorm, Pool, Resize, Softmax
from tensorwright._primitives.spec import axis_of


def _softmax(primitive: Softmax, at: int, g: Any, y: Any, x: Any) -> Any:
    if primitive.log:
        return g - exp(y) * statistics.sum(g, axis=primitive.axis, keepdims=True)
    weighted = g * y
    return weighted - y * statistics.sum(weighted, axis=primitive.axis, keepdims=True)


def _layer_norm(primitive: LayerNorm, at: int, g: Any, y: Any, x: Any, *parameters: Any) -> Any:
    if at == 2:
        return summed_to(g, parameters[1], x)
    axes = range(axis_of(primitive.axis, dims_of(x)), len(dims_of(x)))

    def mean(terms: Any) -> Any:
        return statistics.mean(terms, axis=axes, keepdims=True)

    g, wide, scale = map(statistics.widened, (g, x, parameters[0]))
    centred = wide - mean(wide)
    inverse = 1 / sqrt(mean(centred * centred) + primitive.epsilon)
    normal = centred * inverse
    if at == 1:
        return summed_to(g * normal, scale, x).cast(x.dtype)
    scaled = g * scale
    return ((scaled - mean(scaled) - normal * mean(scaled * normal)) * inverse).cast(x.dtype)


def _conv(primitive: Conv, at: int, g: Any, y: Any, x: Any, weights: Any, *bias: Any) -> Any:
    if at == 2:
        return statistics.sum(g, axis=[0, *range(2, len(dims_of(x)))])
    if at == 0:
        return _transposed_conv(primitive, g, weights, list(shape(x))[2:])
    # The same convolution with the batch as its channels, and the cotangent as its window.
    layout = Conv(primitive.dilations, primitive.pads, primitive.strides, primitive.groups)
    batch, _, *space = shape(x)
    _, each, *window = shape(weights)
    grouped = moveaxis(reshape(x, [batch, primitive.groups, each, *space]), (2, 0), (0, 2))
    share = apply(
        layout, reshape(grouped, [each, primitive.groups * batch, *space]), moveaxis(g, 0, 1)
    )
    return _cropped(moveaxis(share, 0, 1), [0] * len(window), window)


def _transposed_conv(layout: Conv, g: Any, weights: Any, space: Sequence[Any]) -> Any:
    """Spread `g` out by the strides, and slide the mirrored weights over it."""
    count, groups = len(space), layout.groups
    window: Any = dims_of(weights)[2:]
    if not all(isinstance(size, int) for size in window):
        raise ShapeError("The size of its window must be known. State it with set_shape().")
    filters, each = length(weights, 0), length(weights, 1)
    swapped = moveaxis(reshape(weights, [groups, filters // groups, each, *window]), 1, 2)
    swapped = reshape(swapped, [groups * each, filters // groups, *window])
    reach = [(size - 1) * step for size, step in zip(window, layout.dilations, strict=True)]
    margins = [far - width for far, width in zip(reach * 2, layout.pads, strict=True)]
    share = apply(
        Conv((1,) * count, tuple(max(margin, 0) for margin in margins), layout.dilations, groups),
        _spread(g, layout.strides),
        flip(swapped, axis=range(2, 2 + count)),
    )
    if max(layout.strides) == 1 and min(margins) >= 0:
        return share
    return _cropped(share, [max(-margin, 0) for margin in margins[:count]], space)


def _spread(g: Any, strides: Sequence[int]) -> Any:
    """`g` with zeros after each position, to the length of a stride."""
    for axis, stride in enumerate(strides, 2):
        if stride > 1:
            sizes = list(shape(g))
            lone = reshape(g, [math.prod(sizes[: axis + 1]), 1, math.prod(sizes[axis + 1 :])])
            sizes[axis] *= stride
            g = reshape(pad(lone, [(0, 0), (0, stride - 1), (0, 0)]), sizes)
    return g


def _cropped(x: Any, starts: Sequence[int], sizes: Sequence[Any]) -> Any:
    return x[(..., *(slice(at, at + size) for at, size in zip(starts, sizes, strict=True)))]


def _pool(primitive: Pool, at: int, g: Any, y: Any, x: Any) -> Any:
    batch, channels, *space = shape(x)
    planes, positions = batch * channels, list(shape(y))[2:]
    if primitive.average:
        layout = Conv(primitive.strides, primitive.pads, (1,) * len(space), 1)
        window = as_output(np.ones((1, 1, *primitive.window), g.dtype.numpy))
        counts = apply(layout, ones([1, 1, *space], dtype=g.dtype), window)
        share = _transposed_conv(
            layout, reshape(g / counts, [planes, 1, *positions]), window, space
        )
        return reshape(share, shape(x))
    places, size = _window_places(primitive, space, positions), math.prod(space)
    best = statistics.argmax(reshape(x, [planes, size])[:, places], axis=-1)
    winners = places[arange(length(places, 0)), best] + arange(planes)[:, None] * size
    empty = zeros([planes * size], dtype=g.dtype)
    return reshape(scatter(empty, winners, reshape(g, shape(winners)), combine="add"), shape(x))


def _window_places(pool: Pool, space: Sequence[Any], positions: Sequence[Any]) -> Any:
    """[windows, elements] positions in a flat plane. The nearest element stands in for padding."""
    count, places = len(space), as_output(0)
    for axis, size in enumerate(space):
        starts = arange(positions[axis]) * pool.strides[axis] - pool.pads[axis]
        own = clip(starts[:, None] + arange(pool.window[axis]), 0, size - 1)
        key = tuple(slice(None) if at % count == axis else None for at in range(2 * count))
        places = places * size + own[key]
    return reshape(places, [math.prod(positions), math.prod(pool.window)])


def _resize(primitive: Resize, at: int, g: Any, y: Any, x: Any, size: Any) -> Any:
    def weights(axis: int) -> Any:
        """Resizing is linear, so resizing the identity gives its matrix."""
        old = length(x, axis)
        return apply(primitive, eye(old, dtype=g.dtype), sizes_of([size[axis], old]))

    return weights(-2).mT @ g @ weights(-1)


RULES: dict[object, Callable[..., Any]] = {
    Softmax: _softmax,
    LayerNorm: _layer_norm,
    Conv: _conv,
    Pool: _pool,
    Resize: _resize,
}
