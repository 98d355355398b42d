"""Choosing the nodes that are stored. Each of the others is computed inside its user's kernel.

So a bias, an activation, a gate and a residual all become the epilogue of the product before them,
and a norm's scale and shift become its epilogue. A softmax is one kernel, which passes over each
line three times while it is in the cache.
"""

from collections.abc import Hashable

from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.nodes import Node
from tensorwright._compiler.graph.traversal import Outputs, ordered
from tensorwright._onnx.operators import words

SCALARS = (nodes.Number, nodes.SizeValue, nodes.Iota)
"""Each kernel that needs one computes it again."""
_ELEMENTWISE = (nodes.Map, nodes.Check, nodes.Gather)
_MOST_NODES_IN_A_KERNEL = 48
_CHEAP = words("""Add Subtract Multiply Abs Minimum Maximum Where Cast Equal NotEqual Less LessEqual
    Greater GreaterEqual And Or Invert LogicalAnd LogicalOr LogicalNot""")
_COSTLIEST_MASK = 12


def inlined_nodes(outputs: Outputs) -> set[Node]:
    """The nodes that are never stored."""
    everything = ordered(outputs.values())
    recomputed = _logits_and_masks(everything)
    # For each node, the kernels that would compute it. `None` stands for a user that reads memory.
    wanted: dict[Node, set[Hashable]] = {node: {None} for node in outputs.values()}
    members: dict[Hashable, list[Node]] = {}
    inlined = set(recomputed)
    for node in reversed(everything):
        [kernel, *others] = wanted[node]
        if kernel is not None and not others and _can_join(node, members.setdefault(kernel, [])):
            inlined.add(node)
        else:
            kernel = node
        members.setdefault(kernel, []).append(node)
        for position, operand in enumerate(node.operands):
            user = None if node in recomputed else _computing_kernel(node, position, kernel)
            wanted.setdefault(operand, set()).add(user)
    return inlined


def _logits_and_masks(everything: list[Node]) -> set[Node]:
    """The nodes with an element for each query and key. Each kernel that reads one computes it."""
    logits: set[Node] = set()
    masks: dict[Node, int] = {}  # With the number of operations in each.
    for node in everything:
        is_map = isinstance(node, nodes.Map)
        if isinstance(node, nodes.Scores) or (is_map and not logits.isdisjoint(node.operands)):
            logits.add(node)
        elif _is_square(node) and getattr(node, "function", None) in _CHEAP:
            cost = 1 + sum(masks.get(x, _COSTLIEST_MASK) for x in node.operands if _is_square(x))
            if cost <= _COSTLIEST_MASK:
                masks[node] = cost
    return logits.union(masks) if logits else logits


def _is_square(node: Node) -> bool:
    """Whether only a call knows its last two sizes."""
    return not (isinstance(node.dim(-1), int) or isinstance(node.dim(-2), int))


def _computing_kernel(node: Node, position: int, kernel: Hashable) -> Hashable:
    """The kernel that could compute an operand as it goes, if there is one."""
    if isinstance(node, nodes.Concat):
        return node, position
    if isinstance(node, nodes.Reduce | nodes.CumulativeSum):
        return kernel
    is_table = isinstance(node, nodes.Gather) and position == 0
    # An operand with one element for each line is computed once, before the line.
    is_aligned = node.operands[position].shape[:-1] == node.shape[:-1]
    return kernel if isinstance(node, _ELEMENTWISE) and is_aligned and not is_table else None


def _can_join(node: Node, members: list[Node]) -> bool:
    """The first of the members is the one that the kernel stores."""
    if len(members) >= _MOST_NODES_IN_A_KERNEL:
        return False
    if isinstance(node, nodes.Dense | nodes.MatMul | nodes.Sliding | nodes.Norm):
        is_whole = not members or members[0].shape == node.shape
        return is_whole and all(isinstance(x, nodes.Map | nodes.Gather) for x in members)
    if getattr(node, "function", None) == "RoundToByte":
        # Where the layer before it cannot follow, these bytes are less to store than its sums.
        return all(isinstance(x, _ELEMENTWISE) for x in members)
    if _reduces_lines(node):
        return all(isinstance(x, _ELEMENTWISE) or _reduces_lines(x) for x in members)
    return isinstance(node, _ELEMENTWISE)


def _reduces_lines(node: Node) -> bool:
    return isinstance(node, nodes.Reduce) and node.reduced == (-1,)
