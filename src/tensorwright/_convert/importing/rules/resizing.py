"""Resize and Upsample: one axis at a time, as weighted sums of gathered elements."""

import functools
import math
from typing import NamedTuple

from tensorwright._convert.importing.node import Node, Unsupported, Value, rule
from tensorwright._convert.importing.operands import (
    dim_of,
    elements,
    integer,
    on_axis,
    rank,
    reduce,
    size,
    widened,
)
from tensorwright._ops import unary
from tensorwright._ops.arguments import as_output, dims_of
from tensorwright._ops.binary import add, maximum, minimum
from tensorwright._ops.creation import arange
from tensorwright._ops.manipulation import along
from tensorwright._ops.selection import where
from tensorwright._ops.unary import ceil, clip, floor
from tensorwright._primitives.spec import axes_of
from tensorwright.dtypes import Float32, Float64, Int64

_MOST_EXACT_DENOMINATOR = 1024


class _Axis(NamedTuple):
    """What becomes of one axis. The sizes are integers, and the rest float64 scalars."""

    axis: int
    old: Value
    new: Value
    scale: Value
    region: tuple[Value, Value] | None = None


def _real(number: Value) -> Value:
    return as_output(number, Float64).cast(Float64)


def _scaled_size(length: Value, scale: Value) -> Value:
    """The product is a float32, as the scale is: 10 times 0.7 is 7, though 0.7 is held as less."""
    if scale._spec.value is not None:
        numerator, denominator = float(scale._spec.value).as_integer_ratio()
        if denominator <= _MOST_EXACT_DENOMINATOR:
            return length * numerator // denominator
    return floor(integer(length).cast(Float32) * scale.cast(Float32)).cast(Int64)


def _axes(node: Node, x: Value, scales: Value, sizes: Value) -> list[_Axis]:
    axes = axes_of(node["axes"] or range(rank(x)), dims_of(x))
    old, policy = [size(x, axis) for axis in axes], node.get("keep_aspect_ratio_policy", "stretch")
    if sizes is None:
        factors = [_real(scales[at]) for at in range(len(axes))]
        new = list(map(_scaled_size, old, factors))
    else:
        new = elements(sizes)
        factors = [_real(after) / _real(before) for before, after in zip(old, new, strict=True)]
        if policy != "stretch":
            shared = functools.reduce(minimum if policy == "not_larger" else maximum, factors)
            factors = [shared] * len(axes)
            new = [floor(shared * _real(length) + 0.5).cast(Int64) for length in old]
    return [_Axis(*parts) for parts in zip(axes, old, new, factors, strict=True)]


def _coordinates(mode: str, how: _Axis) -> Value:
    """Where each element of the result lies in the operand."""
    at, old, new = arange(how.new).cast(Float64), _real(how.old), _real(how.new)
    match mode:
        case "asymmetric":
            return at / how.scale
        case "tf_half_pixel_for_nn":
            return where(how.scale == 1, at, (at + 0.5) / how.scale)
        case "half_pixel":
            return (at + 0.5) / how.scale - 0.5
        case "pytorch_half_pixel":
            return where(new > 1, (at + 0.5) / how.scale - 0.5, 0)
        case "half_pixel_symmetric":
            return old / 2 * (1 - new / (old * how.scale)) + (at + 0.5) / how.scale - 0.5
        case "align_corners":
            return at * (old - 1) / maximum(new - 1, 1)
        case "tf_crop_and_resize" if how.region:
            start, end = how.region
            spread = start * (old - 1) + at * (end - start) * (old - 1) / maximum(new - 1, 1)
            return where(new > 1, spread, (start + end) * (old - 1) / 2)
    raise Unsupported(f"it maps coordinates by {mode}")


def _nearest(node: Node, at: Value, how: _Axis) -> Value:
    # A scale is a float32, so a position within that rounding of a boundary lies on it.
    halves = unary.round(at * 2) / 2
    at = where(abs(at - halves) <= 2**-23 * (abs(at) + 1), halves, at)
    match node["nearest_mode"]:
        case "round_prefer_floor":
            return ceil(at - 0.5)
        case "round_prefer_ceil":
            return floor(at + 0.5)
        case "floor":
            return floor(at)
        case "ceil":
            return ceil(at)
    return where(how.scale < 1, ceil(at), floor(at))  # Before opset 11.


def _cubic(distance: Value, a: float) -> Value:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return where(distance <= 1, near, where(distance < 2, far, 0))


def _interpolated(node: Node, x: Value, at: Value, how: _Axis) -> Value:
    is_cubic, squeeze = node["mode"] == "cubic", minimum(how.scale, 1)
    radius: Value = 2 if is_cubic else 1
    if node["antialias"]:
        radius = ceil(radius / squeeze).cast(Int64)
    taps = floor(at).cast(Int64)[:, None] + arange(1 - radius, radius + 1)
    distance = abs(taps.cast(Float64) - at[:, None]) * (squeeze if node["antialias"] else 1)
    weights = _cubic(distance, node["cubic_coeff_a"]) if is_cubic else maximum(1 - distance, 0)
    if node["exclude_outside"]:
        weights = where((taps >= 0) & (taps < how.old), weights, 0)
    weights = (weights / reduce("Sum", weights, [1])).cast(x.dtype)
    taps = clip(taps, 0, integer(how.old) - 1)
    if isinstance(radius, int):  # A sum of a few terms compiles to one pass.
        terms = (
            along(x, how.axis, taps[:, tap]) * on_axis(weights[:, tap], how.axis, rank(x))
            for tap in range(2 * radius)
        )
        return functools.reduce(add, terms)
    picked = along(x, how.axis, taps)
    weighted = picked * on_axis(weights, how.axis + 1, rank(picked))
    return reduce("Sum", weighted, [how.axis + 1], keepdims=False)


def _is_unchanged(how: _Axis) -> bool:
    if how.region or dim_of(how.old) is None:
        return False
    scale = how.scale._spec.value
    return dim_of(how.old) == dim_of(how.new) and (scale is None or scale == 1)


@rule("Resize", "Upsample")
def resize(node: Node, x: Value, *operands: Value) -> Value:
    node.ignore("antialias", "cubic_coeff_a", "exclude_outside", "nearest_mode")
    given: list[Value] = [
        None if one is None or one._spec.dims == (0,) else one for one in operands
    ]
    if node.opset < 11:
        given = [None, *(given or [as_output(node["scales"], Float32)])]
    region, scales, sizes = (*given, None, None)[:3]
    mode, outside = (
        node.get("coordinate_transformation_mode", "asymmetric"),
        node["extrapolation_value"],
    )
    is_nearest = node["mode"] == "nearest"
    if not is_nearest and (
        not x.dtype.is_floating_point or node["mode"] not in ("linear", "cubic")
    ):
        raise Unsupported(f"the specification does not say how to round {x.dtype} in this mode")
    axes = _axes(node, x, scales, sizes)
    if mode == "tf_crop_and_resize":
        if region is None:
            raise Unsupported("it has no region to crop")
        ends = [(_real(region[at]), _real(region[at + len(axes)])) for at in range(len(axes))]
        axes = [how._replace(region=pair) for how, pair in zip(axes, ends, strict=True)]
    result, inside = x if is_nearest else widened(x), []
    for how in (how for how in axes if not _is_unchanged(how)):
        at = _coordinates(mode, how)
        if is_nearest:
            positions = clip(_nearest(node, at, how).cast(Int64), 0, integer(how.old) - 1)
            result = along(result, how.axis, positions)
        else:
            result = _interpolated(node, result, at, how)
        if how.region:
            inside.append(on_axis((at >= 0) & (at <= _real(how.old) - 1), how.axis, rank(x)))
    for is_inside in inside:
        fill = outside if x.dtype.is_floating_point else math.trunc(outside)
        result = where(is_inside, result, fill)
    return result.cast(x.dtype)
