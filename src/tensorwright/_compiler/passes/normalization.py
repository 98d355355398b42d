"""Recognising layer norms and RMS norms that are written out, and writing out softmax."""

from tensorwright._compiler.graph.building import softmax, split_operands
from tensorwright._compiler.graph.nodes import Map, Node, Norm, Number, Reduce, Softmax
from tensorwright._compiler.graph.traversal import Outputs, rewrite
from tensorwright._compiler.llvm.types import FLOAT32


def expand_softmax(outputs: Outputs) -> Outputs:
    """Write out each softmax that was not recognised as part of attention."""
    return rewrite(outputs, lambda x: softmax(x.operands[0], -1) if type(x) is Softmax else None)


def as_norm(node: Node) -> Node | None:
    if node.dtype != FLOAT32 or not isinstance(node.dim(-1), int):
        return None
    for x, shifted in _over_a_root(node):
        for mean_square, epsilon in split_operands(shifted, "Add"):
            square = _averaged(mean_square)
            is_square = square is not None and (x, x) in split_operands(square, "Multiply")
            if is_square and isinstance(epsilon, Number) and x.shape == node.shape:
                match x:
                    case Map(function="Subtract", operands=[raw, mean]) if _averaged(mean) is raw:
                        return Norm((raw,), node.shape, FLOAT32, True, epsilon.value)
                return Norm((x,), node.shape, FLOAT32, False, epsilon.value)
    return None


def _over_a_root(node: Node) -> list[tuple[Node, Node]]:
    """Each `x` and `y` for which the node is `x / sqrt(y)`."""
    match node:
        case Map(function="Divide", operands=[x, Map(function="Sqrt", operands=[y])]):
            return [(x, y)]
    found = []
    for x, factor in split_operands(node, "Multiply"):
        match factor:
            case Map(function="Divide", operands=[Number(value=1), Map(function="Sqrt") as root]):
                found.append((x, root.operands[0]))
            case Map(function="Pow", operands=[y, Number(value=-0.5)]):
                found.append((x, y))
    return found


def _averaged(node: Node) -> Node | None:
    """The tensor over whose last axis the node is the mean."""
    match node:
        case Reduce(kind="Mean", reduced=(-1,), operands=[x]):
            return x
        case Map(function="Divide", operands=[Reduce(kind="Sum", reduced=(-1,)) as total, count]):
            [x] = total.operands
            return x if isinstance(count, Number) and count.value == x.dim(-1) else None
    return None
