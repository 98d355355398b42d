"""Which nodes the fused engine computes correctly."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from tensorwright._engines.fused.operators import OPERATORS
from tensorwright._engines.fused.operators.elementwise import EXPONENTS
from tensorwright._engines.fused.operators.indexing import MOST_INDICES
from tensorwright._engines.fused.operators.registry import ALL_TYPES
from tensorwright._onnx.nodes import constant, find_schema, operand

_NEWEST_OPSET = 29
_TYPES = {ir.DataType.from_numpy(dtype): dtype for dtype in ALL_TYPES}
_INDICES = (ir.DataType.INT32, ir.DataType.INT64)


def refusal(node: ir.Node) -> str | None:
    """Say why `node` cannot be fused, or return `None` if it can."""
    operator = OPERATORS.get(node.op_type)
    if node.domain or (operator is None and node.op_type != "Constant"):
        return "it is not element-wise arithmetic, plain indexing or a simple reduction"
    for value in (*node.inputs, *node.outputs):
        if value is not None and (reason := type_refusal(value)):
            return reason
    if operator is None:
        return "the constant is sparse" if "sparse_value" in node.attributes else None

    opset = node.version or (None if node.graph is None else node.graph.opset_imports.get(""))
    if opset is None or not operator.since <= opset <= _NEWEST_OPSET:
        return f"it knows opsets {operator.since} to {_NEWEST_OPSET} of this operator, not {opset}"
    if unknown := [name for name in node.attributes if name not in operator.attributes]:
        return f"it does not know the attribute {unknown[0]!r}"
    first = operand(node, 0)
    if first is None or first.dtype is None or not _is_well_formed(node, opset):
        return "its inputs, outputs or attributes are not those that the standard defines"
    if _TYPES[first.dtype] not in operator.types:
        return f"it has no {first.dtype.name.lower()} loop for this operator"
    return _special_refusal(node, first.dtype)


def type_refusal(value: ir.Value) -> str | None:
    """Say why no loop can hold `value`, or return `None` if one can."""
    if not isinstance(value.type, ir.TensorType):
        return f"{value.name!r} is not known to be a tensor"
    return None if value.dtype in _TYPES else f"it has no loops for {value.type.dtype.name.lower()}"


def is_reduction(node: ir.Node) -> bool:
    """Whether a fusable node reads more elements than it may write."""
    return node.op_type in OPERATORS and OPERATORS[node.op_type].role == "reduction"


def _is_well_formed(node: ir.Node, opset: int) -> bool:
    schema = find_schema("", node.op_type, opset)
    if schema is None:
        return False
    parameters = [operand(node, position) for position in OPERATORS[node.op_type].parameters]
    given = {name: int(attribute.type) for name, attribute in node.attributes.items()}
    declared: Mapping[str, Any] = schema.attributes  # Its stubs omit that the types are integers.
    defined = {name: int(attribute.type) for name, attribute in declared.items()}
    return (
        schema.min_input <= len(node.inputs) <= schema.max_input
        and schema.min_output <= len(node.outputs) <= schema.max_output
        and None not in node.inputs[: schema.min_input]
        and given.items() <= defined.items()
        and all(name in given for name, each in schema.attributes.items() if each.required)
        and (node.op_type == "Pow" or all(x is None or x.dtype in _INDICES for x in parameters))
    )


def _special_refusal(node: ir.Node, dtype: ir.DataType) -> str | None:
    if node.op_type == "Pow":
        exponent = constant(operand(node, 1))
        if exponent is None or exponent.size != 1 or exponent.item() not in EXPONENTS:
            return f"the exponent is not one of the constants {EXPONENTS}"
    elif node.op_type == "Gather":
        indices = constant(operand(node, 1))
        if indices is None or indices.size > MOST_INDICES:
            return f"the indices are not a constant of at most {MOST_INDICES} elements"
    elif node.op_type in ("Cast", "BitCast"):
        target = node.outputs[0].dtype
        if target is None or target != node.attributes.get_int("to"):
            return "its result is declared as another type than it casts to"
        resized = target == ir.DataType.BOOL or target.bitwidth != dtype.bitwidth
        if node.op_type == "BitCast" and resized:
            return "it reinterprets only numbers of the same width"
    return None
