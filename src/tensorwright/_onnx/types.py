"""A node's types, as ONNX's schemas and the engines' kernel lists spell them."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import onnx
import onnx_ir as ir

from tensorwright._onnx.nodes import find_schema

T = ir.DataType
FLOATS = frozenset({T.FLOAT16, T.BFLOAT16, T.FLOAT, T.DOUBLE})
SIGNED = frozenset({T.INT8, T.INT16, T.INT32, T.INT64})
INTEGERS = SIGNED | {T.UINT8, T.UINT16, T.UINT32, T.UINT64}

Formals = tuple[tuple[str, bool], ...]
"""For each parameter, its type variable, and whether all that it takes must have one type."""


def spell(declared: ir.TypeProtocol | None) -> str | None:
    """A type such as `seq(tensor(float))`, or `None` if it is unknown or holds a map."""
    if isinstance(declared, ir.TensorType):
        return f"tensor({declared.dtype.name.lower()})"
    if isinstance(declared, ir.SequenceType | ir.OptionalType):
        inner = spell(declared.elem_type)
        return (
            inner and f"{'seq' if isinstance(declared, ir.SequenceType) else 'optional'}({inner})"
        )
    return None


def tensor_type(value: ir.Value | None) -> ir.DataType | None:
    """The element type of a tensor, or `None` for anything else."""
    return value.dtype if value is not None and isinstance(value.type, ir.TensorType) else None


def type_names(node: ir.Node) -> str:
    """The types that the node reads and writes, for a message."""
    values = (value for value in (*node.inputs, *node.outputs) if value is not None)
    spelled = (spell(value.type) or "an unknown type" for value in values if value.name)
    names = (name[7:-1] if name.startswith("tensor(") else name for name in spelled)
    return ", ".join(dict.fromkeys(names))


def pair(
    formals: Sequence[Any], values: Sequence[ir.Value | None]
) -> Iterator[tuple[Any, ir.Value]]:
    """Each value with its formal parameter. The last parameter takes all that are left."""
    for position, value in enumerate(values if formals else ()):
        if value is not None and value.name:
            yield formals[min(position, len(formals) - 1)], value


def bindings(node: ir.Node) -> frozenset[tuple[str, bool, str]]:
    """The type variables of a standard node, each with a type that it is known to take."""
    inputs, outputs = _formals(node.domain, node.op_type, node.version or 1)
    return frozenset(
        (variable, uniform, spelled)
        for (variable, uniform), value in (*pair(inputs, node.inputs), *pair(outputs, node.outputs))
        if (spelled := spell(value.type))
    )


def is_legal(node: ir.Node) -> bool:
    """Whether the standard defines the node's operator for its types and attributes."""
    definition = find_schema(node.domain, node.op_type, node.version or 1)
    if definition is None or not node.attributes.keys() <= definition.attributes.keys():
        return False
    allowed = {c.type_param_str: c.allowed_type_strs for c in definition.type_constraints}
    bound: dict[str, str] = {}
    return all(
        spelled in allowed.get(variable, [variable])
        and (not uniform or bound.setdefault(variable, spelled) == spelled)
        for variable, uniform, spelled in bindings(node)
    )


@cache
def _formals(domain: str, op_type: str, opset: int) -> tuple[Formals, Formals]:
    definition = find_schema(domain, op_type, opset)
    if definition is None:
        return (), ()

    def formals(parameters: Sequence[onnx.defs.OpSchema.FormalParameter]) -> Formals:
        return tuple((parameter.type_str, parameter.is_homogeneous) for parameter in parameters)

    return formals(definition.inputs), formals(definition.outputs)
