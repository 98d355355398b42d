"""What a model's graph says about the cost of a call."""

import onnx_ir as ir

from tensorwright._onnx.nodes import subgraphs
from tensorwright._onnx.operators import MATRIX_PRODUCTS, SHAPE_READERS, SIZING_OPERANDS
from tensorwright._tensor import Signature

_KEEP_SIZES = ("Transpose", "Cast", "DequantizeLinear")


def has_steady_cost(model: ir.Model, signature: Signature) -> bool:
    """Whether no input's values can change how much work the model does.

    Only then does one quick call show that the next of the same shapes will be quick too.
    """
    if not all(field.dtype._bits for field in signature.inputs.values()):
        return False
    graph = model.graph
    varying = set(graph.inputs)
    for node in graph:
        kind = node.op_type
        if subgraphs(node) or node.domain not in ("", "ai.onnx.ml") or "Sequence" in kind:
            return False
        if not varying.isdisjoint(node.inputs[SIZING_OPERANDS.get(kind, slice(0))]):
            return False
        reads_elements = kind not in SHAPE_READERS and not varying.isdisjoint(node.inputs)
        if reads_elements or kind.startswith("Random"):
            varying.update(node.outputs)
    return True


def widest_product(model: ir.Model) -> int:
    """The longest side of any weight matrix, which is how wide the model's activations get."""
    weights = (
        _stored(value)
        for node in model.graph
        if node.op_type in MATRIX_PRODUCTS
        for value in node.inputs
        if value is not None
    )
    return max((max(w.shape.numpy(), default=1) for w in weights if w is not None), default=1)


def _stored(value: ir.Value) -> ir.TensorProtocol | None:
    """The weight that `value` is, perhaps turned or widened as a checkpoint's are."""
    while (node := value.producer()) and node.op_type in _KEEP_SIZES and node.inputs[0]:
        value = node.inputs[0]
    return value.const_value
