"""Quantising, dequantising, and products of quantised values."""

import math

import ml_dtypes
import numpy as np
from onnx import helper

from tests.engines.sweeps.cases import Case, Redraw, wide
from tests.engines.sweeps.windows import convolved, window_attributes

_FIRST_OPSETS = {"int8": 10, "uint8": 10, "int16": 21, "uint16": 21, "int4": 21, "uint4": 21}


def _integer_type(draw, opset):
    name = draw.one(*(name for name, first in _FIRST_OPSETS.items() if opset >= first))
    return np.dtype(getattr(ml_dtypes, name, name))


def _float_type(draw, opset):
    narrow = [np.float16, ml_dtypes.bfloat16] if opset >= 19 else []
    return np.dtype(draw.one(np.float32, np.float32, *narrow))


def _saturated(values, dtype):
    limits = ml_dtypes.iinfo(dtype)
    return np.clip(values, limits.min, limits.max).astype(np.int64).astype(dtype)


def _parameters(draw, opset, shape, real, integer):
    """A scale and a zero point, their attributes, and a way to spread them over `shape`."""
    attributes, sizes, axis, block = {}, (), 1, 1
    if opset >= 13 and draw.chance(0.7):
        if draw.chance(0.7):
            axis = attributes["axis"] = draw.one(*range(-len(shape), len(shape)))
        sizes = (shape[axis],)
        if opset >= 21 and draw.chance():
            block, sizes = attributes.setdefault("block_size", draw.one(2, 3)), list(shape)
            sizes[axis] = math.ceil(shape[axis] / block)
    # Powers of two divide exactly in every type, so ties are true ties.
    scale = np.asarray(2.0 ** np.floor(draw.floats(sizes, float, -3, 2)), real)
    zero = np.asarray(draw.integers(sizes, integer)) if draw.chance(0.7) else None

    def spread(values):
        values = np.zeros(sizes) if values is None else wide(values)
        if "block_size" in attributes:
            return values.take(np.arange(shape[axis]) // block, axis)
        return values.reshape([-1 if at == axis % len(shape) else 1 for at in range(len(shape))])

    return scale, zero, attributes, spread


def quantize(draw):
    opset, _ = draw.version("QuantizeLinear", 10)
    real, integer = _float_type(draw, opset), _integer_type(draw, opset)
    shape = draw.ints(draw.one(2, 3), 2, 5)
    x = (np.round(draw.floats(shape, float, -80, 80)) / 4).astype(real)
    x.flat[0] = draw.one(0, 3e4, -3e4, np.inf, -np.inf)
    scale, zero, attributes, spread = _parameters(draw, opset, shape, real, integer)
    if zero is None and opset >= 21:
        attributes["output_dtype"] = helper.np_dtype_to_tensor_dtype(integer)
    elif zero is None:
        integer = np.dtype(np.uint8)
    y = _saturated(np.rint(wide(x) / spread(scale)) + spread(zero), integer)
    return Case("QuantizeLinear", opset, [x, scale, zero], attributes, lambda: [y])


def dequantize(draw):
    opset, _ = draw.version("DequantizeLinear", 10)
    real, integer = _float_type(draw, opset), _integer_type(draw, opset)
    x = draw.integers(draw.ints(draw.one(2, 3), 2, 5), integer)
    scale, zero, attributes, spread = _parameters(draw, opset, x.shape, real, integer)
    if draw.chance(0.15):
        x, zero = draw.integers(x.shape, np.int32) // 2**14, None
    if opset >= 23 and draw.chance():
        real = _float_type(draw, opset)
        attributes["output_dtype"] = helper.np_dtype_to_tensor_dtype(real)
    y = (wide(x) - spread(zero)) * spread(scale)
    if real == np.float16 and abs(y).max() > 6e4:
        raise Redraw
    return Case("DequantizeLinear", opset, [x, scale, zero], attributes, lambda: [y], real)


def _rounded(values):
    if (abs(values % 1 - 0.5) < 1e-3).any():
        raise Redraw
    return np.rint(values)


def dynamic_quantize(draw):
    x = draw.floats(
        draw.ints(draw.one(1, 2), 1, 5), "float32", *draw.one((-2, 3), (1, 2), (-2, -1))
    )
    low, high = min(wide(x).min(), 0), max(wide(x).max(), 0)
    scale = np.array((high - low) / 255)
    zero = _rounded(-low / scale)
    y = _saturated(_rounded(wide(x) / scale) + zero, np.uint8)
    results = [y, scale, np.array(zero, np.uint8)]
    return Case("DynamicQuantizeLinear", draw.one(11, 21), [x], {}, lambda: results, outputs=3)


def integer_product(draw):
    operator = draw.one("ConvInteger", "QLinearConv", "MatMulInteger", "QLinearMatMul")
    opset, schema = draw.version(operator, 10)
    left, right, result = (np.dtype(draw.one("int8", "uint8")) for _ in range(3))
    count, attributes, is_conv = draw.one(2, 4), {}, "Conv" in operator
    if is_conv:
        rank = draw.one(1, 2)
        attributes = window_attributes(draw, schema, rank, group=[2])
        a = draw.integers([draw.one(1, 2), 2, *draw.ints(rank, 7, 8)], left)
        b = draw.integers([count, 2 // attributes.get("group", 1), *draw.ints(rank, 1, 3)], right)
    else:
        a = draw.integers([*draw.ints(draw.one(1, 2), 1, 3), 9], left)
        b = draw.integers([9, count], right)
    each = draw.one((), (count,))
    a_zero, b_zero = np.asarray(draw.integers((), left)), np.asarray(draw.integers(each, right))
    if operator.endswith("Integer") and draw.chance(0.3):
        a_zero = b_zero = None

    def centred(values, zero):
        zero = wide(0 if zero is None else zero)
        return wide(values) - (zero.reshape(-1, *[1] * (b.ndim - 1)) if is_conv else zero)

    bias = draw.integers([count], np.int16).astype(np.int32) if operator == "QLinearConv" else None
    operands = centred(a, a_zero), centred(b, b_zero)
    sums = convolved(*operands, wide(bias), attributes) if is_conv else np.matmul(*operands)
    if operator.endswith("Integer"):
        return Case(operator, opset, [a, b, a_zero, b_zero], attributes, lambda: [np.int32(sums)])
    a_scale, b_scale, y_scale = (np.asarray(draw.floats(s, "f4", 1, 2)) for s in ((), each, ()))
    y_scale, y_zero = np.asarray(y_scale * 256), np.asarray(draw.integers((), result))
    factor = wide(a_scale) * wide(b_scale) / wide(y_scale)
    factor = factor.reshape(-1, *[1] * (b.ndim - 2))
    y = _saturated(_rounded(sums * factor) + wide(y_zero), result)
    inputs = [a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero, bias]
    return Case(operator, opset, inputs, attributes, lambda: [y])
