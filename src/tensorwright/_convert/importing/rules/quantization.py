"""Linear quantisation, and ONNX Runtime's products of quantised weights."""

from tensorwright._convert.importing.node import Node, Unsupported, Value, rule
from tensorwright._convert.importing.operands import (
    fixed_size,
    on_axis,
    onnx_dtype,
    rank,
    reduce,
    scalar,
    size,
    sizes,
    widened,
)
from tensorwright._convert.importing.rules.windows import convolution
from tensorwright._ops import unary
from tensorwright._ops.binary import maximum, minimum
from tensorwright._ops.creation import arange
from tensorwright._ops.manipulation import along, reshape, stack
from tensorwright._ops.selection import where
from tensorwright.dtypes import Float32, Int8, Int32, UInt8


def _spread(node: Node, parameter: Value, x: Value) -> Value:
    """A scale or a zero point, for the tensor, for each slice or for each block, to broadcast."""
    axis, block = node.get("axis", 1), node["block_size"]
    if block:
        return along(parameter, axis, arange(size(x, axis)) // block)
    if parameter._spec.dims in ((), (1,)):
        return scalar(parameter)
    if rank(parameter) > 1:
        raise Unsupported("a scale or a zero point without blocks is neither a scalar nor a vector")
    return on_axis(parameter, axis, rank(x))


def rounded(x: Value, zero: Value, dtype: Value) -> Value:
    return unary.clip(unary.round(x) + zero, int(dtype.min), int(dtype.max)).cast(dtype)


@rule("QuantizeLinear")
def quantize(node: Node, x: Value, scale: Value, zero: Value = None) -> Value:
    node.ignore("saturate")
    stated = node["output_dtype"]
    dtype = onnx_dtype(stated) if stated else UInt8 if zero is None else zero.dtype
    if not dtype.is_integer or node["precision"] or x.dtype is not scale.dtype:
        raise Unsupported(f"it divides {x.dtype} by {scale.dtype} to give {dtype}")
    offset = 0 if zero is None else _spread(node, zero, x).cast(Float32)
    return rounded(widened(x / _spread(node, scale, x)), offset, dtype)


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
    zero = rounded(-low / scale, 0, UInt8)
    return rounded(x / scale, zero.cast(Float32), UInt8), scale, zero


@rule("MatMulInteger")
def integer_product(
    node: Node, a: Value, b: Value, a_zero: Value = None, b_zero: Value = None
) -> Value:
    a, b = a.cast(Int32), b.cast(Int32)
    if a_zero is not None:
        a = a - (a_zero[:, None] if a_zero.rank == 1 < rank(a) else a_zero).cast(Int32)
    return a @ (b if b_zero is None else b - b_zero.cast(Int32))


@rule("com.microsoft.MatMulIntegerToFloat")
def scaled_integer_product(
    node: Node,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value = None,
    b_zero: Value = None,
    bias: Value = None,
) -> Value:
    if a_scale._spec.dims not in ((), (1,)) or rank(b_scale) > 1:
        raise Unsupported("it has more than one scale for its activations or for a column")
    sums = integer_product(node, a, b, None if a_zero is None else scalar(a_zero), b_zero)
    product = (sums.cast(Float32) * (widened(scalar(a_scale)) * widened(b_scale))).cast(
        b_scale.dtype
    )
    return product if bias is None else product + bias


@rule("com.microsoft.DynamicQuantizeMatMul")
def dynamically_quantized_product(
    node: Node, x: Value, b: Value, b_scale: Value, b_zero: Value = None, bias: Value = None
) -> Value:
    a, scale, zero = quantize_dynamically(node, x)
    return scaled_integer_product(node, a, b, scale, b_scale, zero, b_zero, bias)


@rule("com.microsoft.MatMulNBits")
def block_product(
    node: Node,
    x: Value,
    values: Value,
    scales: Value,
    zeros: Value = None,
    groups: Value = None,
    bias: Value = None,
) -> Value:
    node.ignore("accuracy_level")  # It only allows less precision.
    inputs, outputs, block, bits = node["K"], node["N"], node["block_size"], node.get("bits", 4)
    if groups is not None or bits not in (2, 4, 8):
        raise Unsupported(
            "its inputs are grouped by an index" if bits in (2, 4, 8) else f"it has {bits} bits"
        )
    count = -(-inputs // block)
    steps = _unpacked(reshape(values, [outputs, count * block * bits // 8]), bits)
    if zeros is not None:
        zeros = reshape(zeros, [outputs, -1])
        zeros = _unpacked(zeros, bits)[:, :count] if zeros.dtype is UInt8 else zeros
    zero = 1 << bits - 1 if zeros is None else zeros
    weights = _from_blocks(steps, reshape(scales, [outputs, count]), zero, block)
    product = (x.cast(Float32) @ weights[:, :inputs].mT).cast(x.dtype)
    return product if bias is None else product + bias


@rule("com.microsoft.GatherBlockQuantized")
def block_lookup(
    node: Node, table: Value, indices: Value, scales: Value, zeros: Value = None
) -> Value:
    bits, block = node.get("bits", 4), node.get("block_size", 128)
    is_by_row = node.get("gather_axis", 0) in (0, -2) and node.get("quantize_axis", 1) in (1, -1)
    is_packed, count = table.dtype is UInt8, fixed_size(scales, -1, "the number of blocks")
    width = fixed_size(table, -1, "the table's width") * (8 // bits if is_packed else 1)
    if not (is_by_row and rank(table) == 2 and bits in (4, 8) and width == count * block):
        raise Unsupported("it does not look up rows that are whole blocks")

    def rows(x: Value) -> Value:
        return _unpacked(x[indices], bits) if is_packed else x.cast(Int8)[indices]

    zero = (1 << bits - 1) * is_packed if zeros is None else rows(zeros)[..., :count]
    return _from_blocks(rows(table), scales[indices], zero, block).cast(scales.dtype)


def _unpacked(packed: Value, bits: int) -> Value:
    """A byte for each value along the last axis. A byte's first value is in its low bits."""
    if bits == 8:
        return packed
    parts = [(packed >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)]
    return reshape(stack(parts, axis=-1), [*sizes(packed)[:-1], size(packed, -1) * len(parts)])


def _from_blocks(steps: Value, scales: Value, zeros: Value, block: int) -> Value:
    """The floats of blocks that lie along the last axis."""
    zeros = zeros if isinstance(zeros, int) else zeros.cast(Float32)[..., None]
    blocks = reshape(steps.cast(Float32), [*sizes(scales), block])
    return reshape((blocks - zeros) * scales.cast(Float32)[..., None], sizes(steps))


@rule("ConvInteger")
def integer_convolution(
    node: Node, x: Value, weights: Value, x_zero: Value = None, zero: Value = None, *bias: Value
) -> Value:
    x, weights = x.cast(Int32), weights.cast(Int32)
    if x_zero is not None:
        x = x - scalar(x_zero).cast(Int32)
    if zero is not None:
        weights = weights - _by_filter(zero, 0, weights).cast(Int32)
    if window := node["kernel_shape"]:
        weights._refine_shape([None, None, *window])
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
    return rounded(sums.cast(Float32) * factor, zero.cast(Float32), zero.dtype)
