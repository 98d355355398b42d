"""Convolutions and pools."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorwright._convert.importing.node import Node, Unsupported, Value, rule
from tensorwright._convert.importing.operands import (
    cut,
    dim_of,
    fixed_size,
    integer,
    on_axis,
    rank,
    reduce,
    size,
    sizes,
    widened,
)
from tensorwright._graph.output import apply
from tensorwright._ops.binary import add, maximum, minimum
from tensorwright._ops.creation import arange
from tensorwright._ops.manipulation import flip, moveaxis, pad, reshape
from tensorwright._primitives.constraints import assume
from tensorwright._primitives.kernels import Conv, Pool
from tensorwright.dtypes import Float32


class _Window(NamedTuple):
    """How a window moves along one axis. Sizes are Python integers where they are known."""

    axis: int
    taps: int
    stride: int
    dilation: int
    length: Value
    before: Value
    after: Value

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def room(self) -> Value:
        """How far the window can move. It is negative if the window does not fit."""
        return self.length + self.before + self.after - self.reach


def _known(number: Value) -> Value:
    dim = dim_of(number)
    return dim if isinstance(dim, int) else number


def _at_least_zero(number: Value) -> Value:
    return _known(maximum(integer(number), 0))


def _halves(total: Value, mode: str) -> tuple[Value, Value]:
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return _known(before), _known(total - before)


def _windows(node: Node, x: Value, kernel: Sequence[int]) -> list[_Window]:
    count, mode = len(kernel), node["auto_pad"]
    x.set_shape([None] * (count + 2))
    strides, dilations = (node[name] or [1] * count for name in ("strides", "dilations"))
    pads = node["pads"] or [0] * 2 * count
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") or (
        mode != "NOTSET" and any(pads)
    ):
        raise Unsupported("the specification does not define its padding")
    windows = []
    for axis, how in enumerate(zip(kernel, strides, dilations, strict=True), 2):
        window = _Window(axis, *how, size(x, axis), *pads[axis - 2 :: count])
        if mode.startswith("SAME") and node.op_type != "ConvTranspose":
            left_over = (window.length - 1) % window.stride
            before, after = _halves(_at_least_zero(window.reach - 1 - left_over), mode)
            window = window._replace(before=before, after=after)
        windows.append(window)
    return windows


def _fixed_pads(windows: Sequence[_Window]) -> tuple[int, ...] | None:
    pads = (*(window.before for window in windows), *(window.after for window in windows))
    return pads if all(isinstance(width, int) for width in pads) else None


def _kernel_shape(node: Node, weights: Value) -> Sequence[int]:
    return node["kernel_shape"] or [
        fixed_size(weights, axis, "window") for axis in range(2, rank(weights))
    ]


@rule("Conv")
def convolution(node: Node, x: Value, weights: Value, *bias: Value) -> Value:
    windows = _windows(node, x, _kernel_shape(node, weights))
    if (pads := _fixed_pads(windows)) is None:
        x = pad(x, [(0, 0), (0, 0), *((window.before, window.after) for window in windows)])
        pads = (0,) * 2 * len(windows)
    strides, dilations = zip(*((w.stride, w.dilation) for w in windows), strict=True)
    return apply(Conv(strides, pads, dilations, node["group"]), x, weights, *bias)


@rule("ConvTranspose")
def transposed_convolution(node: Node, x: Value, weights: Value, *bias: Value) -> Value:
    """A convolution, by the mirrored weights, of the input with zeros between its elements."""
    windows, mode = _windows(node, x, _kernel_shape(node, weights)), node["auto_pad"]
    count, groups = len(windows), node["group"]
    extras, stated = node["output_padding"] or [0] * count, node["output_shape"]
    spans = []
    for at, (window, extra) in enumerate(zip(windows, extras, strict=True)):
        full = window.stride * (window.length - 1) + extra + window.reach
        before, after = window.before, window.after
        if stated or mode.startswith("SAME"):
            wanted = stated[at - count] if stated else window.length * window.stride
            before, after = _halves(full - wanted, mode)
            if not assume(dim_of(full - wanted), ">=", 0):
                before, after = 0, full - wanted  # A larger result grows at its end.
                if not isinstance(after, int):
                    raise Unsupported("only a run knows whether it crops or pads its result")
        spans.append((window.axis, before, full - after))
        x = _spread_out(x, window, extra + _at_least_zero(-after))
    inputs, per_group, *kernel = sizes(weights)
    mirrored = flip(weights, axis=range(2, count + 2))
    grouped = moveaxis(reshape(mirrored, [groups, inputs // groups, per_group, *kernel]), 1, 2)
    filters = reshape(grouped, [groups * per_group, inputs // groups, *kernel])
    dilations = tuple(window.dilation for window in windows)
    result = apply(Conv((1,) * count, (0,) * 2 * count, dilations, groups), x, filters, *bias)
    for span in spans:
        result = cut(result, *span)
    return result


def _pad_axis(x: Value, axis: int, before: Value, after: Value, fill: Value = None) -> Value:
    widths = [(before, after) if other == axis else (0, 0) for other in range(rank(x))]
    return pad(x, widths, value=fill)


def _spread_out(x: Value, window: _Window, extra: Value) -> Value:
    axis, target = window.axis, sizes(x)
    target[axis] = window.length * window.stride
    columns = x[(*[slice(None)] * (axis + 1), None)]
    spread = reshape(_pad_axis(columns, axis + 1, 0, window.stride - 1), target)
    return _pad_axis(spread, axis, window.reach - 1, window.reach - 1 + extra)


def _position_count(node: Node, window: _Window) -> Value:
    count = window.room // window.stride + 1
    if node["ceil_mode"] and node["auto_pad"] == "NOTSET":
        # A window may hang over the end, but may not start in the padding there.
        overhanging = (window.room + window.stride - 1) // window.stride + 1
        count = minimum(
            integer(overhanging), (window.length + window.before - 1) // window.stride + 1
        )
    return _at_least_zero(count)


def _pooled(node: Node, x: Value, combine: Callable[..., Value], fill: Value) -> Value:
    """Any pool, one axis at a time, as a combination of strided slices."""
    for window in _windows(node, x, node["kernel_shape"]):
        span = _position_count(node, window) * window.stride
        padded = _pad_axis(
            x, window.axis, window.before, window.reach + window.after + window.stride, fill
        )
        starts = range(0, window.reach, window.dilation)
        taps = (cut(padded, window.axis, at, at + span, window.stride) for at in starts)
        x = functools.reduce(combine, taps)
    return x


def _plain_pool(node: Node, x: Value, average: bool) -> Pool | None:
    """The primitive, where it means what the node does."""
    windows = _windows(node, x, node["kernel_shape"])
    pads = _fixed_pads(windows)
    if pads is None or widened(x).dtype is not Float32 or (node["count_include_pad"] and any(pads)):
        return None
    for window in windows:
        overhangs = node["ceil_mode"] and dim_of(window.room % window.stride) != 0
        if overhangs or window.dilation != 1 or max(window.before, window.after) >= window.taps:
            return None
    if not all(assume(dim_of(window.room), ">=", 0) for window in windows):
        return None
    return Pool(tuple(w.stride for w in windows), pads, tuple(w.taps for w in windows), average)


@rule("MaxPool")
def max_pool(node: Node, x: Value) -> Value:
    node.ignore("storage_order", "ceil_mode")
    if plain := _plain_pool(node, x, average=False):
        return apply(plain, x)
    return _pooled(node, x, maximum, x.dtype.min if x.dtype.is_integer else -math.inf)


@rule("AveragePool")
def average_pool(node: Node, x: Value) -> Value:
    node.ignore("count_include_pad", "ceil_mode")
    if plain := _plain_pool(node, x, average=True):
        return apply(plain, x)
    result = _pooled(node, widened(x), add, 0)
    for window in _windows(node, x, node["kernel_shape"]):
        starts = arange(_position_count(node, window)) * window.stride - window.before
        taps = starts[:, None] + arange(window.taps) * window.dilation
        if node["count_include_pad"]:
            # The specification is silent on taps past the padding. ONNX's own tests count them only
            # in a dilated window.
            counted = (taps < window.length + window.after) | (max(node["dilations"] or [1]) > 1)
        else:
            counted = (taps >= 0) & (taps < window.length)
        counts = reduce("Sum", counted.cast(result.dtype), [1], keepdims=False)
        result = result / on_axis(counts, window.axis, rank(x))
    return result.cast(x.dtype)


@rule("LpPool")
def norm_pool(node: Node, x: Value) -> Value:
    power = node["p"]
    return (_pooled(node, abs(widened(x)) ** power, add, 0) ** (1 / power)).cast(x.dtype)


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, x: Value) -> Value:
    return reduce("Max" if node.op_type == "GlobalMaxPool" else "Mean", x, range(2, rank(x)))


@rule("GlobalLpPool")
def global_norm_pool(node: Node, x: Value) -> Value:
    total = reduce("Sum", abs(widened(x)) ** node["p"], range(2, rank(x)))
    return (total ** (1 / node["p"])).cast(x.dtype)
