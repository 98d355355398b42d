"""Convolutions and pools."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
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
    transposed,
    widened,
)
from tensorwright._graph.output import apply
from tensorwright._ops.arguments import as_output, checked
from tensorwright._ops.binary import add, maximum
from tensorwright._ops.creation import arange
from tensorwright._ops.manipulation import along, broadcast_to, concat, pad, reshape, stack
from tensorwright._ops.selection import where
from tensorwright._primitives.constraints import assume
from tensorwright._primitives.layers import Conv, Pool
from tensorwright.dtypes import Float32, Float64, Int8, Int64, UInt8

_BYTES = (Int8, UInt8)
_ONLY_PADDING = "a window must hold more than padding"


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
    x._refine_shape([None] * (count + 2))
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


def _fitting(x: Value, windows: Sequence[_Window]) -> Value:
    """`x`, in a run that fails unless each window fits. A kernel may count one that does not."""
    for window in windows:
        if not assume(dim_of(window.room), ">=", 0):
            reason = f"a window of {window.reach} must fit axis {window.axis}"
            first, *rest = sizes(x)
            x = reshape(x, [checked(integer(first), integer(window.room) < 0, reason), *rest])
    return x


def _padded(x: Value, windows: Sequence[_Window]) -> Value:
    return pad(x, [(0, 0), (0, 0), *((window.before, window.after) for window in windows)])


def _correlated(x: Value, weights: Value, windows: Sequence[_Window], groups: int) -> Value:
    """A convolution as one product with the slices that its taps read."""
    counts = [window.room // window.stride + 1 for window in windows]
    padded, slices = _padded(x, windows), []
    for tap in itertools.product(*(range(0, w.reach, w.dilation) for w in windows)):
        spans = zip(tap, counts, windows, strict=True)
        key = (slice(at, at + count * w.stride, w.stride) for at, count, w in spans)
        slices.append(padded[(..., *key)])
    (batch, *_), (filters, channels, *_) = sizes(x), sizes(weights)
    taps = channels * len(slices)
    columns = reshape(stack(slices, axis=2), [batch, groups, taps, math.prod(counts)])
    product = reshape(weights, [groups, filters // groups, taps]) @ columns
    return reshape(product, [batch, filters, *counts])


def _convolved(
    x: Value, weights: Value, bias: Sequence[Value], windows: Sequence[_Window], groups: int
) -> Value:
    if x.dtype is Float64:
        result = _correlated(x, weights, windows, groups)
        return result + on_axis(bias[0], 1, rank(x)) if bias else result
    if (pads := _fixed_pads(windows)) is None:
        x, pads = _padded(x, windows), (0,) * 2 * len(windows)
    strides, dilations = zip(*((w.stride, w.dilation) for w in windows), strict=True)
    return apply(Conv(strides, pads, dilations, groups), x, weights, *bias)


@rule("Conv")
def convolution(node: Node, x: Value, weights: Value, *bias: Value) -> Value:
    windows = _windows(node, x, _kernel_shape(node, weights))
    return _convolved(_fitting(x, windows), weights, bias, windows, node["group"])


class _Phases(NamedTuple):
    """Some of the `stride` results that each input of a transposed convolution gives on one axis.

    They read the same inputs, each through taps of its own, so one convolution computes them.
    """

    taps: list[list[int]]
    window: _Window


def _phases(window: _Window, extra: int) -> list[_Phases]:
    """All the phases, for a result that goes on for at least `extra` after its last tap."""
    stride, dilation, found = window.stride, window.dilation, list[_Phases]()
    step, spare = dilation // math.gcd(stride, dilation), (window.reach + extra - 1) // stride
    for phase in range(stride):
        taps = [tap for tap in reversed(range(window.taps)) if tap * dilation % stride == phase]
        before, nearest = (tap * dilation // stride for tap in (taps[:1] + taps[-1:] or (0, 0)))
        own = _Window(window.axis, len(taps), 1, step, window.length, before, spare - nearest)
        last = found[-1].window if found else None
        if last is None or (last.taps, last.before, last.after) != (own.taps, before, own.after):
            found.append(_Phases([], own))
        found[-1].taps.append(taps)
    return found


def _some_phases(
    x: Value, weights: Value, bias: Sequence[Value], chosen: Sequence[_Phases], groups: int
) -> Value:
    """The results as `[batch, groups, *phases, channels, *positions]`."""
    (inputs, outputs, *_), count = sizes(weights), len(chosen)
    windows, phases = [one.window for one in chosen], [len(one.taps) for one in chosen]
    channels = [groups, *phases, outputs]
    lengths = [w.room + 1 if w.taps else w.length + w.after for w in windows]
    shifts = [broadcast_to(reshape(b, [groups, *[1] * count, outputs]), channels) for b in bias]
    if not all(window.taps for window in windows):
        shift = shifts[0][(..., *[None] * count)] if bias else as_output(0, x.dtype)
        return broadcast_to(shift, [size(x, 0), *channels, *lengths])
    for one in reversed(chosen):
        weights = along(weights, one.window.axis, as_output(one.taps, Int64))
    weights = reshape(weights, [groups, inputs // groups, *sizes(weights)[1:]])
    last = rank(weights)
    weights = transposed(weights, 0, *range(3, last, 2), 2, 1, *range(4, last, 2))
    filters = reshape(weights, [math.prod(channels), inputs // groups, *(w.taps for w in windows)])
    result = _convolved(x, filters, [reshape(b, [-1]) for b in shifts], windows, groups)
    return reshape(result, [size(x, 0), *channels, *lengths])


@rule("ConvTranspose")
def transposed_convolution(node: Node, x: Value, weights: Value, *bias: Value) -> Value:
    """Ordinary convolutions for the phases of the stride, whose results are then interleaved."""
    windows, mode = _windows(node, x, _kernel_shape(node, weights)), node["auto_pad"]
    count, groups = len(windows), node["group"]
    extras, stated = node["output_padding"] or [0] * count, node["output_shape"]
    spans, phases = [], []
    for at, (window, extra) in enumerate(zip(windows, extras, strict=True)):
        full = window.stride * (window.length - 1) + extra + window.reach
        before, after = window.before, window.after
        if stated or mode.startswith("SAME"):
            wanted = stated[at - count] if stated else window.length * window.stride
            before, after = _halves(full - wanted, mode)
            if not assume(dim_of(full - wanted), ">=", 0):
                before, after = 0, _known(full - wanted)  # A larger result grows at its end.
                if not isinstance(after, int):
                    raise Unsupported("only a run knows whether it crops or pads its result")
        spans.append((window.axis, before, full - after))
        phases.append(_phases(window, extra + (max(-after, 0) if isinstance(after, int) else 0)))

    def joined(*chosen: _Phases) -> Value:
        if len(chosen) == count:
            return _some_phases(x, weights, bias, chosen, groups)
        parts = [joined(*chosen, one) for one in phases[len(chosen)]]
        return concat(parts, axis=2 + len(chosen)) if parts[1:] else parts[0]

    pairs = [axis for at in range(count) for axis in (count + 3 + at, 2 + at)]
    result = transposed(joined(), 0, 1, count + 2, *pairs)
    batch, _, outputs, *rest = sizes(result)
    result = reshape(result, [batch, groups * outputs, *map(operator.mul, rest[::2], rest[1::2])])
    for span in spans:
        result = cut(result, *span)
    return result


def _pad_axis(x: Value, axis: int, before: Value, after: Value, fill: Value = None) -> Value:
    widths = [(before, after) if other == axis else (0, 0) for other in range(rank(x))]
    return pad(x, widths, value=fill)


def _position_count(node: Node, window: _Window) -> Value:
    count = window.room // window.stride + 1
    if node["ceil_mode"] and node["auto_pad"] == "NOTSET":
        # A window may hang over the end, but may not start in the padding there.
        count = (window.room + window.stride - 1) // window.stride + 1
        starts_outside = integer((count - 1) * window.stride) >= window.length + window.before
        count = count - starts_outside.cast(Int64)
    if assume(dim_of(count), ">=", 0):
        return _known(count)
    return checked(integer(count), integer(count) < 0, f"axis {window.axis} is too short to pool")


def _tap_positions(node: Node, window: _Window) -> Value:
    """Where each window reads, as [windows, taps]. Positions in the padding are out of range."""
    starts = arange(_position_count(node, window)) * window.stride - window.before
    return starts[:, None] + arange(window.taps) * window.dilation


def _real_taps(node: Node, window: _Window) -> Value:
    """How many elements each window holds."""
    taps = _tap_positions(node, window)
    return reduce("Sum", ((taps >= 0) & (taps < window.length)).cast(Int64), [1], keepdims=False)


def _is_padded(node: Node) -> bool:
    return bool(node["auto_pad"].startswith("SAME") or any(node["pads"] or ()))


def _slices(node: Node, x: Value, window: _Window, count: Value, fill: Value) -> list[Value]:
    """For each tap, the elements that it reads."""
    padded = x
    if node["ceil_mode"] or _is_padded(node):
        after = window.reach + window.after + window.stride
        padded = _pad_axis(x, window.axis, window.before, after, fill)
    starts = range(0, window.reach, window.dilation)
    return [
        cut(padded, window.axis, at, at + count * window.stride, window.stride) for at in starts
    ]


def _summed(node: Node, x: Value) -> Value:
    """The sum of each window, one axis at a time."""
    for window in _windows(node, x, node["kernel_shape"]):
        x = functools.reduce(add, _slices(node, x, window, _position_count(node, window), 0))
    return x


def _plain_pool(node: Node, x: Value, average: bool) -> Pool | None:
    """The primitive, where it means what the node does."""
    windows = _windows(node, x, node["kernel_shape"])
    pads = _fixed_pads(windows)
    is_taken = x.dtype in _BYTES or widened(x).dtype is Float32
    if pads is None or not is_taken or (node["count_include_pad"] and any(pads)):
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
    if not node.wants(1) and (plain := _plain_pool(node, x, average=False)):
        return apply(plain, x.cast(Float32)).cast(x.dtype) if x.dtype in _BYTES else apply(plain, x)
    lowest = x.dtype.min if x.dtype.is_integer else -math.inf
    places = _places(x, node["storage_order"]) if node.wants(1) else None
    # From the last axis back, so that the first of equal elements wins.
    for window in reversed(_windows(node, x, node["kernel_shape"])):
        count = _position_count(node, window)
        if _is_padded(node):
            is_empty = _real_taps(node, window) == 0
            count = checked(integer(count), is_empty, _ONLY_PADDING)
        x, *others = _slices(node, x, window, count, lowest)
        if places is None:
            x = functools.reduce(maximum, others, x)
            continue
        places, *other_places = _slices(node, places, window, count, -1)
        for other, place in zip(others, other_places, strict=True):
            places = where((other > x) | (places < 0), place, places)
            x = maximum(x, other)
    return x if places is None else (x, places)


def _places(x: Value, is_column_major: bool) -> Value:
    """Each element's flat index."""
    batch, channels, *space = sizes(x)
    flat = arange(batch * channels * math.prod(space))
    if not is_column_major:
        return reshape(flat, sizes(x))
    return transposed(reshape(flat, [batch, channels, *space[::-1]]), 0, 1, *range(rank(x))[:1:-1])


@rule("AveragePool")
def average_pool(node: Node, x: Value) -> Value:
    node.ignore("count_include_pad", "ceil_mode")
    if plain := _plain_pool(node, x, average=True):
        return apply(plain, x)
    result = _summed(node, widened(x))
    for window in _windows(node, x, node["kernel_shape"]):
        if node["count_include_pad"]:
            # The specification is silent on taps past the padding. ONNX's own tests count them only
            # in a dilated window.
            counted = _tap_positions(node, window) < window.length + window.after
            counted = counted | (max(node["dilations"] or [1]) > 1)
            counts = reduce("Sum", counted.cast(Int64), [1], keepdims=False)
        else:
            counts = _real_taps(node, window)
            counts = checked(counts, counts == 0, _ONLY_PADDING)
        result = result / on_axis(counts.cast(result.dtype), window.axis, rank(x))
    return result.cast(x.dtype)


@rule("LpPool")
def norm_pool(node: Node, x: Value) -> Value:
    power = node["p"]
    return (_summed(node, abs(widened(x)) ** power) ** (1 / power)).cast(x.dtype)


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, x: Value) -> Value:
    return reduce("Max" if node.op_type == "GlobalMaxPool" else "Mean", x, range(2, rank(x)))


@rule("GlobalLpPool")
def global_norm_pool(node: Node, x: Value) -> Value:
    total = reduce("Sum", abs(widened(x)) ** node["p"], range(2, rank(x)))
    return (total ** (1 / node["p"])).cast(x.dtype)
