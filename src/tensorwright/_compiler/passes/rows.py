"""Proving that rows are independent, and cutting the graph down to one row.

The program for one row then serves a batch of any size, with a length of its own for each row.
"""

from collections.abc import Mapping
from dataclasses import replace

from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.axes import counted, operand_axes
from tensorwright._compiler.graph.building import split_operands
from tensorwright._compiler.graph.nodes import Node, Shape, Source, View, known, times
from tensorwright._compiler.graph.traversal import Outputs, ordered, rebuild
from tensorwright._compiler.passes.simplify import simplified
from tensorwright._primitives import sizes
from tensorwright._primitives.sizes import Size


def independent_rows(roots: Outputs, output_shapes: Mapping[str, Shape]) -> str | None:
    """The symbol that counts rows, if the program for one row can serve them all."""
    filled = {name: shape for name, shape in output_shapes.items() if 0 not in shape}
    leading = {shape[0] if shape else None for shape in filled.values()}
    if len(leading) != 1 or not isinstance(batch := leading.pop(), str):
        return None
    if any(_would_be_repeated(node, batch) for node in ordered(roots.values())):
        return None
    rows: list[tuple[Node, int | None]] = [(roots[name], -len(x)) for name, x in filled.items()]
    for check in (x for x in roots.values() if isinstance(x, nodes.Check)):
        rows.append((check, next((x for x in check.axes if _has_rows(check.dim(x), batch)), None)))
    return batch if _follow_their_rows(rows, batch) else None


def _has_rows(size: Size, batch: str) -> bool:
    return batch in sizes.symbols(size)


def _would_be_repeated(node: Node, batch: str) -> bool:
    """Whether it is a product that all rows share, or one whose shared operand must be packed."""
    if not isinstance(node, nodes.MatMul):
        return False
    left, right = (batch in sizes.symbols(*x.shape) for x in node.operands)
    is_stored = isinstance(node.operands[1], nodes.Constant)
    return not right and (not left or (node.dim(-2) == batch and not is_stored))


def _follow_their_rows(roots: list[tuple[Node, int | None]], batch: str) -> bool:
    """Whether each row of each root, along the axis given, follows from that row of the inputs."""
    pending = [*roots]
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

    def make(original: Node, node: Node) -> Node:
        node = replace(node, shape=tuple(map(single, node.shape)))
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
    first = indices.pop(gather.sources[: -len(table.shape)].count(None))
    stride = known(sizes.substitute(table.shape[0], {batch: 1}))
    if not _stays_in_its_row(first, axis, batch, stride):
        return None
    others = [(x, axis if x.dim(axis) != 1 else None) for x in indices]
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
    along, start, _ = counted(node) or Source(None)
    return node.dim(along) if along and start == 0 and axis in (None, along) else None
