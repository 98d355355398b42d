"""Computing only those columns of a product that a lookup reads.

DeBERTa multiplies each token by all 512 relative positions, and then picks those that occur. Each
line's range of columns is computed in each call, once for all the layers that share the indices.
"""

from tensorwright._compiler.graph.building import from_start, reduced
from tensorwright._compiler.graph.nodes import Gather, MatMul, Node
from tensorwright._compiler.graph.traversal import Outputs, rebuild, sole_readers, with_operands
from tensorwright._compiler.passes.simplify import simplify


def bound_looked_up_columns(outputs: Outputs) -> Outputs:
    readers = sole_readers(outputs).items()
    lookups = {y for x, y in readers if isinstance(x, MatMul) and _picks_from_each_line(y, x)}

    def make(original: Node, node: Node) -> Node:
        if original not in lookups:
            return node
        product, indices = node.operands
        columns = from_start(indices, product.dim(-1))
        bounds = (reduced(kind, columns, [-1]) for kind in ("Min", "Max"))
        return with_operands(node, (with_operands(product, (*product.operands, *bounds)), indices))

    # The layers' bounds are equal nodes, which simplifying merges.
    return simplify(rebuild(outputs, make)) if lookups else outputs


def _picks_from_each_line(node: Node, table: Node) -> bool:
    if not (isinstance(node, Gather) and [axis for axis, _ in node.indices] == [-1]):
        return False
    carried = (node.sources[axis] == axis or table.dim(axis) == 1 for axis in table.axes[:-1])
    return node.shape[:-1] == table.shape[:-1] and all(carried)
