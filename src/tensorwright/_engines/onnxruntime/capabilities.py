"""What ONNX Runtime computes correctly: whatever it has a kernel for, less the faults below.

Faults that a few extra nodes can mend are in `repairs`.
"""

from collections.abc import Callable
from typing import NamedTuple

import onnx_ir as ir

from tensorwright._engines.onnxruntime.kernels import has_kernel, has_operator
from tensorwright._engines.onnxruntime.repairs import FIRST_OPSET, holds_sizes, repair_for
from tensorwright._onnx import marks
from tensorwright._onnx.nodes import (
    attribute,
    constant,
    dims,
    find_schema,
    is_dilated,
    operand,
    operator,
    words,
)
from tensorwright._onnx.types import INTEGERS, T, bindings, type_names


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
        "AveragePool LpPool MaxPool",
        lambda node: is_dilated(node) and attribute(node, "auto_pad", "").startswith("SAME"),
        "it ignores dilations when it works out SAME padding",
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
    if opset < FIRST_OPSET and (repair := repair_for(node)):
        return f"{repair.fault}, which can be mended from opset {FIRST_OPSET} on"
    return None
