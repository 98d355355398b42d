"""Keeping channels on the last axis from the first convolution to the last.

Translation puts a transposition on each side of a convolution. The one behind it is moved on
through whatever reads it, until it meets the one in front of the next, and the two cancel.
A *picture* here is any node that has been given its channels last.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.building import apply, broadcast, moved, permuted, view
from tensorwright._compiler.graph.nodes import SHORT_AXIS, Node, View, base_of, plus, resized, times
from tensorwright._compiler.graph.traversal import Outputs, rebuild, with_operands
from tensorwright._compiler.passes.simplify import simplified

_DEEPEST_PROLOGUE = 8


def keep_channels_last(outputs: Outputs) -> Outputs:
    pictures: set[Node] = set()

    def make(original: Node, node: Node) -> Node:
        operands = node.operands
        if isinstance(node, nodes.Sliding):
            if (
                operands[0].dim(-1) in range(SHORT_AXIS + 1)
                and base_of(operands[0]) not in pictures
            ):
                node = with_operands(node, (_fused_with_arithmetic(operands[0]), *operands[1:]))
            pictures.add(node)
            return node
        for position, x in enumerate(operands):
            axis = _channel_axis(x) if base_of(x) in pictures else None
            if axis and (found := _with_channels_last(node, position, axis)):
                pictures.add(base_of(found))
                return found
        node = node if node is original else simplified(node)
        if isinstance(node, nodes.Map | nodes.Norm) and not pictures.isdisjoint(operands):
            pictures.add(node)
        return node

    return rebuild(outputs, make)


def _channel_axis(x: Node) -> int | None:
    """Where a view has put the last axis of its operand, if that is elsewhere."""
    if not isinstance(x, View):
        return None
    if (base := x.operands[0]).dim(-1) == 1:
        return next((axis for axis in (-2, -3) if moved(x, axis, -1) is base), None)
    return None if (axis := x.sources[-1].axis) == -1 else axis


def _with_channels_last(node: Node, position: int, axis: int) -> Node | None:
    """The node as a view of a picture, given the channels' axis in one of its operands."""
    x = node.operands[position]
    match node:
        case nodes.Map():
            operands = tuple(_last(operand, axis) for operand in node.operands)
            result = apply(node.function, *operands, dtype=node.dtype)
        case nodes.Concat():
            result = _joined([_last(part, axis) for part in node.operands], _place(node.axis, axis))
        case nodes.Reduce():
            result = _last(x, axis)
            # One axis at a time, so that threads share the larger pass.
            for at in sorted((_place(at, axis) for at in node.reduced), reverse=True):
                result = building.reduced(node.kind, result, [at])
        case nodes.Gather() if position == 0 and (along := node.sources[axis]):
            sources = [at and _place(at, along) for at in node.sources]
            sources.append(sources.pop(axis))
            operands = (_last(x, axis), *(_last(index, along) for index in node.operands[1:]))
            shape, axis = moved(node, along, -1).shape, along
            result = nodes.Gather(operands, shape, node.dtype, tuple(sources))
        case nodes.Reshape():
            return _reshaped(node, axis)
        case _:
            return None
    return moved(result, -1, axis)


def _place(axis: int, channels: int) -> int:
    """Where an axis is once the channels are last."""
    return -1 if axis == channels else axis - (axis > channels)


def _last(x: Node, axis: int) -> Node:
    """`x` with an axis moved to the end. A constant is stored that way."""
    result = moved(x, axis, -1)
    if not isinstance(x, nodes.Constant) or result is x:
        return result
    full = building.fixed_shape(resized(x.shape, axis, x.dim(axis)))
    key, read = building.content_key("moved", axis, x), x.read
    return building.constant(
        result.shape, x.dtype, lambda: np.moveaxis(read().reshape(full), axis, -1), key
    )


def _joined(parts: Sequence[Node], axis: int) -> Node:
    """Neighbouring slices of one picture, as a detector's blocks join them, become one again."""
    merged = [parts[0]]
    for part in parts[1:]:
        last = merged[-1]
        if axis == -1 and isinstance(last, View) and isinstance(part, View) and last.sources:
            *outer, channels = last.sources
            following = (*outer, nodes.Source(-1, plus(channels.start, last.dim(-1))))
            is_plain = (channels.axis, channels.step) == (-1, 1)
            if is_plain and last.operands == part.operands and part.sources == following:
                shape = resized(last.shape, -1, plus(last.dim(-1), part.dim(-1)))
                merged[-1] = view(last.operands[0], shape, last.sources)
                continue
        merged.append(part)
    return building.joined(merged, axis)


def _reshaped(node: Node, axis: int) -> Node | None:
    """A reshape that leaves the channels whole, or splits them among some axes."""
    [x], axes = node.operands, list(node.axes)
    before, after = times(*x.shape[:axis]), times(*x.shape[axis:][1:])
    own = [at for at in axes if times(*node.shape[:at]) == before][-1:]
    while own and own[-1] < -1 and times(*node.shape[own[-1] :][1:]) != after:
        own.append(own[-1] + 1)
    if not own or times(*map(node.dim, own)) != x.dim(axis):
        return None
    order = [at for at in axes if at not in own] + own
    result = building.reshaped(_last(x, axis), list(map(node.dim, order)))
    return permuted(result, [order.index(at) - len(order) for at in axes])


def _fused_with_arithmetic(x: Node) -> Node:
    """A transposed input, transposed before any scaling, so that one kernel does both."""
    if not isinstance(x, View):
        return x
    whole, sources = x.operands[0].shape, x.sources

    @cache
    def seen_through(node: Node, depth: int) -> Node:
        if not (depth and isinstance(node, nodes.Map) and node.shape == whole):
            return view(broadcast(node, whole), x.shape, sources)
        operands = tuple(seen_through(operand, depth - 1) for operand in node.operands)
        return replace(node, operands=operands, shape=x.shape)

    return seen_through(x.operands[0], _DEEPEST_PROLOGUE)
