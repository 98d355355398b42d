"""Linear quantisation to 8 and 16 bits."""

from tensorwright._convert.importing.node import Node, Unsupported, Value, rule
from tensorwright._convert.importing.operands import (
    on_axis,
    onnx_dtype,
    rank,
    reduce,
    scalar,
    size,
    widened,
)
from tensorwright._convert.importing.rules.windows import convolution
from tensorwright._ops import unary
from tensorwright._ops.binary import maximum, minimum
from tensorwright._ops.creation import arange
from tensorwright._ops.manipulation import along
from tensorwright._ops.selection import where
from tensorwright.dtypes import Float32, Int32, UInt8


def _spread(node: Node, parameter: Value, x: Value) -> Value:
    """A scale or a zero point, for the tensor, for each slice or for each block, to broadcast."""
    axis, block = node.get("axis", 1), node["block_size"]
    if block:
        return along(parameter, axis, arange(size(x, axis)) // block)
    if parameter._spec.dims in ((), (1,)):
        return scalar(parameter)
    return on_axis(parameter, axis, rank(x))


def _rounded(x: Value, zero: Value, dtype: Value) -> Value:
    return unary.clip(unary.round(x) + zero, int(dtype.min), int(dtype.max)).cast(dtype)


@rule("QuantizeLinear")
def quantize(node: Node, x: Value, scale: Value, zero: Value = None) -> Value:
    node.ignore("saturate")
    stated = node["output_dtype"]
    dtype = onnx_dtype(stated) if stated else UInt8 if zero is None else zero.dtype
    if not dtype.is_integer or node["precision"] or x.dtype is not scale.dtype:
        raise Unsupported(f"it divides {x.dtype} by {scale.dtype} to give {dtype}")
    offset = 0 if zero is None else _spread(node, zero, x).cast(Float32)
    return _rounded(widened(x / _spread(node, scale, x)), offset, dtype)


@rule("DequantizeLinear")
def dequantize(node: Node, x: Value, scale: Value, zero: Value = None) -> Value:
    dtype = onnx_dtype(node["output_dtype"]) if node["output_dtype"] else scale.dtype
    exact = Int32 if x.dtype.is_integer else Float32
    steps = x.cast(exact) if zero is None else x.cast(exact) - _spread(node, zero.cast(exact), x)
    return (steps.cast(Float32) * _spread(node, scale.cast(Float32), x)).cast(dtype)


@rule("DynamicQuantizeLinear")
def quantize_dynamically(node: Node, x: Value) -> Value:
    low = minimum(reduce("Min", x, None, keepdims=False), 0)
    high = maximum(reduce("Max", x, None, keepdims=False), 0)
    scale = where(high == low, 1, (high - low) / 255)
    zero = _rounded(-low / scale, 0, UInt8)
    return _rounded(x / scale, zero.cast(Float32), UInt8), scale, zero


@rule("MatMulInteger")
def integer_product(
    node: Node, a: Value, b: Value, a_zero: Value = None, b_zero: Value = None
) -> Value:
    a, b = a.cast(Int32), b.cast(Int32)
    if a_zero is not None:
        a = a - (a_zero[:, None] if a_zero.rank == 1 < rank(a) else a_zero).cast(Int32)
    return a @ (b if b_zero is None else b - b_zero.cast(Int32))


@rule("ConvInteger")
def integer_convolution(
    node: Node, x: Value, weights: Value, x_zero: Value = None, zero: Value = None, *bias: Value
) -> Value:
    x, weights = x.cast(Int32), weights.cast(Int32)
    if x_zero is not None:
        x = x - scalar(x_zero).cast(Int32)
    if zero is not None:
        weights = weights - _by_filter(zero, 0, weights).cast(Int32)
    return convolution(node, x, weights, *bias)


def _by_filter(parameter: Value, axis: int, x: Value) -> Value:
    return parameter if parameter.rank == 0 else on_axis(parameter, axis, rank(x))


@rule("QLinearConv", "QLinearMatMul")
def quantized_product(node: Node, *operands: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero, *bias = operands
    if node.op_type == "QLinearConv":
        sums = integer_convolution(node, a, b, a_zero, b_zero, *bias)
        b_scale = _by_filter(b_scale, 1, sums)
    else:
        sums = integer_product(node, a, b, a_zero, b_zero)
        a_scale = a_scale[:, None] if a_scale.rank == 1 < rank(a) else a_scale
    factor = a_scale.cast(Float32) * b_scale.cast(Float32) / scale.cast(Float32)
    return _rounded(sums.cast(Float32) * factor, zero.cast(Float32), zero.dtype)
