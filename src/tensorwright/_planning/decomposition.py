"""Writing a node as simpler ones: its import rule, exported again.

The rules cover each corner of an operator's attributes with plain operations. A batch-first LSTM
becomes a loop of products, and a pool with unusual padding the maximum of some slices.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import onnx_ir as ir

from tensorwright._base.errors import Error
from tensorwright._onnx import marks
from tensorwright._onnx.editing import fresh_name
from tensorwright._onnx.extraction import alone
from tensorwright._onnx.inference import infer_types
from tensorwright._onnx.nodes import operator, walk
from tensorwright._onnx.operators import NORMALIZATIONS, SUMS, words
from tensorwright._onnx.preparation import label
from tensorwright._onnx.types import FLOATS
from tensorwright._onnx.windows import POOLS

_DECOMPOSED = "tensorwright.decomposed"
# For other operators the rule is the operator itself, or is slower than the reference engine.
_ANY_TYPE = POOLS | words("""Conv ConvTranspose GlobalMaxPool Resize Upsample LSTM GRU RNN Pad Split
    Hardmax QuantizeLinear DequantizeLinear MatMulInteger ConvInteger QLinearMatMul QLinearConv
    com.microsoft.QLinearAdd com.microsoft.QLinearMul""")
_ON_FLOATS = SUMS | NORMALIZATIONS | words("Softmax LogSoftmax")
_BLOCK = 1024


def decomposed(node: ir.Node) -> ir.Model | None:
    """The node as its import rule writes it, if that could help."""
    name, is_float = operator(node), node.outputs[0].dtype in FLOATS
    if not (name in _ANY_TYPE or (is_float and name in _ON_FLOATS)):
        return None
    return _exported(node, lambda outputs: outputs)


def summed_in_blocks(node: ir.Node) -> ir.Model | None:
    """A long sum or mean as a sum of short sums, for an engine that has no float64."""
    if operator(node) not in ("ReduceSum", "ReduceMean", "GlobalAveragePool"):
        return None
    return _exported(node, lambda outputs: {name: _in_blocks(y) for name, y in outputs.items()})


def _in_blocks(y: Any) -> Any:
    from tensorwright._graph.output import build
    from tensorwright._ops import statistics
    from tensorwright._ops.creation import constant, shape
    from tensorwright._ops.manipulation import moveaxis, reshape
    from tensorwright._primitives.movement import Pad
    from tensorwright._primitives.reductions import Reduce

    while not isinstance(reduction := y.op._primitive, Reduce):  # A rule may end with a cast.
        y = y.op.inputs[0]
    x = y.op.inputs[0]
    axes = range(x.rank) if reduction.axes is None else reduction.axes
    terms = moveaxis(x, tuple(axes), tuple(range(len(axes))))
    count = math.prod((shape(terms)[at] for at in range(1, len(axes))), start=shape(terms)[0])
    total = reshape(terms, [count, -1])
    for _ in range(2):
        left_over = shape(total)[0] & (_BLOCK - 1)  # OpenVINO takes remainders in float32.
        widths = constant([0, 0, 1, 0]) * (_BLOCK - left_over)
        [padded] = build(Pad(), [total, widths, constant(0, x.dtype)])
        total = statistics.sum(reshape(padded, [-1, _BLOCK, shape(total)[1]]), axis=1)
    total = statistics.sum(total, axis=0)
    sizes = [1 if axis in axes else shape(x)[axis] for axis in range(x.rank)]
    kept = [size for axis, size in enumerate(sizes) if reduction.keepdims or axis not in axes]
    return reshape(total / count.cast(x.dtype) if reduction.name == "Mean" else total, kept)


def _exported(
    node: ir.Node, finish: Callable[[Mapping[str, Any]], Mapping[str, Any]]
) -> ir.Model | None:
    from tensorwright._convert.exporting.export import export
    from tensorwright._convert.importing import import_model

    if _DECOMPOSED in node.metadata_props:
        return None
    try:
        graph = import_model(alone(node), may_assume=False)
        if graph.opaque_ops():
            return None
        fragment = export(graph.inputs, finish(graph.outputs), {}, None).to_ir()
    except Error:
        return None
    for value in list(fragment.graph.initializers.values()):
        value.name = fresh_name("constant")  # It could be taken for one that the node reads.
    for inner in walk(fragment.graph):
        # A convolution's rule is a simpler convolution, which may need another rewrite.
        if operator(inner) == operator(node):
            inner.metadata_props[_DECOMPOSED] = "1"
        inner.metadata_props.pop(marks.PRIMITIVE, None)
    label(fragment)
    infer_types(fragment)
    return fragment
