"""Moving int8 operands of quantised products to uint8, where the int8 kernels would saturate.

Adding 128 to a value and to its zero point changes no result. ONNX Runtime has an option that does
this, but it misses some operators, and fails on weights that are tied or share a zero point.
"""

import numpy as np
import onnx_ir as ir

from tensorwright._engines.onnxruntime.probes import saturates_int8
from tensorwright._onnx.editing import Editor
from tensorwright._onnx.nodes import constant, is_constant, operand, operator
from tensorwright._onnx.types import T, tensor_type

_PLAIN, _SCALED = [(0, 2), (1, 3)], [(0, 2), (3, 5)]
OPERANDS = {
    "DequantizeLinear": [(0, 2)],
    "ConvInteger": _PLAIN,
    "MatMulInteger": _PLAIN,
    "QLinearConv": _SCALED,
    "QLinearMatMul": _SCALED,
    "com.microsoft.QGemm": _SCALED,
    "com.microsoft.DynamicQuantizeMatMul": [(1, 3)],
    "com.microsoft.MatMulIntegerToFloat": [(0, 4), (1, 5)],
    "com.microsoft.QAttention": [(0, 6), (1, 7)],
}
"""The position of each quantised operand and of its zero point. The weights come last."""
_RESULT_ZERO = {"QLinearConv": 7, "QLinearMatMul": 7, "com.microsoft.QGemm": 8}


def may_saturate(node: ir.Node) -> bool:
    """Whether the node is a product with int8 weights, or could be fused into one."""
    weights = operand(node, OPERANDS[operator(node)][-1][0])
    # A convolution's kernel may multiply its operands the other way round.
    is_swapped = "Conv" in node.op_type and tensor_type(node.inputs[0]) == T.INT8
    if weights is None or not (tensor_type(weights) == T.INT8 or is_swapped):
        return False
    is_fusable = node.op_type != "DequantizeLinear" or is_constant(weights)
    return is_fusable and saturates_int8()


def on_unsigned(op: Editor) -> ir.Value:
    """The node's result, computed from uint8 operands."""
    node, name = op.node, operator(op.node)
    inputs = [operand(node, position) for position in range(9)]
    for position, zero_at in OPERANDS[name]:
        if tensor_type(value := inputs[position]) == T.INT8:
            inputs[position], inputs[zero_at] = _raised(op, value), _raised(op, inputs[zero_at])
    if node.op_type == "DequantizeLinear" and operand(node, 2) is None:
        inputs[2] = op("Expand", inputs[2], op("Shape", inputs[1]))
    is_signed = name in _RESULT_ZERO and tensor_type(inputs[_RESULT_ZERO[name]]) == T.INT8
    if is_signed:
        inputs[_RESULT_ZERO[name]] = _raised(op, inputs[_RESULT_ZERO[name]])
    while inputs[-1] is None:
        inputs.pop()
    result = op.again(*inputs)[0]
    return _shifted(op, result, -128, T.INT8) if is_signed else result


def _raised(op: Editor, value: ir.Value | None) -> ir.Value:
    content = np.int8(0) if value is None else constant(value)
    if content is None:
        return _shifted(op, value, 128, T.UINT8)
    return op.stored(np.asarray(content.view(np.uint8) ^ np.uint8(128)))


def _shifted(op: Editor, value: ir.Value | None, offset: int, dtype: ir.DataType) -> ir.Value:
    total = op("Add", op("Cast", value, to=int(T.INT32)), op.constant(offset, T.INT32))
    return op("Cast", total, to=int(dtype))
