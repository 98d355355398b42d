"""Computing only those columns of a product that a lookup reads.

DeBERTa multiplies each token by all 512 relative positions, and then picks those that occur. Each
line's range of columns is computed in each call, once for all the layers that share the indices.
"""

from dataclasses import replace

from tensorwright._compiler.graph.building import apply, number, reduced, size_value
from tensorwright._compiler.graph.nodes import Gather, MatMul, Node
from tensorwright._compiler.graph.traversal import (
    Outputs,
    ordered,
    rebuild,
    users_of,
    with_operands,
)
from tensorwright._compiler.llvm.types import BOOL, INT64
from tensorwright._compiler.passes.simplify import simplify


def bound_looked_up_columns(outputs: Outputs) -> Outputs:
    users = users_of(ordered(outputs.values()))
    lookups = {
        readers[0]
        for x, readers in users.items()
        if isinstance(x, MatMul) and len(readers) == 1 and x not in outputs.values()
        if _picks_from_each_line(readers[0], x)
    }

    def make(node: Node, operands: tuple[Node, ...]) -> Node:
        if node in lookups:
            product, indices = operands
            is_backward = apply("Less", indices, number(0, INT64), dtype=BOOL)
            wrapped = apply("Add", indices, size_value(product.dim(-1)))
            columns = apply("Where", is_backward, wrapped, indices)
            bounds = (reduced(kind, columns, [-1]) for kind in ("Min", "Max"))
            operands = replace(product, operands=(*product.operands, *bounds)), indices
        return with_operands(node, operands)

    # The layers' bounds are equal nodes, which simplifying merges.
    return simplify(rebuild(outputs, make)) if lookups else outputs


def _picks_from_each_line(node: Node, table: Node) -> bool:
    if not (isinstance(node, Gather) and [axis for axis, _ in node.indices] == [-1]):
        return False
    carried = (node.sources[axis] == axis or table.dim(axis) == 1 for axis in table.axes[:-1])
    return node.shape[:-1] == table.shape[:-1] and all(carried)
