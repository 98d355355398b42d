"""Computing a network of 16-bit floats in float32, which is faster and closer to the truth.

Its inputs and outputs keep their types. So does a table that is only looked up, to save memory.
"""

from dataclasses import replace

from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.building import converted
from tensorwright._compiler.graph.nodes import Map, Node
from tensorwright._compiler.graph.traversal import Outputs, ordered, rebuild, with_operands
from tensorwright._compiler.llvm.types import FLOAT32, HALVES


def widen(outputs: Outputs) -> Outputs:
    inside: set[Node] = set()  # The products, and all that is computed from them.
    for node in ordered(outputs.values()):
        if isinstance(node, nodes.MatMul | nodes.Convolution) or not inside.isdisjoint(
            node.operands
        ):
            inside.add(node)

    def make(original: Node, node: Node) -> Node:
        operands = node.operands
        function = node.function if isinstance(node, Map) else None
        if not operands or (isinstance(node, nodes.Gather) and operands[0].dtype in HALVES):
            return node
        if function == "Bitcast":
            return with_operands(node, (converted(operands[0], original.operands[0].dtype),))
        # Before the network, a cast to 16 bits is the user's own rounding, or makes an infinity.
        if function == "Cast" and node.dtype in HALVES and original not in inside:
            return node
        dtype = FLOAT32 if node.dtype in HALVES else node.dtype
        return replace(node, operands=tuple(map(_widened, operands)), dtype=dtype)

    wide = rebuild(outputs, make)
    return {name: converted(wide[name], node.dtype) for name, node in outputs.items()}


def _widened(node: Node) -> Node:
    return building.converted(node, FLOAT32) if node.dtype in HALVES else node
