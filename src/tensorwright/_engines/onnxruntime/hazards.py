"""Inputs on which a kernel of ONNX Runtime's kills the process or is wrong, turned into errors."""

import onnx_ir as ir

from tensorwright._onnx.editing import Editor
from tensorwright._onnx.nodes import constant, dims, is_constant, operand, operator
from tensorwright._onnx.resizing import RESIZES, scales_operand
from tensorwright._onnx.types import T

_NOT_EMPTY = {"LSTM": (0, 1, 2), "GRU": (0, 1, 2), "Unique": (0,), "STFT": (2,)}
_POSITIVE = {"STFT": (1, 3)}
_KEEPS_SIZE = "has a scale that leaves the size as it is"


def hazards(node: ir.Node) -> list[tuple[int, str]]:
    """The positions of the inputs that a call could make fatal, and what would be wrong."""
    name = operator(node)
    filled = _NOT_EMPTY.get(name, ())
    if name == "InstanceNormalization" and node.outputs[0].dtype == T.FLOAT16:
        filled = (0,)
    if name == "Unique" and "axis" not in node.attributes:
        filled = ()
    found = [
        (position, "is empty")
        for position in filled
        if (value := operand(node, position)) and not all(dims(value) or [value.shape is not None])
    ]
    for position in _POSITIVE.get(name, ()):
        stored = constant(value := operand(node, position))
        if value is not None and (stored is None or (stored < 1).any()):
            found.append((position, "is not positive"))
    scales = scales_operand(node) if name in RESIZES else None
    if scales is not None and not is_constant(scales) and (node.version or 1) >= 9:
        found.append((node.inputs.index(scales), _KEEPS_SIZE))
    return found


def _is_fatal(op: Editor, value: ir.Value | None, fault: str) -> ir.Value:
    def real(x: ir.Value | None) -> ir.Value:
        return op("Cast", x, to=int(T.FLOAT))

    def total(x: ir.Value) -> ir.Value:
        return op("ReduceL1", x, keepdims=0)

    one = op.constant(1, T.FLOAT)
    if fault == _KEEPS_SIZE:
        old = real(op("Shape", op.node.inputs[0]))
        growth = total(op("Sub", op("Floor", op("Mul", old, value)), old))
        return op(
            "And", op("Less", growth, one), op("Cast", total(op("Sub", value, one)), to=int(T.BOOL))
        )
    amount = op("Size", value) if fault == "is empty" else op("Cast", value, to=int(T.INT64))
    return op("Less", real(amount), one)


def defuse(node: ir.Node) -> None:
    """Make each such input wait for a gather that is out of range if the input is fatal."""
    op = Editor(node)
    for position, fault in hazards(node):
        value = node.inputs[position]
        fatal = _is_fatal(op, value, fault)
        zero = op("Gather", op.constant([0]), op("Cast", fatal, to=int(T.INT64)))
        gather = zero.producer()
        assert gather is not None
        gather.name = f"{gather.name}: input {position} of {node.op_type} {fault}"
        checked = op("Reshape", value, op("Add", op("Shape", value), zero))
        checked.type = value.type if value else None
        node.replace_input_with(position, checked)
