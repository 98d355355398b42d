"""Identities that leave every value as it is, so that later passes meet fewer spellings."""

from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.axes import counted
from tensorwright._compiler.graph.building import apply, broadcast, number, split_operands
from tensorwright._compiler.graph.nodes import Map, Node, Number, Source, View, plus, times
from tensorwright._compiler.graph.traversal import Outputs, rewrite
from tensorwright._compiler.llvm.types import BOOL, FLOAT32, FLOATS, HALVES, INT64
from tensorwright._primitives.sizes import is_nonnegative


def simplify(outputs: Outputs) -> Outputs:
    return rewrite(outputs, simplified)


def simplified(node: Node) -> Node:
    """The node in its simplest form, given that its operands are in theirs."""
    match node:
        case View(operands=[x]):
            return building.view(x, node.shape, node.sources)
        case nodes.Reshape(operands=[x]):
            return building.reshaped(x, node.shape)
        case Map():
            simpler = apply(node.function, *node.operands, dtype=node.dtype)
            if isinstance(core := building.unbroadcast(simpler), Map):
                return broadcast(_simplified_map(core), node.shape)
        case nodes.Gather():
            return _as_view(node) or node
        case nodes.Iota(shape=()):
            return number(0, INT64)
        case nodes.SizeValue(size=int() as size):
            return number(size, INT64)
    return node


def _simplified_map(node: Map) -> Node:
    first, last = node.operands[0], node.operands[-1]
    if all(isinstance(x, Number) for x in node.operands):
        values = [building.array_of(x) for x in node.operands]
        if (value := building.evaluate(node.function, node.dtype, values)) is not None:
            return number(value, node.dtype)
    if node.function in ("Cast", "Positive", "StopGradient") and first.dtype == node.dtype:
        return first
    if node.function == "Where" and isinstance(first, Number):
        return node.operands[1 if first.value else 2]
    if node.function == "Pow" and isinstance(last, Number):
        return _power(first, last.value) or node
    is_exact = node.dtype not in FLOATS  # Among floats, -0 + 0 is not -0, and NaN * 0 is not 0.
    identities = {"Multiply": 1, "Add": 0 if is_exact else None}
    if node.dtype == BOOL:
        identities |= {"And": True, "LogicalAnd": True, "Or": False, "LogicalOr": False}
    for x, other in split_operands(node, node.function) if node.function in identities else ():
        if isinstance(other, Number) and other.value == identities[node.function]:
            return x
        is_zero = isinstance(other, Number) and not other.value
        if is_zero and is_exact and node.function == "Multiply":
            return other
    return node


def _power(x: Node, exponent: float) -> Node | None:
    """A small power multiplied out, which is as accurate."""
    if exponent not in (1, 2, 3, 4):
        return None
    wide = building.converted(x, FLOAT32) if x.dtype in HALVES else x
    square = apply("Multiply", wide, wide)
    powers = [wide, square, apply("Multiply", square, wide), apply("Multiply", square, square)]
    return building.converted(powers[int(exponent) - 1], x.dtype)


def _as_view(gather: nodes.Gather) -> Node | None:
    """A gather whose indices are fixed, or just count along an axis, needs no lookup."""
    table, *indices = gather.operands
    sources: list[Source] = []
    for axis, carried in enumerate(gather.sources, -len(gather.sources)):
        source = Source(carried) if carried else _counted(indices.pop(0))
        if source is None or (source.axis and source.axis in [s.axis for s in sources]):
            return None
        length = gather.dim(source.axis) if source.axis else 1
        room = plus(table.dim(axis), times(plus(source.start, length), -1))
        if not (is_nonnegative(source.start) and is_nonnegative(room)):
            return None
        sources.append(source)
    return building.view(table, gather.shape, sources)


def _counted(index: Node) -> Source | None:
    return Source(None, int(index.value)) if isinstance(index, Number) else counted(index)
