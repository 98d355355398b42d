"""Moving views from the results of element-wise functions to their operands.

A kernel reads its operands through any strides, but a view of its result needs that result stored.
So `transpose(x / 255)` takes two kernels, and `transpose(x) / 255` takes one.
"""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from tensorwright._compiler.graph.building import (
    apply,
    array_constant,
    broadcast,
    unbroadcast,
    view,
)
from tensorwright._compiler.graph.nodes import SHORT_AXIS, Concat, Map, Node, Source, View, base_of
from tensorwright._compiler.graph.traversal import Outputs, ordered, rewrite, with_operands


def move_views_to_operands(outputs: Outputs) -> Outputs:
    everything = [node for node in ordered(outputs.values()) if not isinstance(node, View)]
    ways: dict[Node, dict[Hashable, Node]] = defaultdict(dict)
    """For each node, the views through which it is read. `None` is the node itself."""

    def note(read: Node) -> None:
        ways[base_of(read)][_way(read)] = unbroadcast(read)

    for root in outputs.values():
        note(root)
    moved: dict[Node, dict[Hashable, list[Node]]] = {}
    for node in reversed(everything):
        moved[node] = _moved(node, ways[node])
        is_stored = len(moved[node]) < len(ways[node])
        for operands in (*moved[node].values(), node.operands if is_stored else ()):
            for operand in operands:
                note(operand)

    new: dict[tuple[Node, Hashable], Node] = {}

    def rebuilt(read: Node) -> Node:
        if (found := new.get((base_of(read), _way(read)))) is not None:
            return broadcast(found, read.shape)
        assert isinstance(read, View)
        return view(new[base_of(read), None], read.shape, read.sources)

    for node in everything:
        if len(moved[node]) < len(ways[node]):
            new[node, None] = with_operands(node, tuple(map(rebuilt, node.operands)))
        for way, reads in moved[node].items():
            parts = list(map(rebuilt, reads))
            is_map = isinstance(node, Map)
            new[node, way] = (
                apply(*node.attributes, *parts, dtype=node.dtype) if is_map else parts[0]
            )
    return {name: rebuilt(root) for name, root in outputs.items()}


def _way(read: Node) -> Hashable:
    core = unbroadcast(read)
    return (core.shape, core.sources) if isinstance(core, View) else None


def _moved(node: Node, ways: dict[Hashable, Node]) -> dict[Hashable, list[Node]]:
    """For each view that can move, the views of the node's operands that replace it."""
    views = {way: x for way, x in ways.items() if isinstance(x, View)}
    if isinstance(node, Concat):
        return {way: [part] for way, x in views.items() if (part := _picked_part(node, x))}
    # Views that overlap, as in a stencil, would compute elements twice.
    are_fields = len(ways) <= SHORT_AXIS and all(x.picked_axes for x in views.values())
    if not (isinstance(node, Map) and len(views) == len(ways) and (len(ways) == 1 or are_fields)):
        return {}
    whole = [broadcast(operand, node.shape) for operand in node.operands]
    return {way: [view(y, x.shape, x.sources) for y in whole] for way, x in views.items()}


def _picked_part(joined: Concat, read: View) -> Node | None:
    """The view as one of a single part, if it takes one fixed position along the joined axis."""
    along, position, _ = read.sources[joined.axis]
    for part in joined.operands:
        length = part.dim(joined.axis)
        if along is not None or not (isinstance(position, int) and isinstance(length, int)):
            break
        if position < length:
            sources = list(read.sources)
            sources[joined.axis] = Source(None, position)
            return view(part, read.shape, sources)
        position -= length
    return None


def select_short_fields(outputs: Outputs) -> Outputs:
    """Write a stack of a few columns as a choice among them, so that one kernel computes all."""

    def as_choice(node: Node) -> Node | None:
        is_stack = isinstance(node, Concat) and node.axis == -1 and len(node.shape) > 1
        if not (is_stack and node.dim(-1) == len(node.operands) <= SHORT_AXIS):
            return None
        if any(part.dim(-1) != 1 for part in node.operands):
            return None
        chosen = node.operands[0]
        for at, part in enumerate(node.operands[1:], 1):
            chosen = apply(
                "Where", array_constant(np.arange(len(node.operands)) == at), part, chosen
            )
        return chosen

    return rewrite(outputs, as_choice)
