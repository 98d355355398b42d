"""The nodes that belong to a neural network, which a native engine optimises as a whole."""

import onnx_ir as ir

from tensorwright._onnx.nodes import is_constant, is_heavy, operand, reads
from tensorwright._onnx.operators import words

# What native engines fold into the node before: a scale, a bias, a residual and an activation.
_EPILOGUE = words("Cast Mul Add Relu LeakyRelu PRelu Clip HardSigmoid HardSwish Sigmoid Tanh Gelu")
_LONGEST_EPILOGUE = 4


def producers(node: ir.Node) -> list[ir.Node]:
    """The nodes whose results `node` reads."""
    return [source for value in reads(node) if (source := value.producer()) is not None]


def network_nodes(graph: ir.Graph) -> set[ir.Node]:
    """Everything from the first matrix product or convolution to the last, and their epilogues."""
    anchors = {node for node in graph if is_heavy(node) or node.domain == "com.microsoft"}
    if not anchors:
        return set()
    downstream = set(anchors)
    for node in graph:
        if not downstream.isdisjoint(producers(node)):
            downstream.add(node)
    anchors.update(node for node in downstream if node.op_type == "Erf" or _ends_layer_norm(node))
    upstream = set(anchors)
    for node in reversed(graph):
        if node in upstream:
            upstream.update(producers(node))
    steps_left = dict.fromkeys(upstream & downstream, _LONGEST_EPILOGUE)
    for node in graph:
        if node.op_type in _EPILOGUE and node not in steps_left:
            sources = [value.producer() for value in reads(node) if not is_constant(value)]
            if left := min((steps_left.get(x, 0) if x else 0 for x in sources), default=0):
                steps_left[node] = left - 1
    return set(steps_left)


def _ends_layer_norm(node: ir.Node) -> bool:
    """Whether `node` divides by sqrt(mean(...) + epsilon), as exporters write it out."""
    for op_type, position in (("Div", 1), ("Sqrt", 0), ("Add", 0)):
        value = operand(node, position) if node.op_type == op_type else None
        if value is None or (source := value.producer()) is None:
            return False
        node = source
    return node.op_type == "ReduceMean"
