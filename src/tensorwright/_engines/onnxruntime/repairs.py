"""Faults of ONNX Runtime's kernels that a few extra nodes mend."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import onnx_ir as ir

from tensorwright._engines.onnxruntime.hazards import defuse, hazards
from tensorwright._engines.onnxruntime.probes import locale_for
from tensorwright._engines.onnxruntime.unsigned import OPERANDS, may_saturate, on_unsigned
from tensorwright._onnx import marks
from tensorwright._onnx.editing import Editor
from tensorwright._onnx.nodes import (
    attribute,
    constant,
    dims,
    is_constant,
    operand,
    operator,
    walk,
)
from tensorwright._onnx.operators import words
from tensorwright._onnx.types import FLOATS, T

_LIMB = 2**22
"""Sums of up to 2**31 numbers below this are exact in float64."""
_SIZE_SOURCES = words("Shape Size")
_SIZE_CARRIERS = words("Gather Slice Squeeze Unsqueeze Reshape Identity Cast")
_SIGN_READERS = {("Div", 1), ("Reciprocal", 0), ("Pow", 0), ("BitCast", 0)}
_SIGN_CARRIERS = _SIZE_CARRIERS | words("""Transpose Concat Expand Split Tile Flatten Where Neg Mul
    Div Add Sub Sqrt Floor Ceil Round""")


class Repair(NamedTuple):
    """A fault, the nodes that have it, and what to write in their place."""

    operators: frozenset[str]
    applies: Callable[[ir.Node], bool]
    fault: str
    rewrite: Callable[[Editor], ir.Value]
    first_opset: int = 11
    """The earliest whose operators the rewrite can be written in."""


def holds_sizes(value: ir.Value | None) -> bool:
    """Whether the value is only sizes of one tensor, which are small even multiplied together."""
    while value is not None and (producer := value.producer()):
        if operator(producer) not in _SIZE_CARRIERS or value.dtype not in (T.INT32, T.INT64):
            return operator(producer) in _SIZE_SOURCES
        value = producer.inputs[0]
    return False


def _may_overflow(node: ir.Node) -> bool:
    dividend, divisor = node.inputs
    if node.outputs[0].dtype not in (T.INT32, T.INT64):
        return False
    if holds_sizes(dividend) or holds_sizes(divisor):
        return False
    known = constant(divisor)
    return known is None or bool((known == -1).any())


def _divide_without_overflow(op: Editor) -> ir.Value:
    dividend, divisor = op.node.inputs
    dtype = op.node.outputs[0].dtype
    minus_one = op.constant(-1, dtype)
    sign = op("Where", op("Equal", divisor, minus_one), minus_one, op.constant(1, dtype))
    return op("Mul", op.again(dividend, op("Mul", divisor, sign))[0], sign)


def _sums_wide_integers(node: ir.Node) -> bool:
    data = node.inputs[0]
    if data is None or data.dtype not in (T.INT32, T.INT64) or holds_sizes(data):
        return False
    producer = data.producer()
    source = producer.inputs[0] if producer and operator(producer) == "Cast" else None
    narrow = source is not None and source.dtype in (T.BOOL, T.INT8, T.UINT8, T.INT16, T.UINT16)
    return not (narrow and data.dtype == T.INT64)


def _sum_in_limbs(op: Editor) -> ir.Value:
    node, data = op.node, op.node.inputs[0]
    assert data is not None
    rest = op("Abs", data) if node.op_type == "ReduceL1" else data
    rest = op.cast(op("Mul", data, data) if node.op_type == "ReduceSumSquare" else rest, T.INT64)
    # From opset 13 to 17, only ReduceSum takes its axes as an input.
    moved = 13 <= (node.version or 1) < 18 and "axes" in node.attributes
    axes = [op.constant(node.attributes.pop("axes").value)] if moved else []
    limb, sums = op.constant(_LIMB), []
    for _ in range(2 if data.dtype == T.INT64 else 1):
        low = op("Mod", rest, limb)
        sums.append(op.again(low, *axes, op_type="ReduceSum")[0])
        rest = op("Div", op("Sub", rest, low), limb)
    total = op.again(rest, *axes, op_type="ReduceSum")[0]
    for low in reversed(sums):
        total = op("Add", op("Mul", total, limb), low)
    return op.cast(total, data.dtype)


def _reads_floats(node: ir.Node) -> bool:
    return node.inputs[0] is not None and node.inputs[0].dtype in FLOATS


def _extreme_with_nan(op: Editor) -> ir.Value:
    # A sum of magnitudes is NaN just when one of them is.
    magnitude = op.again(op_type="ReduceL1")[0]
    return op("Where", op("IsNaN", magnitude), magnitude, op.again()[0])


def _position_with_nan(op: Editor) -> ir.Value:
    node, data = op.node, op.node.inputs[0]
    axes, keepdims = [attribute(node, "axis", 0)], attribute(node, "keepdims", 1)
    flags = op.cast(op("IsNaN", data), T.INT32)
    if (node.version or 1) < 18:
        found = op("ReduceMax", flags, axes=axes, keepdims=keepdims)
    else:
        found = op("ReduceMax", flags, op.constant(axes), keepdims=keepdims)
    first_nan = op.again(flags, op_type="ArgMax")[0]
    return op("Where", op.cast(found, T.BOOL), first_nan, op.again()[0])


def _shows_sign_of_zero(node: ir.Node) -> bool:
    """Whether a -0.0 that the node selects could reach a division, and so become an infinity."""
    chosen = constant(node.inputs[1])
    if node.outputs[0].dtype not in FLOATS or (chosen is not None and chosen.all()):
        return False
    pending, seen = [node], {node}
    while pending:
        for user, position in (use for value in pending.pop().outputs for use in value.uses()):
            if (operator(user), position) in _SIGN_READERS:
                return True
            if operator(user) in _SIGN_CARRIERS and user not in seen:
                seen.add(user)
                pending.append(user)
    return False


def _select_with_sign(op: Editor) -> ir.Value:
    condition, first, second = op.node.inputs
    chosen = op.again()[0]
    inverse = op("Where", condition, op("Reciprocal", first), op("Reciprocal", second))
    zero = op("Equal", chosen, op.constant(0, op.node.outputs[0].dtype))
    # Only the last operand keeps its sign, and a Not here would be optimised into a swap.
    return op(
        "Where", op("Xor", zero, op.constant(True, T.BOOL)), chosen, op("Reciprocal", inverse)
    )


def _transform_in_double(op: Editor) -> ir.Value:
    inputs = [v and (op.cast(v, T.DOUBLE) if v.dtype == T.FLOAT else v) for v in op.node.inputs]
    return op.cast(op.again(*inputs)[0], T.FLOAT)


def _has_odd_length(node: ir.Node) -> bool:
    """Whether a float32 Fourier transform may have a length that is not a power of two."""
    if node.op_type == "STFT":
        given, window = constant(operand(node, 3)), dims(operand(node, 2))
        lengths = [window[0] if window else None] if given is None else [given.item()]
    else:
        given = constant(operand(node, 1))
        lengths = (
            list((dims(node.inputs[0]) or (None,) * 3)[:-1]) if given is None else [given.item()]
        )
    odd = any(length is None or length.bit_count() != 1 for length in lengths)
    return odd and node.outputs[0].dtype == T.FLOAT


def _with_attribute(op: Editor, attribute: ir.Attr) -> ir.Value:
    op.node.attributes.add(attribute)
    return op.again()[0]


def _has_open_rows(node: ir.Node) -> bool:
    shape = dims(node.inputs[0]) or ()
    return len(shape) == 2 and shape[0] is None


def _normalize_strings(op: Editor) -> ir.Value:
    """With a locale that exists, and on a matrix that is seen to have the one row that it must."""
    node, [text] = op.node, op.node.inputs
    node.attributes.add(ir.AttrString("locale", locale_for(node) or ""))
    if _has_open_rows(node):
        columns = op("Gather", op("Shape", text), op.constant([1]))
        text = op("Flatten", op("Reshape", text, columns), axis=0)
    return op.again(text)[0]


def _may_show_small_results(node: ir.Node) -> bool:
    """Whether a sigmoid is more than half of a SiLU or QuickGelu, which the engine fuses."""
    [x], [y] = node.inputs, node.outputs
    scaling = x.producer() if x else None
    gated = {x, *(scaling.inputs if scaling and scaling.op_type == "Mul" else ())}
    gated = {value for value in gated if value and not is_constant(value)}
    users = y.consumers()
    is_activation = all(x.op_type == "Mul" and not gated.isdisjoint(x.inputs) for x in users)
    return y.dtype in FLOATS and (y.is_graph_output() or not is_activation)


def _sigmoid_by_exp(op: Editor) -> ir.Value:
    [x], dtype = op.node.inputs, op.node.outputs[0].dtype
    assert x is not None
    wide = T.DOUBLE if dtype == T.DOUBLE else T.FLOAT
    y = op("Reciprocal", op("Add", op("Exp", op("Neg", op.cast(x, wide))), op.constant(1, wide)))
    return y if wide == dtype else op.cast(y, dtype)


REPAIRS = (
    Repair(
        words("Sigmoid"),
        _may_show_small_results,
        "it rounds small results to 0",
        _sigmoid_by_exp,
        7,
    ),
    Repair(
        frozenset(OPERANDS), may_saturate, "its int8 sums saturate on this CPU", on_unsigned, 10
    ),
    Repair(
        words("StringNormalizer"),
        lambda node: attribute(node, "locale") != locale_for(node) or _has_open_rows(node),
        "its default locale is often missing",
        _normalize_strings,
        10,
    ),
    Repair(
        words("SplitToSequence"),
        lambda node: operand(node, 1) is not None and attribute(node, "keepdims") == 0,
        "it heeds keepdims beside a split",
        lambda op: _with_attribute(op, ir.AttrInt64("keepdims", 1)),
    ),
    Repair(words("Where"), _shows_sign_of_zero, "it turns -0.0 into 0.0", _select_with_sign),
    Repair(
        words("DFT STFT"),
        _has_odd_length,
        "it loses bits at lengths that are not powers of two",
        _transform_in_double,
    ),
    Repair(words("Div"), _may_overflow, "MIN / -1 kills the process", _divide_without_overflow),
    Repair(
        words("ReduceSum ReduceL1 ReduceSumSquare"),
        _sums_wide_integers,
        "it sums integers in float64",
        _sum_in_limbs,
    ),
    Repair(words("ReduceMax ReduceMin"), _reads_floats, "it skips NaN", _extreme_with_nan),
    Repair(words("ArgMax ArgMin"), _reads_floats, "it skips NaN", _position_with_nan),
)
_BY_OPERATOR = {name: repair for repair in REPAIRS for name in repair.operators}


def repair_for(node: ir.Node) -> Repair | None:
    """The repair that `node` needs. An exporter that allowed for the fault marks its node."""
    repair = _BY_OPERATOR.get(operator(node))
    if repair is None or marks.EXACT in node.metadata_props:
        return None
    has_one_result = sum(bool(value.name) for value in node.outputs) == 1
    return repair if has_one_result and repair.applies(node) else None


def repaired(model: ir.Model) -> tuple[ir.Model, list[str]]:
    """The model with its repairs, which is a copy if it needs any, and a line on each kind."""
    if not any(repair_for(node) or hazards(node) for node in walk(model.graph)):
        return model, []
    model, notes = model.clone(), []
    for node, repair in [(node, repair_for(node)) for node in walk(model.graph)]:
        notes += [(node.op_type, f"raises if an input {fault}") for _, fault in hazards(node)[:1]]
        defuse(node)
        if repair:
            notes.append((node.op_type, f"mended: {repair.fault}"))
            op = Editor(node)
            op.replace(repair.rewrite(op))
    for graph in (model.graph, *model.graph.subgraphs()):  # The weights that were replaced.
        for name, value in list(graph.initializers.items()):
            if not (value.uses() or value.is_graph_input() or value.is_graph_output()):
                del graph.initializers[name]
    return model, [f"{name} x{count} {what}" for (name, what), count in Counter(notes).items()]
