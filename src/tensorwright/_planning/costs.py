"""The cost rule: a region is compiled if it saves more than it costs to cut it out.

Work is counted in elements that need not pass through memory. A network's saving has no bound,
whatever the call: its weights are then held once, and a row has the same bits in every batch.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import onnx_ir as ir

from tensorwright._engines.protocol import Settings
from tensorwright._onnx.nodes import attribute, is_constant, is_heavy, reads, walk
from tensorwright._onnx.operators import (
    EPILOGUES,
    INTEGER_CONVOLUTIONS,
    RESHAPES,
    SHAPE_READERS,
    words,
)
from tensorwright._onnx.quantization import dequantizer_of
from tensorwright._planning.routing import Saving
from tensorwright._primitives import sizes
from tensorwright._primitives.sizes import Size

if TYPE_CHECKING:
    from tensorwright._convert.importing import ImportedGraph

_LEAST_WEIGHTS = 1 << 18
_LEAST_WIDTH = 32
"""A narrower layer leaves most of the vector lanes idle."""
_WORTH_OF_A_FILTER = 8
"""A window's weights count for more, since each is used at every pixel."""
_LONGEST_EPILOGUE = 4
_SHORT_AXIS = 16
_POOLS = words("MaxPool AveragePool")
"""Outside a network they would each change the layout twice."""
_INTEGER_PRODUCTS = words("MatMulInteger QLinearMatMul MatMulIntegerToFloat")
_CARRIERS = RESHAPES | words("Transpose Cast QuantizeLinear DequantizeLinear")

# The passes over memory that compiling a node saves, where benchmarks/fused.py shows it is not one.
_PASSES = {
    **dict.fromkeys(RESHAPES | SHAPE_READERS, 0.0),
    **dict.fromkeys(words("Exp Tanh Sigmoid Erf Gelu"), 0.5),
    **dict.fromkeys(
        words("""Softmax LogSoftmax LayerNormalization CumSum ArgMax ArgMin Pad GatherElements
            GatherND ScatterElements ScatterND"""),
        -1.0,
    ),
}


def is_product(node: ir.Node) -> bool:
    """Whether the node is, or holds, a product, a convolution or attention, in any domain."""
    return is_heavy(node) or any(
        "MatMul" in x.op_type or x.op_type.endswith(("Attention", "QGemm")) for x in walk([node])
    )


def why_no_network(
    taken: Iterable[ir.Node], left: Iterable[ir.Node], settings: Settings
) -> str | None:
    """Why the products among `taken` should stay with the engines that run `left`, if they do."""
    ours, theirs = list(walk(taken)), list(walk(left))
    if settings.is_training:
        return "a training step changes its weights"
    if any(map(_is_quantized_product, theirs)) or any(map(_has_quantized_filters, theirs)):
        return "some of its quantised layers do not compile"
    layers = [_weights(node) for node in ours if _is_layer(node)]
    shapes = [shape for layer in layers for shape in layer]
    if not layers:
        return "it has no matrix products" + " that compile" * any(map(_is_layer, theirs))
    if not shapes:
        return "none of its products has constant weights"
    others = (shape for node in theirs if _is_layer(node) for shape in _weights(node))
    if sum(map(math.prod, others)) > sum(map(math.prod, shapes)):
        return "most of its weights are in layers that do not compile"
    names = {node.op_type for node in ours}
    attends = any(x.endswith("Attention") for x in names) or ("Softmax" in names and [] in layers)
    wide = sum(
        math.prod(shape) * (_WORTH_OF_A_FILTER if math.prod(shape[2:]) > 1 else 1)
        for shape in shapes
        if min(shape[:2]) >= _LEAST_WIDTH
    )
    if attends or settings.precision != "float32" or wide >= _LEAST_WEIGHTS:
        return None
    return "its dense layers are too small or too narrow to gain"


def _is_layer(node: ir.Node) -> bool:
    return node.op_type not in ("If", "Loop", "Scan") and is_product(node)


def _is_quantized_product(node: ir.Node) -> bool:
    """Cutting a network at each of these would cost more than the rest gains."""
    return node.op_type in _INTEGER_PRODUCTS and not _weights(node)


def _has_quantized_filters(node: ir.Node) -> bool:
    is_dequantized = node.op_type in ("Conv", "ConvTranspose") and dequantizer_of(node, 1)
    return bool(is_dequantized) or node.op_type in INTEGER_CONVOLUTIONS


def _weights(node: ir.Node) -> list[tuple[int, ...]]:
    """The shapes of a layer's stored matrices or filters."""
    if node.op_type == "MatMulNBits":
        return [(attribute(node, "K", 0), attribute(node, "N", 0))]
    shapes = []
    for value in filter(None, node.inputs):
        while (source := value.producer()) and source.op_type in _CARRIERS and source.inputs[0]:
            value = source.inputs[0]
        if is_constant(value) and (tensor := ir.convenience.get_const_tensor(value)):
            shape = tuple(tensor.shape.numpy())
            if len(shape) == 2 or (len(shape) > 2 and node.op_type != "MatMul"):
                shapes.append(shape)
    return shapes


def native_network(graph: ir.Graph) -> set[ir.Node]:
    """Everything from the first product to the last, and what an engine folds into their ends.

    An engine that runs the products optimises these nodes as a whole, so a cut would save nothing.
    """
    products = {
        node
        for node in graph
        if is_product(node) or node.domain == "com.microsoft" or node.op_type in _POOLS
    }
    if not products:
        return set()
    downstream, upstream = set(products), set(products)
    for node in graph:
        if any(value.producer() in downstream for value in reads(node)):
            downstream.add(node)
    for node in reversed(graph):
        if node in upstream:
            upstream.update(filter(None, (value.producer() for value in reads(node))))
    steps_left = dict.fromkeys(upstream & downstream, _LONGEST_EPILOGUE)
    for node in graph:
        if node.op_type in EPILOGUES and node not in steps_left:
            sources = [value.producer() for value in reads(node) if not is_constant(value)]
            if left := min((steps_left.get(x, 0) if x else 0 for x in sources), default=0):
                steps_left[node] = left - 1
    return set(steps_left)


def saving_of(graph: ImportedGraph, nodes: Collection[ir.Node]) -> Saving:
    """What compiling some element-wise nodes saves."""
    passes: dict[Size, float] = defaultdict(float)
    for node in nodes:
        is_reduction = node.op_type.startswith("Reduce")
        shape = graph.dims_of(node.inputs[0] if is_reduction else node.outputs[0])
        if shape is not None and (elements := sizes.multiply(*shape)) is not None:
            passes[elements] += _passes(graph, node)
    return Saving(passes, graph.input_sizes)


def _passes(graph: ImportedGraph, node: ir.Node) -> float:
    if node.op_type == "Gather" and (index := node.inputs[1]) and not is_constant(index):
        return 0
    if node.op_type == "Transpose":  # The engines are faster at exchanging two long axes.
        order = attribute(node, "perm")
        lasts = (x[-1] for x in map(graph.dims_of, (node.inputs[0], node.outputs[0])) if x)
        stays_last = bool(order) and order[-1] == len(order) - 1
        has_short_axis = any(isinstance(n, int) and n <= _SHORT_AXIS for n in lasts)
        return 1 if stays_last or has_short_axis else -2
    return _PASSES.get(node.op_type, 1)
