"""The unusual forms of common patterns, which the engines' optimisers rewrite wrongly."""

import numpy as np
import onnx_ir as ir

from tensorwright._onnx.nodes import attribute, constant, dims, is_constant, operand

_ARITHMETIC = ("Add", "Mul", "Div", "Pow")
_LONGEST_ACTIVATION = 5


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


def _norm_from(node: ir.Node) -> tuple[ir.Value | None, tuple[ir.Node, ir.Value | None]] | None:
    """The epsilon and the scaling of `x / sqrt(mean + epsilon) * scale`, from its mean."""
    if node.op_type != "ReduceMean" or not (shift := _only_user(node.outputs[0], "Add")):
        return None
    roots = [user for user in shift[0].outputs[0].consumers() if user.op_type == "Sqrt"]
    quotient = _only_user(roots[0].outputs[0], "Div") if roots else None
    scaled = quotient and _only_user(quotient[0].outputs[0], "Mul")
    return (shift[1], scaled) if scaled else None


def widens_a_norm(node: ir.Node) -> bool:
    """Whether a norm's scale gives the result a larger shape than the input has."""
    if not (norm := _norm_from(node)):
        return False
    before, after = dims(node.inputs[0]), dims(norm[1][0].outputs[0])
    return before is not None and after is not None and before != after


def normalizes_unusually(node: ir.Node) -> bool:
    """Whether `x / sqrt(mean + epsilon) * scale + bias` is not a layer norm of the last axis."""
    if not (norm := _norm_from(node)):
        return False
    shape, epsilon, scaled = dims(node.inputs[0]), constant(norm[0]), norm[1]
    square = _producer(node.inputs[0])
    given = constant(operand(node, 1))
    axes = attribute(node, "axes", ()) if given is None else given.ravel().tolist()
    is_last = list(axes) in ([-1], [len(shape or ()) - 1]) and attribute(node, "keepdims", 1)
    power = constant(operand(square, 1)) if square and square.op_type == "Pow" else np.array(2)
    biased = _only_user(scaled[0].outputs[0], "Add")
    width = dims(scaled[1])
    is_vector = width is not None and len(width) == 1 and (width[0] or 0) > 1
    fits = is_vector and len(shape or "??") > 1 and (shape or [None])[-1] in (None, *(width or ()))
    has_odd_bias = (
        biased is not None and len(dims(biased[1]) or "?") == 1 and dims(biased[1]) != width
    )
    is_plain = all(x is not None and x.size == 1 and x.ndim <= 1 for x in (epsilon, power))
    return not (is_last and fits and is_plain and power == 2) or has_odd_bias


def activates_a_scalar(node: ir.Node) -> bool:
    """Whether an activation's input may have no axes, so that a constant of shape [1] adds one."""
    if node.op_type not in ("Erf", "Tanh", "Sigmoid"):
        return False
    recent = [node]
    for _ in range(_LONGEST_ACTIVATION):
        values = [v for user in recent for v in user.inputs if v and not is_constant(v)]
        if any(dims(value) == () for value in values):
            return True
        makers = (value.producer() for value in values)
        recent = [maker for maker in makers if maker and maker.op_type in _ARITHMETIC]
    return False


def is_unusual_layer_norm(node: ir.Node) -> bool:
    """Whether a LayerNormalization has other axes than the last, or broadcasts its weights."""
    if node.op_type != "LayerNormalization":
        return False
    shape = dims(node.inputs[0]) or (None,)
    weights = {dims(value) for value in node.inputs[1:] if value is not None}
    is_last = attribute(node, "axis", -1) in (-1, len(shape) - 1 or -1)
    return not is_last or any(_is_broadcast(weight, shape[-1]) for weight in weights)


def _is_broadcast(shape: tuple[int | None, ...] | None, width: int | None) -> bool:
    return shape is None or len(shape) != 1 or (shape == (1,) and width != 1)


def dequantizes_unusually(node: ir.Node) -> bool:
    """Whether an integer product's scale or bias is more than one number for each column."""
    if node.op_type != "MatMulInteger" or not (scaled := _only_user(node.outputs[0], "Mul")):
        return False
    scales = _producer(scaled[1])
    biased = _only_user(scaled[0].outputs[0], "Add")
    width = (dims(node.inputs[1]) or (None,))[-1]
    has_odd_bias = biased and biased[1] and is_constant(biased[1]) and dims(biased[1]) != (width,)
    factors = [dims(v) for v in (scales.inputs if scales else ()) if v and is_constant(v)]
    return bool(has_odd_bias) or any(shape not in ((), (1,), (width,)) for shape in factors)


def _producer(value: ir.Value | None) -> ir.Node | None:
    return value.producer() if value else None
