"""A first look at a model's nodes, which spares most models the cost of loading the compiler."""

from collections import Counter

import onnx_ir as ir

from tensorwright._engines.protocol import Settings
from tensorwright._onnx.host_ops import is_host_op
from tensorwright._onnx.nodes import device, walk
from tensorwright._onnx.operators import words

_PRODUCTS = words("MatMul Gemm Einsum FusedMatMul")
LEAST_WEIGHTS = 1 << 18
"""Without attention, a smaller network gains too little to be worth compiling."""
_MOST_CONVOLUTIONS = 8
"""A network may have a few in front of it."""


def is_product(node: ir.Node) -> bool:
    return node.op_type in _PRODUCTS or node.op_type.endswith("Attention")


def _nodes(model: ir.Model) -> list[ir.Node]:
    return [*walk(model.graph), *(node for body in model.functions.values() for node in walk(body))]


def has_products(model: ir.Model) -> bool:
    return any(map(is_product, _nodes(model)))


def may_gain(model: ir.Model, settings: Settings) -> bool:
    """Whether the model has attention or large products, or lower precision was asked for."""
    nodes = _nodes(model)
    products = sum(map(is_product, nodes))
    attends = products > 2 and any(x.op_type.endswith(("Softmax", "Attention")) for x in nodes)
    tensors = (value.const_value for value in model.graph.initializers.values())
    is_large = sum(tensor.size for tensor in tensors if tensor is not None) >= LEAST_WEIGHTS
    return settings.precision != "float32" or bool(products and (attends or is_large))


def obstacle(model: ir.Model, settings: Settings) -> str | None:
    """Why the model belongs to the other engines, if its nodes alone show that."""
    nodes = _nodes(model)
    operators = Counter(node.op_type for node in nodes)
    if settings.device != "cpu" or any(map(device, nodes)):
        return "it compiles only for the CPU, and only nodes that name no device"
    if any(map(is_host_op, nodes)):
        return "it tokenizes or decodes values that are not the model's own inputs"
    if any("uantize" in name or name.endswith(("Integer", "NBits")) for name in operators):
        return "the model is quantised already"
    if operators["Conv"] + operators["ConvTranspose"] > _MOST_CONVOLUTIONS:
        return "convolutions stay on the native engines"
    return None if any(map(is_product, nodes)) else "the model has no matrix products"
