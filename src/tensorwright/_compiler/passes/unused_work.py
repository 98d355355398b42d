"""Dropping work that no output needs.

A classifier reads one token of its last layer. The slice that picks it moves back through every
node of which nothing else is read, and so as far as that layer's queries.
"""

from dataclasses import replace
from typing import TypeAlias

from tensorwright._compiler.graph.axes import OperandAxes, operand_axes
from tensorwright._compiler.graph.building import sliced
from tensorwright._compiler.graph.nodes import Node, View, resized
from tensorwright._compiler.graph.traversal import Outputs, ordered, rebuild
from tensorwright._compiler.passes.simplify import simplified
from tensorwright._primitives.sizes import Size

_Demand: TypeAlias = tuple[int, Size] | None
"""The axis and the position of the one slice that is read. `None` means everything."""


def drop_unused_work(outputs: Outputs) -> Outputs:
    demands: dict[Node, _Demand] = dict.fromkeys(outputs.values())
    narrowed: dict[Node, tuple[int, Size, OperandAxes]] = {}
    for node in reversed(ordered(outputs.values())):
        needs: list[_Demand] = [None] * len(node.operands)
        if (demand := demands[node]) and (axes := _same_axes(node, demand[0])):
            narrowed[node] = (*demand, axes)
            needs = [None if axis is None else (axis, demand[1]) for axis in axes]
        if isinstance(node, View) and needs == [None] and (picked := node.picked_axes):
            needs = [(picked[0], node.sources[picked[0]].start)]
        for operand, need in zip(node.operands, needs, strict=True):
            demands[operand] = need if demands.get(operand, need) == need else None

    def make(original: Node, node: Node) -> Node:
        if original not in narrowed:
            return node if node is original else simplified(node)
        axis, position, axes = narrowed[original]
        pairs = zip(node.operands, axes, strict=True)
        operands = tuple(x if at is None else sliced(x, at, position, 1) for x, at in pairs)
        return simplified(replace(node, operands=operands, shape=resized(node.shape, axis, 1)))

    return rebuild(outputs, make) if narrowed else outputs


def _same_axes(node: Node, axis: int) -> OperandAxes | None:
    axes = operand_axes(node, axis)
    pairs = zip(node.operands, axes or (), strict=False)
    return axes if all(at is None or x.dim(at) == node.dim(axis) for x, at in pairs) else None
