"""ONNX Runtime's operators on quantised tensors, which static quantisation writes.

Most of them dequantise their operands, apply a float operator, and quantise its result.
"""

from tensorwright._convert.importing.node import Node, Unsupported, Value, rule
from tensorwright._convert.importing.operands import scalar
from tensorwright._convert.importing.rules.activations import leaky_relu
from tensorwright._convert.importing.rules.quantization import integer_product, rounded
from tensorwright._convert.importing.rules.reductions import softmax
from tensorwright._convert.importing.rules.windows import average_pool, global_pool
from tensorwright._ops import nn, unary
from tensorwright._ops.manipulation import concat
from tensorwright.dtypes import Float32, Int32


def _floats(x: Value, scale: Value, zero: Value) -> Value:
    steps = x.cast(Int32) if zero is None else x.cast(Int32) - scalar(zero).cast(Int32)
    return steps.cast(Float32) * scalar(scale)


def _quantized(x: Value, scale: Value, zero: Value, dtype: Value) -> Value:
    return rounded(x / scalar(scale), 0 if zero is None else scalar(zero).cast(Float32), dtype)


@rule("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def arithmetic(node: Node, *operands: Value) -> Value:
    a, b, (scale, zero, *_) = _floats(*operands[:3]), _floats(*operands[3:6]), (*operands[6:], None)
    result = a + b if node.op_type == "QLinearAdd" else a * b
    return _quantized(result, scale, zero, operands[0].dtype)


@rule(
    "com.microsoft.QLinearSigmoid",
    "com.microsoft.QLinearLeakyRelu",
    "com.microsoft.QLinearSoftmax",
    "com.microsoft.QLinearAveragePool",
    "com.microsoft.QLinearGlobalAveragePool",
)
def function(
    node: Node, x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value = None
) -> Value:
    floats = _floats(x, x_scale, x_zero)
    plain = node.as_standard(node.op_type.removeprefix("QLinear"), node.get("opset", 13))
    if plain["channels_last"] or (plain["ceil_mode"] and plain["count_include_pad"]):
        raise Unsupported("its channels are last, or it counts taps that are past the padding")
    if plain.op_type == "Softmax":  # Its kernel has a whole number of steps up to 1.
        steps = softmax(plain, floats) * unary.floor(1 / scalar(scale))
        return rounded(steps, scalar(zero).cast(Float32), x.dtype)
    if plain.op_type == "Sigmoid":
        result = nn.sigmoid(floats)
    elif plain.op_type == "LeakyRelu":
        result = leaky_relu(floats, plain["alpha"])
    else:
        result = (average_pool if plain.op_type == "AveragePool" else global_pool)(plain, floats)
    return _quantized(result, scale, zero, x.dtype)


@rule("com.microsoft.QLinearConcat")
def join(node: Node, scale: Value, zero: Value, *operands: Value) -> Value:
    parts = [_floats(*operands[at : at + 3]) for at in range(0, len(operands), 3)]
    return _quantized(concat(parts, axis=node["axis"]), scale, zero, zero.dtype)


@rule("com.microsoft.QGemm")
def gemm(node: Node, *operands: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, *optional = operands
    bias, scale, zero = [*optional, None, None, None][:3]
    for matrix in (a, b):
        matrix._refine_shape([None, None])
    a, b = a.mT if node["transA"] else a, b.mT if node["transB"] else b
    sums = integer_product(node, a, b, scalar(a_zero), b_zero)
    sums = (sums if bias is None else sums + bias).cast(Float32)
    factor = scalar(a_scale) * node.get("alpha", 1) * b_scale
    if zero is None:
        return sums * factor
    return rounded(sums * (factor / scalar(scale)), scalar(zero).cast(Float32), zero.dtype)
