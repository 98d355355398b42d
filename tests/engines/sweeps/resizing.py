"""Resize and Upsample, in exact fractions."""

import math
from fractions import Fraction

import numpy as np

from tests.engines.sweeps.cases import Case, Redraw, wide

_HALF = Fraction(1, 2)
_SCALES = (1, 1, 2, 2, 3, 0.5, 0.75, 0.6, 1.2, 1.25, 1.5, 2.5)
_ROUNDINGS = {
    "round_prefer_floor": lambda at: math.ceil(at - _HALF),
    "round_prefer_ceil": lambda at: math.floor(at + _HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def _source(mode, out, size, count, scale, start, end):
    """Where in the input the output element `out` of `count` lies."""
    centred = (out + _HALF) / scale - _HALF
    if mode == "half_pixel_symmetric":
        return Fraction(size, 2) * (1 - count / (scale * size)) + centred
    if mode == "tf_crop_and_resize":
        share = Fraction(out, count - 1) if count > 1 else _HALF
        return (start + share * (end - start)) * (size - 1)
    return {
        "half_pixel": centred,
        "pytorch_half_pixel": centred if count > 1 else Fraction(0),
        "align_corners": Fraction(out * (size - 1), max(count - 1, 1)),
        "asymmetric": out / scale,
        "tf_half_pixel_for_nn": (out + _HALF) / scale,
    }[mode]


def _cubic(distance, a):
    if distance <= 1:
        return (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    return a * (distance**3 - 5 * distance**2 + 8 * distance - 4) if distance < 2 else 0


def _weights(at, size, scale, attributes):
    """The share of each input element in a sample at `at`."""
    mode, row = attributes.get("mode", "nearest"), np.zeros(size)
    if mode == "nearest":
        rounding = _ROUNDINGS[attributes.get("nearest_mode", "round_prefer_floor")]
        slack = Fraction(1, 10**5)
        is_exact = Fraction(float(np.float32(scale))) == scale and (at * 2).denominator == 1
        if rounding(at - slack) != rounding(at + slack) and not is_exact and at != 0:
            raise Redraw
        row[min(max(rounding(at), 0), size - 1)] = 1
        return row
    stretch = min(scale, 1) if attributes.get("antialias") else 1
    for position in range(-40, size + 40):
        distance = float(abs(position - at) * stretch)
        cubic = _cubic(distance, attributes.get("cubic_coeff_a", -0.75))
        if 0 <= position < size or not attributes.get("exclude_outside"):
            row[min(max(position, 0), size - 1)] += (
                cubic if mode == "cubic" else max(1 - distance, 0)
            )
    return row / row.sum()


def _resized(x, plans, attributes):
    """`plans` has, by axis, the new size, the scale and the two ends of the region."""
    mode = attributes.get("coordinate_transformation_mode", "half_pixel")
    y, outside = wide(x), []
    for axis, (count, scale, start, end) in plans.items():
        size = x.shape[axis]
        if count < 1:
            raise Redraw
        sources = [_source(mode, out, size, count, scale, start, end) for out in range(count)]
        if (count, scale, start, end) == (size, 1, 0, 1):
            sources = list(map(Fraction, range(size)))
        if mode == "tf_crop_and_resize":
            outside += [(axis, out) for out, at in enumerate(sources) if not 0 <= at <= size - 1]
            sources = [min(max(at, Fraction(0)), Fraction(size - 1)) for at in sources]
        matrix = np.array([_weights(at, size, scale, attributes) for at in sources])
        y = np.moveaxis(np.tensordot(matrix, y, (1, axis)), 0, axis)
    for axis, out in outside:
        np.moveaxis(y, axis, 0)[out] = attributes.get("extrapolation_value", 0)
    return y


def _scaled_size(size, scale):
    count = math.floor(size * Fraction(float(scale)))
    if count != math.floor(np.float32(size) * scale):
        raise Redraw
    return count


def _image(draw, schema):
    rank = draw.one(1, 2, 3, 4, 4, 4, 4, 5)
    shape = [*draw.ints(min(rank - 1, 2), 1, 3), *draw.ints(max(rank - 2, 1), 1, 6)]
    kept = 2 if rank > 2 and draw.chance(0.75) else 0
    return draw.floats(shape, draw.float_type(schema)), kept


def resize(draw):
    opset, schema = draw.version("Resize", 11)
    x, kept = _image(draw, schema)
    modes = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    modes += {11: ["tf_half_pixel_for_nn"], 19: ["half_pixel_symmetric"]}.get(opset, [])
    attributes = {"mode": draw.one("nearest", "linear", "cubic")}
    attributes["coordinate_transformation_mode"] = draw.one(*modes, "tf_crop_and_resize")
    crops = attributes["coordinate_transformation_mode"] == "tf_crop_and_resize"
    if attributes["mode"] == "nearest":
        attributes |= draw.attributes(schema, nearest_mode=list(_ROUNDINGS))
    else:
        attributes |= draw.attributes(
            schema, antialias=[1], exclude_outside=[0, 1], cubic_coeff_a=[-0.5]
        )
    axes = list(range(x.ndim))
    if opset >= 18 and draw.chance():
        axes = axes[kept:][:: draw.one(1, -1)]
        attributes["axes"] = [axis - draw.one(0, x.ndim) for axis in axes]
    starts = [draw.one(0, 0.25, -0.25) if crops and axis >= kept else 0 for axis in axes]
    ends = [draw.one(1, 0.75, 1.25) if crops and axis >= kept else 1 for axis in axes]
    nothing = np.zeros(0, np.float32) if opset < 13 else None
    roi = np.float32([*starts, *ends]) if crops else nothing
    if crops:
        attributes |= draw.attributes(schema, extrapolation_value=[10.0])
    olds = [x.shape[axis] for axis in axes]
    if draw.chance():
        given = np.float32([draw.one(*_SCALES) if axis >= kept else 1 for axis in axes])
        inputs, scales = [x, roi, given], [Fraction(float(scale)) for scale in given]
        counts = list(map(_scaled_size, olds, given))
    else:
        counts = [draw.one(*range(1, 9)) if axis >= kept else x.shape[axis] for axis in axes]
        inputs, scales = [x, roi, nothing, np.int64(counts)], list(map(Fraction, counts, olds))
        if "axes" in attributes and draw.chance():
            policy = attributes["keep_aspect_ratio_policy"] = draw.one("not_larger", "not_smaller")
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            if any((scales[0] * size).denominator == 2 for size in olds):
                raise Redraw
            counts = [math.floor(scales[0] * size + _HALF) for size in olds]
    regions = map(Fraction, starts), map(Fraction, ends)
    plans = dict(zip(axes, zip(counts, scales, *regions, strict=True), strict=True))
    return Case("Resize", opset, inputs, attributes, lambda: [_resized(x, plans, attributes)])


def upsample(draw):
    """The early operators sample pixels at their corners, and round up only when they shrink."""
    operator, opset = draw.one(("Upsample", 7), ("Upsample", 9), ("Resize", 10))
    x, kept = _image(draw, draw.version("Resize", 10)[1])
    if x.dtype.name == "bfloat16":
        raise Redraw
    choices = [scale for scale in _SCALES if scale >= 1 or operator == "Resize"]
    scales = np.float32([draw.one(*choices) if axis >= kept else 1 for axis in range(x.ndim)])
    attributes = {"mode": draw.one("nearest", "linear")}

    def oracle():
        y = x
        for axis, scale in enumerate(scales):
            plan = _scaled_size(x.shape[axis], scale), Fraction(float(scale)), 0, 1
            meaning = {"coordinate_transformation_mode": "asymmetric", **attributes}
            meaning["nearest_mode"] = "ceil" if scale < 1 else "floor"
            y = _resized(y, {axis: plan}, meaning)
        return [y]

    if opset == 7:
        return Case(operator, opset, [x], {**attributes, "scales": scales.tolist()}, oracle)
    return Case(operator, opset, [x, scales], attributes, oracle)
