"""The rules for indexing. Slices and fixed positions become views, and the rest a `Gather`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.building import apply, broadcast, reshaped
from tensorwright._compiler.graph.nodes import (
    SHORT_AXIS,
    Node,
    NotCompilable,
    Source,
    plus,
    resized,
    times,
)
from tensorwright._compiler.graph.operation import Operation, is_known, shape_of, sizes_of
from tensorwright._compiler.llvm.types import BOOL, INT64
from tensorwright._graph import Output
from tensorwright._primitives import sizes
from tensorwright._primitives.sizes import Dim, Size, is_nonnegative

_DEEPEST = 8


def take_along(call: Operation) -> Node:
    (table, indices), axis = call.operands, call.from_end(call.primitive.axis)
    table = broadcast(table, resized(call.shape, axis, table.dim(axis)))
    sources = [None if at == axis else at for at in range(-len(call.shape), 0)]
    return _gather(call, table, [indices], sources)


def index(call: Operation) -> Node:
    shape, rank = call.shape, len(call.operand_shape(0))
    layout = call.primitive.layout_of(call.op._inputs[0], call.op._inputs[1:])
    if any(x.dtype.numpy.kind != "i" for x in layout.picks.values()):
        raise NotCompilable("indexing by a mask or an unsigned type is not compiled")
    picked_rank = max((x.rank for x in layout.picks.values()), default=0)
    places, axis = {}, -len(shape)
    for source in layout.result:
        places[source] = axis
        axis += picked_rank if source == "picked" else 1
    # First slice the table, leaving its axes where they are. Then place them, or gather.
    sources, lengths = zip(*_slices(call, layout, places), strict=True)
    x, carried = building.view(call.operands[0], lengths, sources), map(places.get, range(rank))
    if all(map(_is_fixed, layout.picks.values())):
        return building.view(x, shape, list(map(Source, carried)))
    if (few := _few_positions(call, layout)) is not None:
        axis = call.from_end(*layout.picks)
        return building.joined([building.sliced(x, axis, at, 1) for at in few], axis)
    after = [1] * (-places["picked"] - picked_rank)
    indices = [
        building.number(0, INT64)
        if _is_fixed(pick)
        else reshaped(call.node_of(pick), (*shape_of(pick), *after))
        for pick in layout.picks.values()
    ]
    return _gather(call, x, indices, list(carried))


def _is_fixed(pick: Output[Any]) -> bool:
    """Whether it is one position that the shapes decide."""
    return pick.rank == 0 and is_known(pick)


def _few_positions(call: Operation, layout: Any) -> list[int] | None:
    """The positions of a short constant vector, such as an order of colours, if that is the key."""
    if len(layout.picks) != 1 or "new" in layout.result:
        return None
    [(axis, pick)] = layout.picks.items()
    is_short = pick._spec.value is not None and pick.rank == 1 and pick.shape[0] <= SHORT_AXIS
    size = call.operand_shape(0)[axis]  # If it is fixed, the importer has checked the positions.
    return (
        [at % size for at in pick._spec.value.tolist()]
        if is_short and isinstance(size, int)
        else None
    )


def _slices(call: Operation, layout: Any, places: dict[Any, int]) -> Iterator[tuple[Source, Size]]:
    """Where each axis is read, and for how many elements."""
    yield Source(None), 1  # So that a scalar has an axis too.
    dims = call.operand_shape(0)
    for at, dim in enumerate(dims):
        if at in layout.spans:
            bound, _, step = layout.spans[at]
            length, last = call.shape[places[at]], plus(dim, -1)
            start = (0 if step > 0 else last) if bound is None else _position(call, bound, dim)
            if isinstance(start, int) and isinstance(dim, int):
                start = min(max(start, 0), dim - (step < 0))
            end = plus(start, times(plus(length, -1), step))
            call.require(start if step > 0 else end)
            call.require(plus(last, times(end if step > 0 else start, -1)))
            yield Source(at - len(dims), start, step), length
        elif at in layout.picks and _is_fixed(layout.picks[at]):
            start = _position(call, layout.picks[at], dim)
            call.require_within(start, dim)
            yield Source(None, start), 1
        else:
            yield Source(at - len(dims)), dim


def _position(call: Operation, bound: Output[Any] | int, dim: Size) -> Size:
    """A bound counted from the start. One of unknown sign must turn out not to be negative."""
    [size] = [bound] if isinstance(bound, int) else sizes_of(bound)
    is_backward = is_nonnegative(times(size, -1)) and size != 0
    if is_backward:
        call.require(plus(times(size, -1), -1))
    return plus(size, dim) if is_backward else size


def _gather(
    call: Operation, table: Node, indices: Sequence[Node], sources: Sequence[int | None]
) -> Node:
    wide = [building.converted(broadcast(x, call.shape), INT64) for x in indices]
    operands = (table, *map(building.unbroadcast, wide))
    gather = nodes.Gather(operands, call.shape, table.dtype, tuple(sources))
    for axis, positions in gather.indices:
        size = table.dim(axis)
        call.require_within(0, size)  # Even a wrong index is replaced by 0, and read.
        low, high = _bounds(positions, _DEEPEST)
        if not all(map(is_nonnegative, (sizes.add(low, size), sizes.subtract(size, high)))):
            first, end = (building.size_value(x) for x in (times(size, -1), size))
            below = apply("Less", positions, first, dtype=BOOL)
            outside = apply("Or", below, apply("GreaterEqual", positions, end, dtype=BOOL))
            call.fail_where(outside, f"an index is out of range: its table has {size} entries")
    return gather


def _bounds(node: Node, depth: int) -> tuple[Dim, Dim]:
    """The least value that int64 positions may have, and one more than the greatest."""
    match node:
        case nodes.Number() | nodes.Constant():
            values = building.array_of(node)
            return int(values.min()), int(values.max()) + 1
        case nodes.SizeValue():
            return node.size, plus(node.size, 1)
        case nodes.Iota():
            return 0, node.dim(-1)
        case nodes.View(operands=[x]) | nodes.Reshape(operands=[x]) if depth:
            return _bounds(x, depth - 1)
        case nodes.Map(function="Add" | "Multiply", operands=[x, y]) if depth:
            (low, high), (other_low, other_high) = _bounds(x, depth - 1), _bounds(y, depth - 1)
            if node.function == "Add":
                return sizes.add(low, other_low), sizes.add(high, other_high, -1)
            if is_nonnegative(low) and is_nonnegative(other_low):
                largest = sizes.multiply(sizes.add(high, -1), sizes.add(other_high, -1))
                return 0, sizes.add(largest, 1)
    return None, None
