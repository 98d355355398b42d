"""The unusual forms of common patterns, which ONNX Runtime's optimisers rewrite wrongly."""

import numpy as np
import onnx_ir as ir

from tensorwright._onnx.nodes import attribute, constant, dims, is_constant, operand


def has_empty_operand(node: ir.Node) -> bool:
    values = (*node.inputs, *node.outputs)
    return any(value and not is_constant(value) and 0 in (dims(value) or ()) for value in values)


def may_multiply_a_vector(node: ir.Node) -> bool:
    """Whether a product has an operand that is fused into it, and one that may have one axis."""
    if node.op_type != "MatMul" or not any(_source(v) == "Transpose" for v in node.inputs):
        return False
    return any(_least_rank(value) < 2 for value in node.inputs)


def _source(value: ir.Value | None) -> str | None:
    """The operator that makes the value, behind any cast or scaling."""
    producer = value.producer() if value else None
    if producer is not None and producer.op_type in ("Cast", "Identity", "Mul", "Div"):
        moving = [v for v in producer.inputs if v is not None and not is_constant(v)]
        return _source(moving[0]) if len(moving) == 1 else producer.op_type
    return producer.op_type if producer else None


def _least_rank(value: ir.Value | None, depth: int = 8) -> int:
    if (shape := dims(value)) is not None:
        return len(shape)
    producer = value.producer() if value and depth else None
    if producer is not None and producer.op_type == "Transpose":
        return len(attribute(producer, "perm", ()))
    if producer is not None and producer.op_type in ("Add", "Mul", "Div", "Cast", "Softmax"):
        return max(_least_rank(operand, depth - 1) for operand in producer.inputs)
    return 0


def _only_user(value: ir.Value, op_type: str) -> tuple[ir.Node, ir.Value | None] | None:
    """The node of this type that reads the value, behind any cast, and its other operand."""
    for user, position in value.uses():
        if user.op_type == "Cast":
            return _only_user(user.outputs[0], op_type)
        if user.op_type == op_type:
            return user, user.inputs[1 - position]
    return None


def normalizes_unusually(node: ir.Node) -> bool:
    """Whether `x / sqrt(mean + epsilon) * scale + bias` is not a layer norm of the last axis."""
    if node.op_type != "ReduceMean" or not (shift := _only_user(node.outputs[0], "Add")):
        return False
    roots = [user for user in shift[0].outputs[0].consumers() if user.op_type == "Sqrt"]
    quotient = _only_user(roots[0].outputs[0], "Div") if roots else None
    scaled = quotient and _only_user(quotient[0].outputs[0], "Mul")
    if not scaled:
        return False
    shape, epsilon, square = dims(node.inputs[0]), constant(shift[1]), _producer(node.inputs[0])
    axes = attribute(node, "axes") or np.ravel(constant(operand(node, 1))).tolist()
    is_last = list(axes) in ([-1], [len(shape or ()) - 1]) and attribute(node, "keepdims", 1)
    power = constant(operand(square, 1)) if square and square.op_type == "Pow" else np.array(2)
    biased = _only_user(scaled[0].outputs[0], "Add")
    width = dims(scaled[1])
    is_vector = width is not None and len(width) == 1 and (width[0] or 0) > 1
    fits = is_vector and (shape or [None])[-1] in (None, *(width or ()))
    has_odd_bias = (
        biased is not None and len(dims(biased[1]) or "?") == 1 and dims(biased[1]) != width
    )
    is_plain = all(x is not None and x.size == 1 and x.ndim <= 1 for x in (epsilon, power))
    return not (is_last and fits and is_plain and power == 2) or has_odd_bias


def _producer(value: ir.Value | None) -> ir.Node | None:
    return value.producer() if value else None
