"""Proving that rows are independent, and cutting the graph down to one row.

The program for one row then serves a batch of any size, with a length of its own for each row.
"""

from dataclasses import replace

from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.axes import operand_axes
from tensorwright._compiler.graph.building import split_operands
from tensorwright._compiler.graph.nodes import Node, Source, View, known, times
from tensorwright._compiler.graph.traversal import Outputs, rebuild
from tensorwright._compiler.passes.simplify import simplified
from tensorwright._primitives import sizes
from tensorwright._primitives.sizes import Size


def rows_are_independent(roots: list[tuple[Node, int]], batch: str) -> bool:
    """Whether each row of each root, along the axis given, follows from that row of the inputs."""
    pending: list[tuple[Node, int | None]] = [*roots]
    seen = set(pending)
    while pending:
        if (needs := _needs(*pending.pop(), batch)) is None:
            return False
        pending += (need for need in needs if need not in seen)
        seen.update(needs)
    return True


def one_row(outputs: Outputs, batch: str) -> Outputs:
    def single(size: Size) -> Size:
        return size if isinstance(size, int) else known(sizes.substitute(size, {batch: 1}))

    def make(node: Node, operands: tuple[Node, ...]) -> Node:
        node = replace(node, operands=operands, shape=tuple(map(single, node.shape)))
        if isinstance(node, nodes.SizeValue):
            node = replace(node, size=single(node.size))
        return simplified(node)

    return rebuild(outputs, make)


def _needs(node: Node, axis: int | None, batch: str) -> list[tuple[Node, int | None]] | None:
    """What must hold of the operands. With no axis, a node must be the same for every row."""
    others = [node.dim(at) for at in node.axes if at != axis]
    if isinstance(node, View):
        others += (source.start for source in node.sources)
    if isinstance(node, nodes.SizeValue):
        others.append(node.size)
    if batch in sizes.symbols(*others):
        return None
    if axis is None:
        return [(operand, None) for operand in node.operands]
    if not _is_multiple(node.dim(axis), batch):
        return None
    if isinstance(node, nodes.Input):
        return [] if axis == -len(node.shape) and node.dim(axis) == batch else None
    if isinstance(node, nodes.Gather) and (needs := _own_row_lookup(node, axis, batch)):
        return needs
    if (axes := operand_axes(node, axis)) is None:
        return None
    needs = list(zip(node.operands, axes, strict=True))
    same = all(at is None or x.dim(at) == node.dim(axis) for x, at in needs)
    return needs if same or isinstance(node, nodes.Reshape) else None


def _is_multiple(size: Size, batch: str) -> bool:
    return size == times(batch, known(sizes.substitute(size, {batch: 1})))


def _own_row_lookup(
    gather: nodes.Gather, axis: int, batch: str
) -> list[tuple[Node, int | None]] | None:
    """For `table[arange(batch), ...]`, and for the same on a flattened table."""
    table, *indices = gather.operands
    if (
        not table.shape
        or gather.sources[-len(table.shape)] is not None
        or gather.dim(axis) != batch
    ):
        return None
    first = indices[gather.sources[: -len(table.shape)].count(None)]
    stride = known(sizes.substitute(table.shape[0], {batch: 1}))
    if not _stays_in_its_row(first, axis, batch, stride):
        return None
    others = [(x, axis if x.dim(axis) != 1 else None) for x in indices if x is not first]
    return [(table, -len(table.shape)), *others]


def _stays_in_its_row(index: Node, axis: int, batch: str, stride: Size) -> bool:
    """Whether an index is `row * stride + i`, where `i` counts to at most `stride`."""
    for start, within in split_operands(index, "Add"):
        if (count := _count(within, None)) is not None and within.dim(axis) == 1:
            return count == stride and _is_row_start(start, axis, batch, stride)
    return _is_row_start(index, axis, batch, stride)


def _is_row_start(index: Node, axis: int, batch: str, stride: Size) -> bool:
    for row, factor in split_operands(index, "Multiply"):
        if getattr(factor, "size", getattr(factor, "value", None)) == stride:
            return _count(row, axis) == batch
    return stride == 1 and _count(index, axis) == batch


def _count(node: Node, axis: int | None) -> sizes.Dim:
    """How far a node counts from 0, if that is all it does, along `axis` or any one axis."""
    match node:
        case nodes.Iota() if axis in (None, -1):
            return node.dim(-1)
        case View(operands=[nodes.Iota()], sources=[Source(int() as along, 0, 1)]):
            return node.dim(along) if axis in (None, along) else None
    return None
