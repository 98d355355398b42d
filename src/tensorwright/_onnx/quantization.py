"""Finding the quantised operands of a node."""

import onnx_ir as ir

from tensorwright._onnx.nodes import operand


def dequantizer_of(node: ir.Node, position: int) -> ir.Node | None:
    """The `DequantizeLinear` that gives an operand, if one does."""
    source = value.producer() if (value := operand(node, position)) else None
    return source if source is not None and source.op_type == "DequantizeLinear" else None
