"""What ONNX Runtime computes correctly: whatever it has a kernel for, less the faults below.

Faults that a few extra nodes can mend are in `repairs`.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import onnx_ir as ir

from tensorwright._engines.onnxruntime.kernels import has_kernel, has_operator
from tensorwright._engines.onnxruntime.probes import locale_for
from tensorwright._engines.onnxruntime.repairs import holds_sizes, repair_for
from tensorwright._onnx import marks
from tensorwright._onnx.nodes import (
    attribute,
    constant,
    dims,
    find_schema,
    is_constant,
    is_dilated,
    operand,
    operator,
)
from tensorwright._onnx.operators import words
from tensorwright._onnx.resizing import RESIZES, known_scales, scales_operand
from tensorwright._onnx.types import INTEGERS, T, bindings, tensor_type, type_names
from tensorwright._onnx.windows import (
    has_same_padding,
    may_hold_only_padding,
    misleads_inference,
    windows,
)


class Fault(NamedTuple):
    """A kind of node that has a kernel, and that the kernel gets wrong or fails on."""

    operators: str
    applies: Callable[[ir.Node], object]
    reason: str


def _integer(node: ir.Node, index: int = 0) -> bool:
    value = operand(node, index)
    return value is not None and value.dtype in INTEGERS


def _squares_or_cubes(node: ir.Node) -> bool:
    exponent = constant(node.inputs[1])
    return exponent is not None and exponent.size == 1 and exponent.item() in (2, 3)


def _short_mask(node: ir.Node) -> bool:
    mask, keys, past = (dims(operand(node, index)) for index in (3, 1, 4))
    if not (mask and keys and mask[-1] and keys[-2]):
        return False
    return mask[-1] < keys[-2] + ((past and past[-2]) or 0)


def _to_sub_byte_integer(node: ir.Node) -> bool:
    source, target = node.inputs[0], node.outputs[0].dtype
    floating = source is not None and source.dtype is not None and source.dtype.is_floating_point()
    return floating and target in (T.INT4, T.UINT4, T.INT2, T.UINT2)


def _gathers_rows_of_strings(node: ir.Node) -> bool:
    sizes, axis = dims(node.inputs[0]), attribute(node, "axis", 0)
    last = axis == -1 or (sizes is not None and axis == len(sizes) - 1)
    return node.outputs[0].dtype == T.STRING and not last


def _may_sum_no_unsigned(node: ir.Node) -> bool:
    unsigned = node.outputs[0].dtype in (T.UINT32, T.UINT64)
    return unsigned and not (dims(node.inputs[0]) or (None,))[-1]


def _has_odd_padding(node: ir.Node) -> bool:
    """A pad as wide as the kernel is refused, and SAME padding below zero is not cut off there."""
    found = windows(node)
    if has_same_padding(node) and any(window.reach < window.stride for window in found):
        return True
    return may_hold_only_padding(node) or any(max(w.before, w.after) >= w.taps for w in found)


def _resizes_unusually(node: ir.Node) -> bool:
    mapping = attribute(node, "coordinate_transformation_mode", "")
    if mapping.startswith("tf_") and (mapping, attribute(node, "mode", "nearest")) != _PLAIN_FOR_NN:
        return True
    if attribute(node, "keep_aspect_ratio_policy", "stretch") != "stretch":
        return True
    scales = scales_operand(node)
    if "axes" in node.attributes and scales is not None and not is_constant(scales):
        return True
    if attribute(node, "mode", "nearest") == "nearest":
        return False
    rank, is_cubic = len(dims(node.inputs[0]) or "NCHW"), attribute(node, "mode") == "cubic"
    scaled = {axis for axis, scale in known_scales(node).items() if scale != 1}
    layouts = {2: [{0, 1}], 3: [{0, 1, 2}], 4: [{2, 3}, {1, 2}], 5: [{2, 3, 4}]}.get(rank, [])
    if is_cubic or attribute(node, "antialias"):
        layouts = layouts[:1] if rank == 4 else []
    return not any(scaled <= layout for layout in layouts)


def _reflects_too_far(node: ir.Node) -> bool:
    if attribute(node, "mode") != "reflect":
        return False
    given, shape = constant(operand(node, 1)), dims(node.inputs[0]) or ()
    pads = attribute(node, "pads") or ([] if given is None else given.tolist())
    chosen = constant(operand(node, 3))
    lengths = shape if chosen is None or not shape else [shape[axis] for axis in chosen]
    pairs = zip(lengths, pads, pads[len(pads) // 2 :], strict=False)
    return any(
        length is not None and max(ends) >= max(length + sum(min(end, 0) for end in ends), 1)
        for length, *ends in pairs
    )


def _may_leave_a_base_out(node: ir.Node) -> bool:
    """Whether a target that has a base value may get no vote from a row's leaves."""
    bases = attribute(node, "base_values", ())
    if len(bases) < 2:
        return False
    nodes = zip(
        attribute(node, "nodes_treeids", ()), attribute(node, "nodes_modes", ()), strict=False
    )
    leaves = Counter(tree for tree, mode in nodes if mode == "LEAF")
    voters = zip(
        attribute(node, "target_treeids", ()), attribute(node, "target_ids", ()), strict=False
    )
    certain = {target for (tree, target), count in Counter(voters).items() if count >= leaves[tree]}
    return any(base and target not in certain for target, base in enumerate(bases))


def may_raise(node: ir.Node) -> bool:
    """Whether its kernel fails on some valid calls, which only their sizes or values show."""
    if operator(node) in RESIZES:
        scales = scales_operand(node)
        is_open = scales is not None and not is_constant(scales)
        is_settled = len(known_scales(node)) == len(dims(node.inputs[0]) or "?")
        return is_open or not (is_settled or attribute(node, "mode", "nearest") == "nearest")
    if operator(node) == "Pad" and attribute(node, "mode") == "reflect":
        pads = operand(node, 1)
        return None in (dims(node.inputs[0]) or [None]) or not (pads is None or is_constant(pads))
    return False


_PLAIN_FOR_NN = ("tf_half_pixel_for_nn", "nearest")

FAULTS = (
    Fault("Gather", _gathers_rows_of_strings, "it copies only the first string of each row"),
    Fault("MatMul", _may_sum_no_unsigned, "it fails on unsigned operands of inner size 0"),
    Fault(
        "Sign",
        lambda node: node.outputs[0].dtype in (T.FLOAT16, T.BFLOAT16),
        "it gives 0 for a 16-bit NaN",
    ),
    Fault("Cast", _to_sub_byte_integer, "it rounds to 4-bit and 2-bit integers, not truncates"),
    Fault(
        "AveragePool",
        lambda node: (
            is_dilated(node)
            and attribute(node, "ceil_mode")
            and attribute(node, "count_include_pad")
        ),
        "it miscounts a dilated window that overhangs the padding",
    ),
    Fault(
        "AveragePool LpPool MaxPool Conv ConvInteger QLinearConv",
        lambda node: is_dilated(node) and has_same_padding(node),
        "it ignores dilations when it works out SAME padding",
    ),
    Fault(
        "AveragePool LpPool MaxPool ConvTranspose",
        misleads_inference,
        "it may miscount the result's size",
    ),
    Fault("AveragePool LpPool MaxPool", _has_odd_padding, "it mishandles padding of this width"),
    Fault(
        "Resize Upsample", _resizes_unusually, "it takes only the usual ways to resize a picture"
    ),
    Fault(
        "ai.onnx.ml.TreeEnsembleRegressor",
        _may_leave_a_base_out,
        "it drops the base value of a target that gets no vote",
    ),
    Fault("Pad", _reflects_too_far, "it reflects an axis only once"),
    Fault(
        "LRN",
        lambda node: len(dims(node.inputs[0]) or "NCHW") != 4 or attribute(node, "size") % 2 == 0,
        "it takes only pictures, and windows of an odd size",
    ),
    Fault(
        "LSTM GRU RNN",
        lambda node: tensor_type(node.inputs[0]) == T.DOUBLE,
        "its float64 kernel only raises",
    ),
    Fault(
        "MeanVarianceNormalization",
        lambda node: tensor_type(node.inputs[0]) != T.FLOAT,
        "it expands to a function that is only valid in float32",
    ),
    Fault(
        "StringNormalizer",
        lambda node: locale_for(node) is None,
        "this machine has no locale that it can use",
    ),
    Fault(
        "Attention",
        lambda node: (
            len(node.outputs) > 3 and attribute(node, "qk_matmul_output_mode", 0) in (1, 2)
        ),
        "it returns masked scores as the lowest float, not as -inf",
    ),
    Fault("Attention", _short_mask, "it does not pad a mask that is shorter than the keys"),
    Fault(
        "Pow",
        lambda node: _integer(node) and _integer(node, 1) and not _squares_or_cubes(node),
        "it computes integer powers in float64",
    ),
    Fault(
        "ReduceProd ReduceL2 ReduceLogSum ReduceLogSumExp",
        lambda node: _integer(node) and not holds_sizes(node.inputs[0]),
        "it reduces integers in float64",
    ),
    Fault(
        "ReduceMean",
        lambda node: node.outputs[0].dtype == T.INT64 and not holds_sizes(node.inputs[0]),
        "it reduces integers in float64",
    ),
    Fault("LSTM GRU RNN", lambda node: attribute(node, "layout"), "it has no batch-first layout"),
    Fault(
        "ConvInteger",
        lambda node: any(size != 1 for size in dims(operand(node, 3)) or ()),
        "it takes only one zero point for all filters",
    ),
    Fault(
        "MaxUnpool",
        lambda node: len(attribute(node, "kernel_shape", ())) > 3,
        "it unpools three axes at most",
    ),
    Fault(
        "ReduceMax ReduceMin",
        lambda node: node.outputs[0].dtype == T.BOOL,
        "it fails on an empty Boolean tensor",
    ),
)
_FAULTS_BY_OPERATOR = {
    name: [fault for fault in FAULTS if name in words(fault.operators)]
    for listed in FAULTS
    for name in words(listed.operators)
}


def refusal(node: ir.Node) -> str | None:
    """Why ONNX Runtime must not be given `node`, if it must not."""
    if operator(node) == "Constant":
        return None
    if reason := node.metadata_props.get(marks.EXTREME):
        return reason
    opset = node.version or 1
    definition = find_schema(node.domain, node.op_type, opset)
    if definition is None:  # One of its own operators, whose types it checks as it compiles.
        known = has_operator(node.domain, node.op_type)
        return None if known else "it has no such operator"
    if not node.domain and opset < 7:
        return "it needs opset 7 or later"
    if not has_kernel(node.domain, node.op_type, definition.since_version, bindings(node)):
        return f"it has no kernel for version {definition.since_version} on {type_names(node)}"
    for fault in _FAULTS_BY_OPERATOR.get(operator(node), ()):
        if fault.applies(node):
            return fault.reason
    if not node.domain and (repair := repair_for(node)) and opset < repair.first_opset:
        return f"{repair.fault}, which can be mended from opset {repair.first_opset} on"
    return None
