"""The normalisations."""

from collections.abc import Sequence

from tensorwright._convert.importing.node import Node, Value, rule
from tensorwright._convert.importing.operands import (
    cut,
    on_axis,
    onnx_dtype,
    rank,
    reduce,
    size,
    sizes,
    widened,
)
from tensorwright._graph.output import apply
from tensorwright._ops.arguments import dims_of
from tensorwright._ops.creation import shape
from tensorwright._ops.manipulation import pad, reshape
from tensorwright._ops.selection import where
from tensorwright._ops.unary import sqrt
from tensorwright._primitives.layers import LayerNorm
from tensorwright._primitives.spec import axis_of
from tensorwright.dtypes import Float64


def _standardized(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """`x` with zero mean and unit variance, then its mean and its deviation."""
    mean = reduce("Mean", x, axes)
    centred = x - mean
    deviation = sqrt(reduce("Mean", centred * centred, axes) + epsilon)
    return centred / deviation, mean, deviation


def _axes_from(axis: int, x: Value) -> list[int]:
    return list(range(axis, 0) if axis < 0 else range(axis_of(axis, dims_of(x)), rank(x)))


def _by_channel(x: Value, normal: Value, scale: Value, bias: Value) -> Value:
    scale, bias = (on_axis(one.cast(normal.dtype), 1, rank(normal)) for one in (scale, bias))
    return (normal * scale + bias).cast(x.dtype)


def layer_norm(x: Value, scale: Value, bias: Value, epsilon: float, axis: int = -1) -> Value:
    parameters = [scale] if bias is None else [scale, bias]
    if x.dtype is not Float64:
        return apply(LayerNorm(axis, epsilon), x, *parameters)
    result = _standardized(x, _axes_from(axis, x), epsilon)[0] * scale
    return result if bias is None else result + bias


def rms_norm(x: Value, scale: Value, epsilon: float, axis: int = -1) -> Value:
    wide = widened(x)
    normal = wide / sqrt(reduce("Mean", wide * wide, _axes_from(axis, x)) + epsilon)
    return normal.cast(scale.dtype) * scale


@rule("LayerNormalization")
def layer_normalization(node: Node, x: Value, scale: Value, bias: Value = None) -> Value:
    axis, epsilon = node.get("axis", -1), node.get("epsilon", 1e-5)
    stash = onnx_dtype(node.get("stash_type", 1))
    result = layer_norm(x, scale, bias, epsilon, axis)
    if not (node.wants(1) or node.wants(2)):
        return result
    _, mean, deviation = _standardized(widened(x), _axes_from(axis, x), epsilon)
    return result, mean.cast(stash), (1 / deviation).cast(stash)


@rule("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(node: Node, x: Value, scale: Value) -> Value:
    node.ignore("stash_type")
    return rms_norm(x, scale, node.get("epsilon", 1e-5), node.get("axis", -1))


@rule("BatchNormalization")
def batch_normalization(
    node: Node, x: Value, scale: Value, bias: Value, mean: Value, variance: Value
) -> Value:
    wide, momentum = widened(x) if rank(x) > 1 else widened(x)[:, None], node["momentum"]
    stored = [one.cast(wide.dtype) for one in (scale, bias, mean, variance)]
    if node.get("spatial", 1):  # Otherwise each position has statistics of its own.
        stored = [on_axis(one, 1, rank(wide)) for one in stored]
    scale, bias, centre, spread = stored
    running = []
    if node["training_mode"]:
        others = [0, *range(2, rank(wide))]
        centre = reduce("Mean", wide, others)
        spread = reduce("Mean", (wide - centre) ** 2, others)
        running = [
            (old * momentum + reshape(new, [-1]).cast(old.dtype) * (1 - momentum))
            for old, new in ((mean, centre), (variance, spread))
        ]
    result = ((wide - centre) / sqrt(spread + node["epsilon"]) * scale + bias).cast(x.dtype)
    return result if rank(x) > 1 else result[:, 0], *running


@rule("InstanceNormalization")
def instance_normalization(node: Node, x: Value, scale: Value, bias: Value) -> Value:
    normal, _, _ = _standardized(widened(x), range(2, rank(x)), node["epsilon"])
    return _by_channel(x, normal, scale, bias)


@rule("GroupNormalization")
def group_normalization(node: Node, x: Value, scale: Value, bias: Value) -> Value:
    node.ignore("stash_type")
    (batch, channels, *space), groups = sizes(x), node["num_groups"]
    grouped = reshape(widened(x), [batch, groups, channels // groups, *space])
    normal, _, _ = _standardized(grouped, range(2, rank(grouped)), node["epsilon"])
    if node.opset < 21:  # Until then, the scale and the bias were for each group.
        return reshape(_by_channel(x, normal, scale, bias), shape(x))
    return _by_channel(x, reshape(normal, shape(x)), scale, bias)


@rule("MeanVarianceNormalization")
def mean_variance_normalization(node: Node, x: Value) -> Value:
    wide, axes = widened(x), node["axes"]
    centred = wide - reduce("Mean", wide, axes)
    deviation = sqrt(reduce("Mean", centred * centred, axes))
    return (centred / (deviation + node.get("epsilon", 1e-9))).cast(x.dtype)


@rule("LpNormalization")
def unit_norm(node: Node, x: Value) -> Value:
    wide, axes = widened(x), [node["axis"]]
    norm = reduce("Sum", abs(wide), axes) if node["p"] == 1 else reduce("Norm", wide, axes)
    return where(norm == 0, 0, wide / norm).cast(x.dtype)


@rule("LRN")
def local_response_normalization(node: Node, x: Value) -> Value:
    wide, count = widened(x), node["size"]
    widths = [((count - 1) // 2, count // 2) if axis == 1 else (0, 0) for axis in range(rank(x))]
    squares = pad(wide * wide, widths)
    total = sum(cut(squares, 1, first, first + size(x, 1)) for first in range(count))
    return (wide / (node["bias"] + node["alpha"] / count * total) ** node["beta"]).cast(x.dtype)
