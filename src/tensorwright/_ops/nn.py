"""Activations, normalisation, convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from tensorwright._base.errors import InputError, ShapeError
from tensorwright._graph.kinds import FloatT, Has, NumPyData, ShortFloatT
from tensorwright._graph.output import Output, Same, apply, as_operands
from tensorwright._ops.arguments import arguments_of, as_output, checked, combine, dims_of, length
from tensorwright._ops.creation import arange, shape
from tensorwright._ops.manipulation import broadcast_to, reshape
from tensorwright._ops.selection import where
from tensorwright._ops.statistics import mean, var
from tensorwright._ops.statistics import sum as total
from tensorwright._ops.unary import sqrt
from tensorwright._primitives import elementwise
from tensorwright._primitives.layers import Conv, LayerNorm, Pool, Softmax
from tensorwright._primitives.spec import FLOATS, SHORT_FLOATS, agree, axis_of, one_of, whole
from tensorwright.dtypes import Float64, Int64, IntOrUInt

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | tuple[int, int]]


def relu(x: Output[FloatT], /) -> Output[FloatT]:
    """`maximum(x, 0)`."""
    return combine(elementwise.RELU, x)


def sigmoid(x: Output[FloatT], /) -> Output[FloatT]:
    """`1 / (1 + exp(-x))`."""
    return combine(elementwise.SIGMOID, x)


def gelu(
    x: Output[ShortFloatT], /, *, approximate: Literal["none", "tanh"] = "none"
) -> Output[ShortFloatT]:
    """`x` times the normal distribution function of `x`, or its approximation by `tanh`."""
    one_of(approximate, "gelu's approximate", "none", "tanh")
    return combine(elementwise.GELU if approximate == "none" else elementwise.GELU_TANH, x)


def softmax(x: Output[FloatT], /, *, axis: int = -1) -> Output[FloatT]:
    """`exp(x)`, scaled to sum to one along an axis."""
    return combine(Softmax(axis, log=False), x)


def log_softmax(x: Output[FloatT], /, *, axis: int = -1) -> Output[FloatT]:
    """The logarithm of `softmax`, without underflow on the way."""
    return combine(Softmax(axis, log=True), x)


def cross_entropy(
    logits: Output[FloatT], labels: Has[IntOrUInt] | Same[FloatT] | NumPyData, /
) -> Output[FloatT]:
    """Each row's loss: minus the logarithm of the softmax of `logits` [..., classes] at its label.

    `labels` are positions of shape [...], or probabilities of the shape of `logits`.
    """
    with arguments_of("cross_entropy", logits, accepts=FLOATS):
        logs, given = log_softmax(logits), as_output(labels)
        if not given.dtype.is_integer:
            shares = as_output(labels, logits.dtype)
            agree(
                [len(dims_of(logits)), len(dims_of(shares))],
                "the ranks of logits and probabilities",
            )
            # A class that is ruled out by both has no loss, though 0 * -inf is NaN.
            return -total(where(shares == 0, 0, logs) * shares, axis=-1)
        agree(
            [len(dims_of(logits)) - 1, len(dims_of(given))],
            "the labels' rank and one less than the logits'",
        )
        for axis in range(len(dims_of(given))):
            agree(
                [dims_of(logits)[axis], dims_of(given)[axis]], "the numbers of rows and of labels"
            )
        positions, classes = given.cast(Int64), length(logits, -1)
        is_bad = (positions < 0) | (positions >= classes)
        positions = checked(positions, is_bad, "a label must be from 0 up to the number of classes")
        if dims_of(positions) != dims_of(logits)[:-1] or None in dims_of(positions):
            positions = reshape(positions, shape(logits)[:-1])  # One label must not broadcast.
        return -total(where(positions[..., None] == arange(classes), logs, 0), axis=-1)


def layer_norm(
    x: Output[FloatT],
    /,
    scale: Same[FloatT] | NumPyData | None = None,
    bias: Same[FloatT] | NumPyData | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Output[FloatT]:
    """`(x - mean) / sqrt(var + epsilon) * scale + bias`, over the axes from `axis` on."""
    operands = as_operands(
        "layer_norm", [x, 1 if scale is None else scale, 0 if bias is None else bias]
    )
    with arguments_of("layer_norm", *operands, accepts=FLOATS):
        value, rank = operands[0], len(dims_of(x))
        axis = axis_of(axis, dims_of(x))
        is_fixed = all(isinstance(dim, int) for dim in dims_of(x)[axis:])
        factor, offset = (
            part
            if is_fixed and part._spec.dims == dims_of(x)[axis:]
            else broadcast_to(part, shape(x)[axis:])
            for part in operands[1:]
        )
        if x.dtype is not Float64:
            return apply(LayerNorm(axis, float(epsilon)), value, factor, offset)
        # The kernel's epsilon is a float32.
        axes = range(axis, rank)
        spread = sqrt(var(value, axis=axes, keepdims=True) + epsilon)
        result: Output[FloatT] = (value - mean(value, axis=axes, keepdims=True)) / spread
        return result * factor + offset


def conv(
    x: Output[ShortFloatT],
    weights: Same[ShortFloatT] | NumPyData,
    /,
    bias: Same[ShortFloatT] | NumPyData | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Output[ShortFloatT]:
    """Slide `weights` [out, in / groups, *window] over `x` [batch, in, *space].

    `padding` is zeros: one width, or for each axis a width or a (before, after) pair.
    """
    operands = as_operands("conv", [x, weights] if bias is None else [x, weights, bias])
    with arguments_of("conv", *operands, accepts=SHORT_FLOATS):
        count = _spatial_rank(x)
        layout = _per_axis(stride, count, "stride"), _pads(padding, count)
        primitive = Conv(
            *layout, _per_axis(dilation, count, "dilation"), *_per_axis(groups, 1, "groups")
        )
    return apply(primitive, *operands)


def max_pool(
    x: Output[ShortFloatT],
    /,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
) -> Output[ShortFloatT]:
    """The largest element of each window of `x` [batch, channels, *space]. NaN wins.

    By default the windows do not overlap. Padding takes no part.
    """
    return _pool("max_pool", x, window, stride, padding)


def average_pool(
    x: Output[ShortFloatT],
    /,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
) -> Output[ShortFloatT]:
    """The mean of each window of `x` [batch, channels, *space].

    By default the windows do not overlap. Padding takes no part.
    """
    return _pool("average_pool", x, window, stride, padding)


def _pool(
    name: str, x: Output[Any], window: PerAxis, stride: PerAxis | None, padding: Padding
) -> Output[Any]:
    with arguments_of(name, x, accepts=SHORT_FLOATS):
        count = _spatial_rank(x)
        sizes = _per_axis(window, count, "window")
        strides = _per_axis(sizes if stride is None else stride, count, "stride")
        primitive = Pool(strides, _pads(padding, count), sizes, average=name == "average_pool")
    return apply(primitive, x)


def _spatial_rank(x: Output[Any]) -> int:
    if len(dims_of(x)) not in (3, 4, 5):
        raise ShapeError("expected [batch, channels] and then one, two or three more axes.")
    return len(dims_of(x)) - 2


def _per_axis(given: Any, count: int, what: str, least: int = 1) -> tuple[int, ...]:
    numbers = tuple(
        whole(n, what) for n in (given if isinstance(given, Sequence) else [given] * count)
    )
    if len(numbers) != count or min(numbers) < least:
        raise InputError(f"{what} takes {count} number(s) of {least} or more; got {given!r}.")
    return numbers


def _pads(padding: Padding, count: int) -> tuple[int, ...]:
    each = padding if isinstance(padding, Sequence) else [padding] * count
    pairs = [_per_axis(widths, 2, "padding", 0) for widths in each]
    if len(pairs) != count:
        raise InputError(f"padding takes one width, or {count} widths or pairs; got {padding!r}.")
    return tuple(pair[side] for side in (0, 1) for pair in pairs)
