"""Nodes that the native engines get wrong only at extreme sizes, and the calls that have those.

A float32 sum of millions of values drifts, a window that is wider than its input is counted once,
a `Scan` of no steps fails, and a quantised sum of no rows crashes. Allowing for these in every call
would slow all the ordinary ones. So each such node gets a `Limit` in terms of the inputs' sizes,
and the model is planned as if all limits held. A call that passes one gets another plan, in which
the engines refuse that node.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from tensorwright._onnx import marks
from tensorwright._onnx.nodes import attribute, constant, dims, operand, operator, walk
from tensorwright._onnx.operators import SUMS, words
from tensorwright._onnx.resizing import RESIZES, known_scales, scales_operand
from tensorwright._onnx.types import T
from tensorwright._onnx.windows import CONVOLUTIONS, POOLS, has_same_padding, windows
from tensorwright._planning.routing import Marks, SizeLimits
from tensorwright._primitives import sizes
from tensorwright._primitives.sizes import Dim, Size

_SHORT_AXIS = "it miscounts a window that does not fit"
_SAME_SIZE = "it ignores a scale that leaves the size as it is"
_NO_STEPS = "it fails on a scan of no steps"
_NO_ELEMENTS = "it crashes on quantised operands that are empty"

# One running total is off by 1e-4 at the first length. These layers keep at least 16 totals.
_MOST_TERMS, _MOST_TERMS_IN_LAYERS = 1 << 16, 1 << 20
_LAYERS = words("""MatMul Gemm Softmax LogSoftmax LayerNormalization RMSNormalization
    InstanceNormalization GroupNormalization LpNormalization""")
_REMOVABLE = words("Identity Transpose Dropout Cast")

_Dims: TypeAlias = Sequence[Dim] | None


class Limit(NamedTuple):
    """A node is computed correctly while `slack` is not negative."""

    node: str
    reason: str
    slack: Dim


def _summed_axes(node: ir.Node, rank: int) -> Sequence[int]:
    name = operator(node)
    if name.startswith("Reduce") or name == "CumSum":
        given = constant(operand(node, 1))
        axes = attribute(node, "axes") if given is None else given.ravel().tolist()
        return axes or range(rank)
    if name in ("LayerNormalization", "RMSNormalization"):
        return range(attribute(node, "axis", -1) % rank, rank)
    if "Global" in name or "Normalization" in name.removeprefix("LpNormalization"):
        return range(1 if name == "GroupNormalization" else 2, rank)
    return [0 if attribute(node, "transA") else attribute(node, "axis", -1)]


def _slacks(node: ir.Node, shape_of: Callable[[int], _Dims]) -> Iterator[tuple[str, Dim]]:
    name = operator(node)
    if name in SUMS | _LAYERS and node.outputs[0].dtype in (T.FLOAT, T.FLOAT16, T.BFLOAT16):
        terms: Dim = None
        if (shape := shape_of(0)) is not None:
            axes = _summed_axes(node, len(shape)) if shape else ()
            terms = sizes.multiply(*(shape[axis % len(shape)] for axis in axes))
        yield (
            marks.LONG_SUM,
            sizes.subtract(_MOST_TERMS if name in SUMS else _MOST_TERMS_IN_LAYERS, terms),
        )
    elif name in POOLS | CONVOLUTIONS and not has_same_padding(node):
        lengths = dict(enumerate(shape_of(0) or ()))
        for axis, window in enumerate(windows(node), 2):
            if window.least_length > 1:
                yield _SHORT_AXIS, sizes.subtract(lengths.get(axis), window.least_length)
    elif name in RESIZES and (scales_operand(node) or "scales" in node.attributes):
        scales = known_scales(node)
        if scales and min(scales.values()) >= 1 and 1 < (most := max(scales.values())) < 2:
            length = dict(enumerate(shape_of(0) or ())).get(max(scales, key=scales.__getitem__))
            yield _SAME_SIZE, sizes.subtract(length, math.floor(1 / (most - 1)) + 1)
    elif name == "Scan" and (node.version or 1) <= 8:  # It has an axis of rows, too.
        for shape in filter(None, map(shape_of, range(1, len(node.inputs)))):
            yield _NO_STEPS, sizes.subtract(sizes.multiply(*shape), 1)
    elif name == "Scan":
        shape = shape_of(len(node.inputs) - attribute(node, "num_scan_inputs", 1))
        axis = (attribute(node, "scan_input_axes") or [0])[0]
        yield _NO_STEPS, sizes.subtract(shape[axis % len(shape)], 1) if shape else None
    for shape in map(shape_of, _quantized_operands(node)):
        # The kernel reads an operand as a scalar if no axis is longer than 1.
        if not any(isinstance(size, int) and size > 1 for size in shape or ()):
            yield _NO_ELEMENTS, None if shape is None else sizes.subtract(sizes.multiply(*shape), 1)


def _quantized_operands(node: ir.Node) -> Sequence[int]:
    """Where they are, if ONNX Runtime would add or multiply them with its kernel for bytes."""
    if node.op_type in ("QLinearAdd", "QLinearMul"):
        return 0, 3
    is_fused = node.op_type in ("Add", "Mul") and all(map(_is_dequantized, node.inputs))
    return (0, 1) if is_fused else ()


def _is_dequantized(value: ir.Value | None) -> bool:
    """It looks through the operators that ONNX Runtime's optimisers may take out or move."""
    while (source := value.producer() if value else None) and source.op_type in _REMOVABLE:
        value = source.inputs[0]
    return source is not None and source.op_type == "DequantizeLinear"


def _is_common(node: ir.Node, reason: str) -> bool:
    """Whether it is worth avoiding the fault in every call, where its sizes cannot be foreseen."""
    if reason == _SHORT_AXIS:  # With a stride of 1 the engines raise, and do not miscount.
        return operator(node) in POOLS and any(window.stride > 1 for window in windows(node))
    return operator(node) in SUMS | RESIZES


def size_limits(model: ir.Model) -> SizeLimits:
    """The limits of a prepared model."""
    nodes, input_sizes = {node.name or "": node for node in walk(model.graph)}, None

    def limits_by(dims_of: Callable[[ir.Value | None], _Dims]) -> Iterator[Limit]:
        for name, node in nodes.items():
            for reason, slack in _slacks(node, lambda at: dims_of(operand(node, at))):  # noqa: B023
                yield Limit(name, reason, slack)

    inferred = list(limits_by(dims))
    settled = {limit.node for limit in inferred} - {x.node for x in inferred if x.slack is None}
    limits = [limit for limit in inferred if limit.node in settled]
    if len(limits) < len(inferred):
        from tensorwright._convert.importing import import_model

        graph = import_model(model)
        limits += (x for x in limits_by(graph.dims_of) if x.node not in settled)
        input_sizes = graph.input_sizes
    always, by_call = set(), dict[Size, set[tuple[str, str]]]()
    for node, reason, slack in limits:
        if slack is None or isinstance(slack, int):
            if _is_common(nodes[node], reason) if slack is None else slack < 0:
                always.add((node, reason))
        elif not sizes.is_nonnegative(slack):
            by_call.setdefault(slack, set()).add((node, reason))
    return SizeLimits(frozenset(always), by_call, input_sizes)


def marked(model: ir.Model, passed: Marks) -> ir.Model:
    """A copy of the model in which the native engines refuse these nodes."""
    copy, reasons = model.clone(), dict(passed)
    for node in walk(copy.graph) if reasons else ():
        if node.name in reasons:
            node.metadata_props[marks.EXTREME] = reasons[node.name]
    return copy
