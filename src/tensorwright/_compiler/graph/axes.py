"""Which axes pass through a node untouched. Three passes reason from this."""

from collections.abc import Sequence
from typing import TypeAlias

from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.nodes import Node, Source, times

OperandAxes: TypeAlias = Sequence[int | None]


def operand_axes(node: Node, axis: int) -> OperandAxes | None:
    """For each operand, the axis that runs along `axis` of the result, or `None` if it has none.

    Position `i` of the result's axis depends only on position `i` of those. For a reshape, the same
    holds of equal shares of the two axes. The answer is `None` if the node mixes positions.
    """
    aligned = [axis if x.dim(axis) != 1 else None for x in node.operands]
    match node:
        case nodes.Map() | nodes.Check():
            return aligned
        case nodes.View():
            return _through_view(node, axis)
        case nodes.Reshape():
            [x], before = node.operands, times(*node.shape[:axis])
            same = (at for at in x.axes if x.dim(at) != 1 and times(*x.shape[:at]) == before)
            return None if (found := next(same, None)) is None else [found]
        case nodes.Gather():
            table = node.operands[0]
            along = (at for at in table.axes if node.sources[at] == axis and table.dim(at) != 1)
            return [next(along, None), *aligned[1:]]
        case nodes.Concat():
            return None if axis == node.axis else aligned
        case nodes.Reduce():
            return None if axis in node.reduced else aligned
        case nodes.Softmax() | nodes.Norm() | nodes.CumulativeSum():
            return None if axis == -1 else aligned
        case nodes.Dense():
            return None if axis == -1 else [aligned[0], None, None]
        case nodes.Sliding() if axis < node.window_axes[0]:
            return [aligned[0], *[None] * len(aligned[1:])]
        case nodes.MatMul() | nodes.Scores() | nodes.Attention() if axis == -2:
            return [aligned[0], None]
        case nodes.MatMul():
            return [None, -1] if axis == -1 else aligned
        case nodes.Scores() if axis == -1:
            return [None, -2]
        case nodes.Scores() | nodes.Attention() if axis < -3:
            return aligned
    return None


def _through_view(node: nodes.View, axis: int) -> OperandAxes | None:
    [x] = node.operands
    for at in x.axes:
        if node.sources[at].axis == axis:
            return [at] if node.sources[at] == Source(axis) else None
    return [None]


def counted(node: Node) -> Source | None:
    """If the node only counts upwards by one, the axis along which it does, and from where."""
    match node:
        case nodes.Iota():
            return Source(-1)
        case nodes.View(operands=[nodes.Iota()], sources=[Source(step=1) as source]):
            return source
    return None
