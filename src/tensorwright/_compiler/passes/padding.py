"""Proving that padded positions cannot reach an output, so that a call may skip them.

Take a mask that is 1 up to some length and 0 after it. A node is *stable* if computing it at that
length gives the same values as computing it at the full length and cutting the result. Most nodes
are, as they treat each position alone. Attention is if the mask hides the padded keys, and a sum is
if the mask zeroes the padded terms. Interval arithmetic on the mask's expression shows both.

The proof assumes that values at padded positions are finite, and that no score passes a million
(or 30,000, in a network of 16-bit floats, whose masks are no lower than -65,504).
"""

import math
from typing import TypeAlias

import numpy as np

from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.axes import counted, operand_axes
from tensorwright._compiler.graph.nodes import Map, Node, View
from tensorwright._compiler.graph.traversal import Outputs, ordered
from tensorwright._compiler.llvm.types import BOOL, FLOAT64, FLOATS, HALVES
from tensorwright._primitives.sizes import symbols

_Interval: TypeAlias = tuple[float, float]
_Axes: TypeAlias = frozenset[int]
_ANYTHING = (-math.inf, math.inf)
_OF_A_DIFFERENCE = ("Subtract", "Equal", "Less", "LessEqual", "Greater", "GreaterEqual")
_DEEPEST = 32
_VANISHING_GAP = 200
"""A score this far below the largest gets a weight of exactly 0."""


def roots_that_ignore_padding(
    roots: Outputs, mask: nodes.Input, length: str, *, is_half: bool
) -> set[str | int]:
    """The outputs that are the same when each row ends where its mask does.

    A check counts if it is the same at the positions that are left.
    """
    proof = _Proof(mask, length, 3e4 if is_half else 1e6)
    stable, masked = set[Node](), set[Node]()  # The second are those that also read the mask.
    for node in ordered(roots.values()):
        if stable.issuperset(node.operands) and proof.is_stable(node):
            stable.add(node)
            if node is mask or not masked.isdisjoint(node.operands):
                masked.add(node)
    return {
        name
        for name, node in roots.items()
        if (isinstance(node, nodes.Check) and node in stable)
        or (node in masked and not proof.long_axes(node))
    }


class _Proof:
    def __init__(self, mask: nodes.Input, length: str, largest_score: float) -> None:
        self._mask, self._length, self._largest_score = mask, length, largest_score
        self._ranges: dict[tuple[Node, _Axes, int], _Interval] = {}

    def long_axes(self, node: Node) -> list[int]:
        return [axis for axis in node.axes if self._length in symbols(node.dim(axis))]

    def is_stable(self, node: Node) -> bool:
        """Whether the node is stable, given that its operands are."""
        axes = self.long_axes(node)
        starts = [source.start for source in node.sources] if isinstance(node, View) else []
        if self._length in symbols(getattr(node, "size", 0), *starts):
            return False
        if any(node.dim(axis) != self._length for axis in axes):
            return False
        if isinstance(node, nodes.Input):  # A float might be NaN where it is padded.
            return not axes or node.dtype not in FLOATS or node is self._mask
        carried = [operand_axes(node, axis) for axis in axes]
        return all(
            any(found and found[position] == axis for found in carried)
            or self._consumes_safely(node, position, axis)
            for position, operand in enumerate(node.operands)
            for axis in self.long_axes(operand)
        )

    def _consumes_safely(self, node: Node, position: int, axis: int) -> bool:
        """Whether the padded positions of an operand's axis make no difference to the node."""
        operand, along = node.operands[position], frozenset([axis])
        match node:
            case View():
                return node.sources[axis] == nodes.Source(None, 0)
            case nodes.CumulativeSum():
                return True
            case nodes.Reduce(kind="Sum"):
                return self._range(operand, along, 0) == (0, 0)
            case nodes.Reduce(kind="Max"):
                return self._range(operand, along, 0)[1] <= self._range(operand, along, 1)[0]
            case nodes.Attention(operands=[logits, _]) if (position, axis) in ((0, -1), (1, -2)):
                # One key that a query surely sees is enough, and in any window that is its own.
                diagonal = frozenset(at for at in (-2, -1) if logits.dim(at) == self._length)
                hidden, shown = (
                    self._range(logits, frozenset([-1]), 0),
                    self._range(logits, diagonal, 1),
                )
                return hidden[1] == -math.inf or hidden[1] < shown[0] - _VANISHING_GAP
        return False

    def _range(self, node: Node, axes: _Axes, mask: int, depth: int = _DEEPEST) -> _Interval:
        """Bounds on the node's values where all `axes` are at one position, with this mask."""
        if (node, axes, mask) not in self._ranges:
            self._ranges[node, axes, mask] = self._new_range(node, axes, mask, depth)
        return self._ranges[node, axes, mask]

    def _new_range(self, node: Node, axes: _Axes, mask: int, depth: int) -> _Interval:
        if node is self._mask:
            return (mask, mask) if axes else (0, 1)
        if isinstance(node, nodes.Number):
            return node.value, node.value
        if isinstance(node, nodes.Scores):
            return -self._largest_score, self._largest_score
        if isinstance(node, nodes.Constant | nodes.Gather) and node.dtype in FLOATS:
            return _learned_range(node)
        are_alike = all(counted(x) in [*map(nodes.Source, axes)] for x in node.operands)
        if isinstance(node, Map) and node.function in _OF_A_DIFFERENCE and are_alike:
            return _mapped(node, [(0, 0), (0, 0)])
        if depth and isinstance(node, Map | View | nodes.Reshape):
            carried = [found for axis in axes if (found := operand_axes(node, axis))]
            ranges = [
                self._range(x, frozenset(filter(None, (y[at] for y in carried))), mask, depth - 1)
                for at, x in enumerate(node.operands)
            ]
            return _mapped(node, ranges) if isinstance(node, Map) else ranges[0]
        return (0, 1) if node.dtype == BOOL else _ANYTHING


def _learned_range(node: Node) -> _Interval:
    table = node.operands[0] if isinstance(node, nodes.Gather) else node
    if not isinstance(table, nodes.Constant) or not (values := table.read()).size:
        return _ANYTHING
    return _hull(float(values.min()), float(values.max()))


def _hull(*values: float) -> _Interval:
    return _ANYTHING if any(map(math.isnan, values)) else (min(values), max(values))


def _mapped(node: Map, ranges: list[_Interval]) -> _Interval:
    if all(low == high and not math.isinf(low) for low, high in ranges):
        points = [np.asarray(r[0], x.dtype) for x, r in zip(node.operands, ranges, strict=True)]
        if (value := building.evaluate(node.function, node.dtype, points)) is not None:
            return _hull(value.item())
    first, last = ranges[0], ranges[-1]
    match node.function:
        case "Where":
            chosen = (ranges[1 if truth else 2] for truth in {*first})
            return _hull(*(bound for interval in chosen for bound in interval))
        case "And" | "LogicalAnd" | "Minimum" if node.dtype == BOOL or node.dtype in FLOATS:
            return min(first[0], last[0]), min(first[1], last[1])
        case "Or" | "LogicalOr" | "Maximum" if node.dtype == BOOL or node.dtype in FLOATS:
            return max(first[0], last[0]), max(first[1], last[1])
        case "Multiply" if node.dtype not in FLOATS and (0, 0) in ranges:
            return 0, 0
        case _ if node.dtype not in FLOATS:
            return (0, 1) if node.dtype == BOOL else _ANYTHING
        case "Cast" if node.dtype not in HALVES and node.operands[0].dtype != FLOAT64:
            return first
        case "Add":
            return _hull(first[0] + last[0], first[1] + last[1])
        case "Subtract":
            return _hull(first[0] - last[1], first[1] - last[0])
        case "Multiply" if (first, last) in (((0, 0), _ANYTHING), (_ANYTHING, (0, 0))):
            return 0, 0
        case "Multiply":
            return _hull(*(a * b for a in first for b in last))
        case "Tanh":
            return -1, 1
    return _ANYTHING
