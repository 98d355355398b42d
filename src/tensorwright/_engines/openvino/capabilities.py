"""What OpenVINO computes correctly. It ignores whatever it does not know, so this is an allow-list.

It holds integers in 32 bits and mishandles some values. The rules say where, and `guards` keeps
every call inside those limits.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir

from tensorwright._engines.openvino.ranges import INT32_MAX, stored_range
from tensorwright._onnx import marks
from tensorwright._onnx.nodes import (
    attribute,
    constant,
    dims,
    is_constant,
    is_dilated,
    is_heavy,
    operand,
    operator,
    schema,
)
from tensorwright._onnx.odd_patterns import widens_a_norm
from tensorwright._onnx.operators import words
from tensorwright._onnx.resizing import known_scales, scales_operand
from tensorwright._onnx.types import INTEGERS, T, is_legal, tensor_type
from tensorwright._onnx.windows import has_same_padding, may_hold_only_padding, misleads_inference

FLOAT = frozenset({T.FLOAT, T.FLOAT16, T.BFLOAT16})
NUMBER = FLOAT | INTEGERS
ANY_TYPE = NUMBER | {T.BOOL}
INDEX = frozenset({T.INT32, T.INT64})
FIRST_OPSET, LAST_OPSET = 7, 28


@dataclass(frozen=True)
class Rule:
    """Nodes that OpenVINO may be given."""

    operators: str
    types: frozenset[ir.DataType]
    """Of the first input."""
    attributes: str = ""
    """Those that may have any value. All others must be in `choices`, or have their default."""
    choices: Mapping[str, tuple[object, ...]] = field(default_factory=dict)
    fixed: tuple[int, ...] = ()
    """The inputs that must be constants."""
    outputs: int | None = None
    """How many of the outputs may be used."""
    keeps_nan: bool = False
    """Whether it is right on NaN and the infinities. If not, a guard keeps them out."""
    unless: tuple[tuple[Callable[[ir.Node], object], str], ...] = ()


def _crops(node: ir.Node) -> bool:
    pads = attribute(node, "pads") or constant(operand(node, 1))
    return pads is not None and min(pads, default=0) < 0


def _uses(*positions: int) -> Callable[[ir.Node], bool]:
    return lambda node: any(operand(node, position) is not None for position in positions)


def _counts_in_fractions(node: ir.Node) -> bool:
    start, step = constant(node.inputs[0]), constant(node.inputs[2])
    whole = start is not None and step is not None and start % 1 == 0 and step == 1
    return node.outputs[0].dtype == T.FLOAT and not whole


def _may_split_unevenly(node: ir.Node) -> bool:
    shape = dims(node.inputs[0])
    length = shape[attribute(node, "axis", 0)] if shape else None
    is_equal = operand(node, 1) is None and "split" not in node.attributes
    is_open = length is None and "num_outputs" in node.attributes
    return is_equal and (is_open or (length or 0) % len(node.outputs) > 0)


def _keeps_a_scaled_size(node: ir.Node) -> bool:
    lengths = dict(enumerate(dims(node.inputs[0]) or ()))
    # An open axis may be as short as 1, where only a cubic filter shows the scale.
    shortest = 1 if attribute(node, "mode") == "cubic" else 2
    scales = known_scales(node).items()
    return any(1 < scale < 1 + 1 / (lengths.get(axis) or shortest) for axis, scale in scales)


_WINDOW = "auto_pad kernel_shape pads strides"
_REDUCTION = "axes keepdims noop_with_empty_axes"
_RECURRENT = "direction hidden_size"
_CROPS = (_crops, "a negative pad that exceeds its axis kills the process")
_SELECTS_BOOLEANS = (lambda node: node.outputs[0].dtype == T.BOOL, "it cannot select Booleans")
_OPEN_AXES = (
    lambda node: operand(node, 1) and None in (dims(node.inputs[1]) or (None,)),
    "it needs to know how many axes there are",
)
_WIDENED_NORM = (widens_a_norm, "it fuses a norm with a scale that is wider than its input")
_OF_A_SCALAR = (lambda node: dims(node.inputs[0]) == (), "it returns a scalar as it is")
_KEPT_SIZE = (_keeps_a_scaled_size, "it ignores a scale that leaves the size as it is")
_UNEVEN_SPLIT = (_may_split_unevenly, "it splits only into equal parts")
_ODD_WINDOWS = (
    lambda node: misleads_inference(node) or may_hold_only_padding(node),
    "it miscounts windows at the edges",
)
_OPEN_SCALES = (
    lambda node: (scales := scales_operand(node)) is not None and not is_constant(scales),
    "it ignores a scale that leaves the size as it is",
)
_DILATED_SAME = (
    lambda node: is_dilated(node) and has_same_padding(node),
    "it misplaces dilated windows under SAME padding",
)

RULES = (
    # Moving data.
    Rule("Identity Shape Size Expand", ANY_TYPE, "start end", keeps_nan=True),
    Rule("Where", ANY_TYPE, keeps_nan=True, unless=(_SELECTS_BOOLEANS,)),
    Rule(
        "Constant ConstantOfShape", ANY_TYPE, "value value_int value_ints value_float value_floats"
    ),
    Rule("Reshape Flatten Transpose Concat", ANY_TYPE, "allowzero axis perm", keeps_nan=True),
    Rule("Squeeze Unsqueeze Tile", ANY_TYPE, "axes", fixed=(1,), keeps_nan=True),
    Rule("Slice", ANY_TYPE, "axes starts ends", keeps_nan=True),
    Rule("Split", ANY_TYPE, "axis split num_outputs", keeps_nan=True, unless=(_UNEVEN_SPLIT,)),
    Rule("Gather GatherElements GatherND", ANY_TYPE, "axis batch_dims", keeps_nan=True),
    Rule("ScatterND ScatterElements", ANY_TYPE, "axis", keeps_nan=True),
    Rule(
        "Pad",
        NUMBER,
        "pads value",
        {"mode": ("edge", "reflect")},
        fixed=(3,),
        keeps_nan=True,
        unless=(_CROPS,),
    ),
    Rule("Trilu", ANY_TYPE, "upper", keeps_nan=True),
    Rule("DepthToSpace", NUMBER, "blocksize mode", keeps_nan=True),
    Rule("SpaceToDepth", NUMBER, "blocksize", keeps_nan=True),
    Rule("Cast", ANY_TYPE, "to saturate round_mode"),
    Rule("Range", INDEX | {T.FLOAT}, unless=((_counts_in_fractions, "it rounds the length"),)),
    Rule("NonZero", ANY_TYPE),
    # Element by element.
    Rule("Add Sub Mul Neg Abs Sum", NUMBER, keeps_nan=True),
    Rule("Div", FLOAT | INDEX, keeps_nan=True),
    Rule("Mean Reciprocal Sqrt Floor Ceil Round", FLOAT, keeps_nan=True),
    Rule("Mod", INDEX, "fmod"),
    Rule("Pow", FLOAT),
    Rule("Min Max Clip Relu Sign", NUMBER, "min max"),
    Rule("Equal Less", ANY_TYPE, keeps_nan=True),
    Rule("Greater LessOrEqual GreaterOrEqual", NUMBER),
    Rule("IsNaN IsInf", ANY_TYPE, "detect_negative detect_positive", keeps_nan=True),
    Rule("And Or Xor Not", ANY_TYPE),
    Rule("BitwiseAnd BitwiseOr BitwiseXor", INTEGERS),
    Rule("BitwiseNot", INDEX),
    Rule("Exp Log Erf Sigmoid Tanh Softplus Softsign Mish HardSwish", FLOAT),
    Rule("Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh", FLOAT),
    Rule("LeakyRelu PRelu Elu Selu Celu HardSigmoid ThresholdedRelu", FLOAT, "alpha beta gamma"),
    Rule("Gelu", FLOAT, "approximate"),
    # Along axes.
    Rule("ReduceSum ReduceL1 ReduceSumSquare ReduceProd", NUMBER, _REDUCTION, unless=(_OPEN_AXES,)),
    Rule("ReduceMax ReduceMin", NUMBER, _REDUCTION, unless=(_OPEN_AXES,)),
    Rule("ReduceMean", FLOAT, _REDUCTION, unless=(_OPEN_AXES, _WIDENED_NORM)),
    Rule("ReduceL2 ReduceLogSum", FLOAT, "axes keepdims", unless=(_OPEN_AXES, _OF_A_SCALAR)),
    Rule("ArgMax ArgMin", NUMBER, "axis keepdims select_last_index"),
    Rule("CumSum", NUMBER, "exclusive reverse", fixed=(1,)),
    Rule("Softmax LogSoftmax", FLOAT, "axis"),
    # Layers.
    Rule("MatMul", NUMBER),
    Rule("Gemm", FLOAT, "alpha beta transA transB"),
    Rule("Einsum", FLOAT, "equation"),
    Rule("Conv", FLOAT, f"{_WINDOW} dilations group"),
    Rule("ConvTranspose", FLOAT, "kernel_shape pads strides dilations group output_padding"),
    Rule("MaxPool", FLOAT, f"{_WINDOW} dilations", outputs=1, unless=(_DILATED_SAME, _ODD_WINDOWS)),
    Rule("AveragePool", FLOAT, f"{_WINDOW} count_include_pad", unless=(_ODD_WINDOWS,)),
    Rule("GlobalAveragePool GlobalMaxPool", FLOAT),
    Rule("BatchNormalization", FLOAT, "epsilon momentum", outputs=1),
    Rule("InstanceNormalization", FLOAT, "epsilon"),
    Rule("LayerNormalization", FLOAT, "axis epsilon", outputs=1),
    Rule("Dropout", FLOAT, "ratio seed", outputs=1, unless=((_uses(2), "it never trains"),)),
    Rule(
        "LSTM GRU RNN",
        FLOAT,
        f"{_RECURRENT} linear_before_reset",
        unless=(
            (_uses(7), "it ignores peepholes"),
            (_uses(4), "it trusts the sequence lengths to be in range"),
        ),
    ),
    Rule(
        "Resize",
        FLOAT,
        "mode nearest_mode cubic_coeff_a",
        {"coordinate_transformation_mode": ("asymmetric", "align_corners", "pytorch_half_pixel")},
        unless=(_OPEN_SCALES, _KEPT_SIZE),
    ),
    Rule("GridSample", FLOAT, "align_corners mode", {"padding_mode": ("border",)}),
    Rule("RandomNormal RandomNormalLike", FLOAT, "dtype mean scale seed shape", keeps_nan=True),
)
RULE_FOR = {name: rule for rule in RULES for name in words(rule.operators)}
_TAKES_EMPTY = words("Identity Shape Size Cast Concat Slice Constant ConstantOfShape")
_BOUND_CARRIERS = words("Identity Unsqueeze Squeeze Reshape Concat")


def refusal(node: ir.Node) -> str | None:
    """Why OpenVINO must not be given `node`, if it must not."""
    rule, definition = RULE_FOR.get(operator(node)), schema(node)
    if rule is None or definition is None:
        return "the operator is not on its allow-list"
    if (node.version or 1) < FIRST_OPSET or definition.since_version > LAST_OPSET:
        return f"only opsets {FIRST_OPSET} to {LAST_OPSET} of the operator are on its allow-list"
    if not is_legal(node):
        return "the standard does not define the node"
    return (
        node.metadata_props.get(marks.EXTREME)
        or _type_refusal(node, rule)
        or _attribute_refusal(node, rule, definition)
        or _operand_refusal(node, rule)
        or next((reason for applies, reason in rule.unless if applies(node)), None)
    )


def _type_refusal(node: ir.Node, rule: Rule) -> str | None:
    for value in (*node.inputs, *node.outputs):
        if value is None or not value.name:
            continue
        dtype = tensor_type(value)
        if dtype is None:
            return f"{value.name!r} is not a tensor of a known type"
        if dtype == T.DOUBLE:
            return "it computes float64 in 32 bits"
        if dtype not in (rule.types if value in node.inputs[:1] else ANY_TYPE):
            return f"{dtype.name.lower()} is not on its allow-list for the operator"
        empty = 0 in (dims(value) or ()) and not is_constant(value)
        no_axes = node.op_type.startswith("Reduce") and value is operand(node, 1)
        if empty and not no_axes and node.op_type not in _TAKES_EMPTY:
            return "it mishandles tensors that are known to be empty"
    return None


def _attribute_refusal(node: ir.Node, rule: Rule, definition: onnx.defs.OpSchema) -> str | None:
    for name, given in node.attributes.items():
        if name in rule.attributes.split() or given.value in rule.choices.get(name, ()):
            continue
        declared = definition.attributes[name].default_value
        default = onnx.helper.get_attribute_value(declared) if declared.name else None
        neutral = name == "dilations" and not is_dilated(node)
        if not neutral and given.value != (
            default.decode() if isinstance(default, bytes) else default
        ):
            return f"{name}={given.value!r:.40} is not on its allow-list"
    return None


def _operand_refusal(node: ir.Node, rule: Rule) -> str | None:
    for position in rule.fixed:
        if (value := operand(node, position)) is not None and not is_constant(value):
            return f"it needs {value.name!r} to be a constant"
    if rule.outputs and any(v.uses() or v.is_graph_output() for v in node.outputs[rule.outputs :]):
        return "only its first output is on the allow-list"
    for position, value in enumerate(node.inputs):
        too_wide = (
            value is not None and value.dtype in INTEGERS and _too_wide(constant(value), value)
        )
        if too_wide and not _only_bounds_slices(node, position):
            return "it cuts integer constants to 32 bits"
        if not rule.keeps_nan and not is_heavy(node) and _is_not_finite(node, position):
            return "it mishandles a constant that is NaN or infinite"
        if not is_heavy(node) and _is_subnormal(value):
            return "it takes subnormal constants for zero"
    if node.op_type in ("Constant", "ConstantOfShape"):
        fill = attribute(node, "value")
        content = constant(node.outputs[0]) if fill is None else fill.numpy()
        if _too_wide(content, node.outputs[0]) and not _flows_to_slices(node.outputs[0]):
            return "it cuts integer constants to 32 bits"
    return None


def _is_not_finite(node: ir.Node, position: int) -> bool:
    value = node.inputs[position]
    content = constant(value) if value is not None and value.dtype in FLOAT else None
    if content is None or (node.op_type == "Cast" and node.outputs[0].dtype in FLOAT):
        return False
    open_bound = node.op_type == "Clip" and position > 0
    return bool(np.isnan(content).any() if open_bound else not np.isfinite(content).all())


def _is_subnormal(value: ir.Value | None) -> bool:
    """Whether the whole constant is. Trained weights often hold a few that count for nothing."""
    content = constant(value) if value is not None and value.dtype == T.FLOAT else None
    return content is not None and 0 < np.abs(content).max(initial=0) < np.finfo(np.float32).tiny


def _too_wide(content: np.ndarray | None, value: ir.Value) -> bool:
    if content is None or value.dtype not in (T.INT32, T.INT64, T.UINT32, T.UINT64):
        return False
    low, high = stored_range(content)
    return low < -INT32_MAX or high > INT32_MAX


def _only_bounds_slices(node: ir.Node, position: int) -> bool:
    """Whether the input only ever says "to the end", which a clamped number says as well."""
    if operator(node) == "Slice":
        return position in (1, 2)
    return operator(node) in _BOUND_CARRIERS and _flows_to_slices(node.outputs[0])


def _flows_to_slices(value: ir.Value) -> bool:
    return not value.is_graph_output() and all(_only_bounds_slices(*use) for use in value.uses())
