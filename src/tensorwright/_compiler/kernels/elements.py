"""Computing the elements of an expression along one line of its result."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from tensorwright._compiler.graph import functions, nodes
from tensorwright._compiler.graph.nodes import Node
from tensorwright._compiler.kernels.frame import Coordinates, Row
from tensorwright._compiler.kernels.layouts import Layout
from tensorwright._compiler.kernels.spans import Span, fold
from tensorwright._compiler.llvm import transcendental
from tensorwright._compiler.llvm.assembly import Register, select
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import FLOAT32

SUPPLIED = (nodes.Dense, nodes.Scores)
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

    @cached_property
    def checks(self) -> list[Node]:
        """The nodes that can fail."""
        can_fail = (nodes.Gather, nodes.Check)
        return [x for x in self.nodes if isinstance(x, can_fail) and x not in self.loads]

    def outline(self) -> tuple[object, ...]:
        """All that the machine code depends on, short of the layouts."""

        def entry(node: Node) -> object:
            if node in self.loads:
                return node.shape
            attributes = node.attributes[:-1] if node in self.checks else node.attributes
            operands = () if isinstance(node, SUPPLIED) else map(self.nodes.index, node.operands)
            return type(node), node.shape, node.dtype, repr(attributes), *operands

        return tuple(map(entry, self.nodes))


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
            if isinstance(node, nodes.Norm | nodes.Softmax):
                self._finishers[node] = self._statistics(node)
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
        if isinstance(node, nodes.Check):
            self._fail_if(operands[1], node)
            return operands[0]
        if isinstance(node, nodes.Map):
            wide = [x.repeated(span.lanes) for x in operands]
            return functions.emit(node.function, node.dtype, wide)
        return self._finishers[node](operands[0].repeated(span.lanes))

    def _load(self, layout: Layout, axis: int, line: Register, span: Span) -> Register:
        stride = None if layout.stride(axis) == 1 else self._row.stride(layout, axis)
        return span.load(line, layout.buffer.dtype, stride)

    def _fail_if(self, failed: Register, node: Node) -> None:
        with self._code.when(failed.any() if failed.lanes > 1 else failed):
            self._row.frame.fail(self._expression.checks.index(node))

    def _index_axes(self, gather: nodes.Gather) -> list[tuple[int, Node]]:
        axes = [at for at in range(-len(gather.sources), 0) if gather.sources[at] is None]
        return list(zip(axes, gather.operands[1:], strict=True))

    def _prepare_gather(self, gather: nodes.Gather) -> bool:
        table = self._expression.loads[gather.operands[0]]
        carried = {
            at: self._coordinates[axis]
            for at, axis in enumerate(gather.sources, -len(gather.sources))
            if axis is not None and axis in self._coordinates
        }
        address, varies = self._row.address(table, carried), self._axis in gather.sources
        for axis, index in self._index_axes(gather):
            if self._prepare(index):
                varies = True
            else:
                address = address + self._offset(gather, axis, self._constants[index], None)
        self._addresses[gather] = address
        return varies

    def _offset(self, gather: Node, axis: int, index: Register, span: Span | None) -> Register:
        """The bytes to an index. One that is out of range fails the call, and reads position 0."""
        table = gather.operands[0]
        size = self._row.size(table.dim(axis)).repeated(index.lanes)
        if span is not None:
            index = span.where_present(index, 0)
        index = select(index < 0, index + size, index)
        is_outside = (index < 0) | (index >= size)
        self._fail_if(is_outside, gather)
        stride = self._row.stride(self._expression.loads[table], axis)
        return select(is_outside, 0, index) * stride.repeated(index.lanes)

    def _gathered(self, gather: nodes.Gather, span: Span, known: dict[Node, Register]) -> Register:
        table, line = self._expression.loads[gather.operands[0]], self._addresses[gather]
        sources = enumerate(gather.sources, -len(gather.sources))
        along = next((at for at, axis in sources if axis == self._axis), -len(gather.sources) - 1)
        moving = [(axis, index) for axis, index in self._index_axes(gather) if self._varies[index]]
        if not moving:
            return self._load(table, along, line, span)
        step = self._row.stride(table, along).repeated(span.lanes)
        addresses = line.repeated(span.lanes) + span.positions() * step
        for axis, index in moving:
            values = self._value(index, span, known).repeated(span.lanes)
            addresses = addresses + self._offset(gather, axis, values, span)
        return span.gather(addresses, gather.dtype)

    def _statistics(self, node: nodes.Norm | nodes.Softmax) -> Callable[[Register], Register]:
        """Pass over the line, and return the function that then finishes each element."""
        code, [x], lanes = self._code, node.operands, self._code.processor.lanes
        width, zero = self._row.size(node.dim(-1)), code.constant(0, FLOAT32)
        if isinstance(size := node.dim(-1), int) and size % (4 * lanes) == 0:
            lanes *= 4  # Several running sums hide each other's latency.

        def read(span: Span) -> Register:
            return self._value(x, span, dict(self._constants)).repeated(span.lanes)

        def total(term: Callable[[Register], Register]) -> Register:
            return fold(width, lanes, lambda span: term(read(span)), operator.add, zero)

        def less(amount: Register) -> Callable[[Register], Register]:
            return lambda value: value - amount.repeated(value.lanes)

        if isinstance(node, nodes.Softmax):
            shifted = less(fold(width, lanes, read, Register.at_least, zero.like(-math.inf)))
            mass = total(lambda value: transcendental.exp(shifted(value)))
            if node.log:
                logged = less(transcendental.log(mass))
                return lambda value: logged(shifted(value))
            return lambda value: transcendental.exp(shifted(value)) / mass.repeated(value.lanes)
        count = cast(width, FLOAT32)
        centred = less(total(lambda value: value) / count if node.is_centred else zero)
        variance = total(lambda value: (deviation := centred(value)) * deviation) / count
        scale = zero.like(1) / (variance + node.epsilon).intrinsic("sqrt")
        return lambda value: centred(value) * scale.repeated(value.lanes)
