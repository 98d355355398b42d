"""How a kernel finds its sizes and its buffers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from tensorwright._compiler.graph.nodes import Shape, times
from tensorwright._compiler.kernels.layouts import Buffer, Layout, factored, padded
from tensorwright._compiler.llvm.arithmetic import floor_divide
from tensorwright._compiler.llvm.assembly import Assembly, Register
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.runtime.driver import ceiling, word
from tensorwright._compiler.runtime.requests import WORD, Chunk, Request, Step, Tables
from tensorwright._primitives import sizes
from tensorwright._primitives.sizes import Size

Coordinates: TypeAlias = Mapping[int, Register]
"""A position along each of some axes."""


class Frame:
    """One task. A step's arguments are its routines, check number, buffers and open terms."""

    def __init__(
        self, processor: Processor, tables: Tables, layouts: Sequence[Layout], hides_counters: bool
    ) -> None:
        self.code = Assembly(processor, 7, hides_counters)
        self.tables, self.layouts = tables, layouts
        self._step, self._chunk, self.first, self.end, *rest = self.code.parameters
        self.part, self.end_part, self.scratch = rest
        self.request = word(self._chunk, Chunk.REQUEST)
        self._first_row = word(self._chunk, Chunk.FIRST_ROW)
        buffers = dict.fromkeys(layout.buffer for layout in layouts)
        self.bases = {buffer: self._base(buffer, at) for at, buffer in enumerate(buffers)}
        """Where each buffer starts: for the arena, at the chunk's first row."""
        terms = enumerate(((x, term) for x in layouts for term in x.open_terms), len(buffers))
        self.coefficients = {key: word(self._step, Step.ARGUMENTS + 2 + at) for at, key in terms}

    def _base(self, buffer: Buffer, position: int) -> Register:
        argument = word(self._step, Step.ARGUMENTS + 2 + position)
        if buffer.space == "constant":
            return argument
        if buffer.space != "arena":
            return word(self.request, argument)
        extent = factored(buffer.row_size)[1]
        start = word(self._chunk, Chunk.ARENA) + word(
            self.request, self.tables.region_start(extent)
        )
        return start + argument * word(self.request, self.tables.region_capacity(extent))

    def routine(self, position: int | Register) -> Register:
        """The address of one of the kernel's `Routines`."""
        return word(word(self._step, Step.ARGUMENTS), position)

    def fail(self) -> None:
        """Stop the request, for the reason of this step's check."""
        number = word(self._step, Step.ARGUMENTS + 1)
        self.code.store_shared(self.request + Request.STOP * WORD, number)

    def total_before(self, record: Register, size: Size) -> Register:
        """The sum of a size over the chunk's rows before the one with this record."""
        number, extent = factored(size)
        column = self.tables.total_column(extent)
        return (word(record, column) - word(self._first_row, column)) * number

    @contextmanager
    def each_unit(self, shape: Shape) -> Iterator[tuple[Row, Coordinates, Register]]:
        """Loop over the task's units, of which each row has a grid of `shape`.

        Gives the row, the position on the axes before a tensor's last, and the unit's number
        within the task.
        """
        with (
            self._each_share(shape) as (row, before, low, high),
            row.each_position(shape, low - before, high - before) as (coordinates, number),
        ):
            yield row, coordinates, number + (low - self.first)

    @contextmanager
    def each_row(self, shape: Shape) -> Iterator[tuple[Row, Register, Register]]:
        """Loop over the rows that have units in the task, with the range of those in each."""
        with self._each_share(shape) as (row, before, low, high):
            yield row, low - before, high - before

    @contextmanager
    def _each_share(self, shape: Shape) -> Iterator[tuple[Row, Register, Register, Register]]:
        code, row_bytes = self.code, word(self.request, Request.ROW_BYTES)
        with code.loop(self._first_row, word(self._chunk, Chunk.END_ROW), row_bytes) as record:
            before, after = (
                self.total_before(r, times(*shape)) for r in (record, record + row_bytes)
            )
            low, high = self.first.at_least(before), self.end.at_most(after)
            with code.when(low < high):
                yield Row(self, record), before, low, high


def _unravelled(index: Register, dims: Mapping[int, Register]) -> Coordinates:
    coordinates = {}
    for axis in sorted(dims, reverse=True)[:-1]:
        outer = index / dims[axis]
        coordinates[axis], index = index - outer * dims[axis], outer
    return coordinates | dict.fromkeys(sorted(dims)[:1], index)


class Row:
    """One row of the batch, with its own sizes."""

    def __init__(self, frame: Frame, record: Register) -> None:
        self.frame, self.code, self._record = frame, frame.code, record
        self._starts = {layout: self._start(layout) for layout in frame.layouts}
        self._strides = {x: self.size(x) for layout in frame.layouts for x in layout.strides}

    @contextmanager
    def each_position(
        self, shape: Shape, first: Register, end: Register
    ) -> Iterator[tuple[Coordinates, Register]]:
        """Loop over a range of a grid's units, with each one's position and number in the range."""
        code = self.code
        dims = {at - 1: self.size(shape[at]) for at in range(-len(shape), 0) if shape[at] != 1}
        if len(dims) < 2:
            with code.loop(first, end) as unit:
                yield dict.fromkeys(dims, unit), unit - first
            return
        length = dims.pop(axis := max(dims))  # Only the outer axes take divisions.
        with code.loop(first / length, ceiling(end, length)) as line:
            outer, start = _unravelled(line, dims), line * length
            with code.loop((first - start).at_least(0), (end - start).at_most(length)) as position:
                yield {**outer, axis: position}, position + (start - first)

    def size(self, size: Size | sizes.Operation) -> Register:
        if isinstance(size, int):
            return self.code.constant(size)
        if isinstance(size, str):
            tables = self.frame.tables
            if size in tables.placed:
                values = word(self.frame.request, tables.first_placed + tables.placed.index(size))
                return word(values, word(self._record, tables.total_column(1)))
            names = tables.symbols
            if size in names:
                return word(self._record, names.index(size))
            return word(self.frame.request, Request.TABLES + [*map(padded, names)].index(size))
        if isinstance(size, sizes.Operation):
            return functools.reduce(_OPERATIONS[size.kind], map(self.size, size.operands))
        terms = (
            functools.reduce(operator.mul, map(self.size, atoms), self.size(count))
            for atoms, count in size.terms
        )
        return functools.reduce(operator.add, terms)

    def stride(self, layout: Layout, axis: int) -> Register:
        """In bytes."""
        stride, size = layout.stride(axis), layout.buffer.dtype.itemsize
        return self.size(stride * size) if isinstance(stride, int) else self._strides[stride] * size

    def address(self, layout: Layout, coordinates: Coordinates) -> Register:
        address = self._starts[layout]
        for axis, position in coordinates.items():
            if layout.stride(axis) != 0:
                address = address + position * self.stride(layout, axis)
        return address

    def _start(self, layout: Layout) -> Register:
        buffer, offset = layout.buffer, self.size(0 if layout.open_terms else layout.offset)
        for term in layout.open_terms:
            coefficient = self.frame.coefficients[layout, term]
            offset += functools.reduce(operator.mul, map(self.size, term), coefficient)
        if buffer.space == "arena":
            offset = offset + self.frame.total_before(self._record, buffer.row_size)
        elif buffer.row_size != 0:
            number = word(self._record, self.frame.tables.total_column(1))
            offset = offset + number * self.size(buffer.row_size)
        return self.frame.bases[buffer] + offset * buffer.dtype.itemsize


_OPERATIONS = {
    "floor_divide": floor_divide,
    "minimum": Register.at_most,
    "maximum": Register.at_least,
}
