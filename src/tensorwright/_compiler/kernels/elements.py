"""Computing the elements of an expression along one line of its result."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorwright._compiler.graph import functions, nodes
from tensorwright._compiler.graph.nodes import Node
from tensorwright._compiler.kernels.frame import Coordinates, Row
from tensorwright._compiler.kernels.layouts import Layout
from tensorwright._compiler.kernels.spans import Span, fold
from tensorwright._compiler.llvm.assembly import Register, select
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.lookup import look_up
from tensorwright._compiler.llvm.types import (
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    HALVES,
    INT64,
    UINT8,
    DType,
)

SUPPLIED = (nodes.Dense, nodes.MatMul, nodes.Scores, nodes.Sliding)
"""The kernel computes these by itself, and supplies their values."""


@dataclass(frozen=True, eq=False)
class Expression:
    """The nodes that one kernel computes or reads, operands first."""

    nodes: tuple[Node, ...]
    loads: Mapping[Node, Layout]
    """Where those that it reads are."""

    @property
    def root(self) -> Node:
        return self.nodes[-1]

    @property
    def computed(self) -> list[Node]:
        return [node for node in self.nodes if node not in self.loads]

    def outline(self) -> tuple[object, ...]:
        """All that the machine code depends on, short of the layouts."""

        def entry(node: Node) -> object:
            if node in self.loads:
                return node.shape
            operands = () if isinstance(node, SUPPLIED) else map(self.nodes.index, node.operands)
            return type(node), node.shape, node.dtype, repr(node.attributes), *operands

        return tuple(map(entry, self.nodes))


class Reduction(NamedTuple):
    """How a `Reduce` combines its terms."""

    function: str
    dtype: DType
    """Of the running result. Floats add up in float64, since a long float32 sum would drift."""
    neutral: float

    @staticmethod
    def of(node: nodes.Reduce) -> Reduction:
        dtype, is_min = FLOAT32 if node.dtype in HALVES else node.dtype, node.kind == "Min"
        if node.kind not in ("Max", "Min"):
            wide = FLOAT64 if dtype in FLOATS else dtype
            return (
                Reduction("Multiply", wide, 1) if node.kind == "Prod" else Reduction("Add", wide, 0)
            )
        limits: tuple[float, float] = (0, 1) if dtype == BOOL else (-math.inf, math.inf)
        if dtype.kind in "iu":
            limits = np.iinfo(node.dtype).min, np.iinfo(node.dtype).max
        return Reduction("Minimum" if is_min else "Maximum", dtype, limits[is_min])

    def combine(self, total: Register, term: Register) -> Register:
        return functions.emit(self.function, self.dtype, [total, cast(term, self.dtype)])

    @staticmethod
    def finish(node: nodes.Reduce, total: Register, row: Row) -> Register:
        if node.kind == "Mean":
            count = row.size(nodes.times(*map(node.operands[0].dim, node.reduced)))
            total = total / cast(count, total.dtype).repeated(total.lanes)
        return cast(total, node.dtype)


class Line:
    """The elements of `root` along `axis`. What does not vary along it is computed once, here."""

    def __init__(
        self, row: Row, expression: Expression, root: Node, coordinates: Coordinates, axis: int = -1
    ) -> None:
        self._row, self._code, self._expression = row, row.code, expression
        self._root, self._coordinates, self._axis = root, coordinates, axis
        self._varies: dict[Node, bool] = {}
        self._constants: dict[Node, Register] = {}
        self._addresses: dict[Node, Register] = {}
        self._finishers: dict[Node, Callable[[Register], Register]] = {}
        self._prepare(root)

    def at(self, span: Span, supplied: Mapping[Node, Register] | None = None) -> Register:
        """The root's values in a span."""
        known = self._constants | dict(supplied or {})
        return self._value(self._root, span, known).repeated(span.lanes)

    def parts_at(self, span: Span) -> list[Register]:
        """The values of each operand of the root, which is a `Concat` or a `Check`."""
        known = dict(self._constants)
        return [self._value(x, span, known).repeated(span.lanes) for x in self._root.operands]

    def _prepare(self, node: Node) -> bool:
        """Do all that can be done before the loop, and return whether the node varies in it."""
        if node in self._varies:
            return self._varies[node]
        if (layout := self._expression.loads.get(node)) is not None:
            self._addresses[node] = self._row.address(layout, self._coordinates)
            varies = layout.stride(self._axis) != 0
        elif isinstance(node, nodes.Gather):
            varies = self._prepare_gather(node)
        elif isinstance(node, (*SUPPLIED, nodes.Iota)):
            varies = self._axis == -1 or not isinstance(node, nodes.Iota)
        else:
            varies = True in [self._prepare(operand) for operand in node.operands]
            if isinstance(node, nodes.Norm):
                self._finishers[node] = self._statistics(node)
            elif isinstance(node, nodes.Reduce):
                varies, self._constants[node] = False, self._reduced(node)
            elif isinstance(node, nodes.Concat | nodes.Check):
                varies = True
        self._varies[node] = varies
        if not varies:
            self._value(node, Span(self._code.constant(0), 1), self._constants)
        return varies

    def _value(self, node: Node, span: Span, known: dict[Node, Register]) -> Register:
        if node not in known:
            known[node] = self._computed(node, span, known)
        return known[node]

    def _computed(self, node: Node, span: Span, known: dict[Node, Register]) -> Register:
        if (layout := self._expression.loads.get(node)) is not None:
            return self._load(layout, self._axis, self._addresses[node], span)
        match node:
            case nodes.Number():
                return self._code.constant(node.value, node.dtype)
            case nodes.SizeValue():
                return self._row.size(node.size)
            case nodes.Iota() if self._axis == -1:
                return span.positions()
            case nodes.Iota():
                return self._coordinates[-1]
            case nodes.Gather():
                return self._gathered(node, span, known)
        operands = [self._value(operand, span, known) for operand in node.operands]
        if isinstance(node, nodes.Map):
            wide = [x.repeated(span.lanes) for x in operands]
            return functions.emit(node.function, node.dtype, wide)
        return self._finishers[node](operands[0].repeated(span.lanes))

    def _load(self, layout: Layout, axis: int, line: Register, span: Span) -> Register:
        return span.load(line, layout.buffer.dtype, self._row.stride(layout, axis))

    def _prepare_gather(self, gather: nodes.Gather) -> bool:
        table = self._expression.loads[gather.operands[0]]
        carried = {
            at: self._coordinates[axis]
            for at, axis in enumerate(gather.sources, -len(gather.sources))
            if axis is not None and axis in self._coordinates
        }
        address, varies = self._row.address(table, carried), self._axis in gather.sources
        for axis, index in gather.indices:
            if self._prepare(index):
                varies = True
            else:
                address = address + self._offset(gather, axis, cast(self._constants[index], INT64))
        self._addresses[gather] = address
        return varies

    def _offset(self, gather: Node, axis: int, index: Register) -> Register:
        """The bytes to an index. One out of range reads position 0, and a `Check` reports it."""
        table = gather.operands[0]
        size = self._row.size(table.dim(axis)).repeated(index.lanes)
        index = select(index < 0, index + size, index)
        is_outside = (index < 0) | (index >= size)
        stride = self._row.stride(self._expression.loads[table], axis)
        return select(is_outside, 0, index) * stride.repeated(index.lanes)

    def _gathered(self, gather: nodes.Gather, span: Span, known: dict[Node, Register]) -> Register:
        table, line = self._expression.loads[gather.operands[0]], self._addresses[gather]
        sources = enumerate(gather.sources, -len(gather.sources))
        along = next((at for at, axis in sources if axis == self._axis), -len(gather.sources) - 1)
        moving = [(axis, index) for axis, index in gather.indices if self._varies[index]]
        if not moving:
            return self._load(table, along, line, span)
        if moving[0][1].dtype == UINT8:  # Only a function of bytes has such an index.
            return look_up(line, self._value(moving[0][1], span, known).repeated(span.lanes))
        step = self._row.stride(table, along).repeated(span.lanes)
        addresses = line.repeated(span.lanes) + span.positions() * step
        for axis, index in moving:
            values = self._value(index, span, known).repeated(span.lanes)
            addresses = addresses + self._offset(gather, axis, values)
        return span.gather(addresses, gather.dtype)

    def _term(self, node: Node, span: Span) -> Register:
        """A node's values in an extra pass over the line."""
        return self._value(node, span, dict(self._constants)).repeated(span.lanes)

    def _reduced(self, node: nodes.Reduce) -> Register:
        [x], reduction = node.operands, Reduction.of(node)
        total = fold(
            self._row.size(x.dim(-1)),
            self._code.processor.lanes,
            lambda span: cast(self._term(x, span), reduction.dtype),
            reduction.combine,
            self._code.constant(reduction.neutral, reduction.dtype),
        )
        return reduction.finish(node, total, self._row)

    def _statistics(self, node: nodes.Norm) -> Callable[[Register], Register]:
        """Pass over the line, and return the function that then finishes each element."""
        code, [x], lanes = self._code, node.operands, self._code.processor.lanes
        width, zero = self._row.size(node.dim(-1)), code.constant(0, FLOAT32)
        if isinstance(size := node.dim(-1), int) and size % (4 * lanes) == 0:
            lanes *= 4  # Several running sums hide each other's latency.

        def mean(term: Callable[[Register], Register]) -> Register:
            total = fold(width, lanes, lambda span: term(self._term(x, span)), operator.add, zero)
            return total / cast(width, FLOAT32)

        def centred(value: Register) -> Register:
            return value - centre.repeated(value.lanes)

        centre = mean(lambda value: value) if node.is_centred else zero
        variance = mean(lambda value: (deviation := centred(value)) * deviation)
        scale = zero.like(1) / (variance + node.epsilon).intrinsic("sqrt")
        return lambda value: centred(value) * scale.repeated(value.lanes)
