"""The loops of a kernel: claim units of work, walk their rows, and compute each row in vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorwright._compiler.llvm.assembly import (
    Assembly,
    Register,
    integer_like,
    module_text,
    select,
)
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import FLOAT32, FLOAT64, HALVES, INT64
from tensorwright._compiler.loops import records
from tensorwright._compiler.loops.arithmetic import (
    checked_division,
    compute,
    division_by_constant,
)
from tensorwright._compiler.loops.expressions import identity
from tensorwright._compiler.loops.kernel_spec import (
    ADDRESSES,
    FAULT,
    NEXT_UNIT,
    Extent,
    Instruction,
    KernelSpec,
    Walk,
)

KERNEL = "kernel"
_WORD = 8
_ROWS_AHEAD = 8
_WIDE_INTEGERS = (INT64, np.dtype(np.uint64))


def assemble(spec: KernelSpec, processor: Processor) -> str:
    """Write `void kernel(table, shared)`, which any number of threads may run together."""
    code = Assembly(processor, 2)
    _Frame(code, spec).claim_units()
    return module_text({KERNEL: code})


class _Frame:
    """The kernel's arguments, and the loops outside a row."""

    def __init__(self, code: Assembly, spec: KernelSpec) -> None:
        self.code = code
        self.spec = spec
        self.scalars = dict.fromkeys(spec.scalars())
        self.zero = code.constant(0)
        self._cursor, self.shared = code.parameters
        self.extent = self._take(Extent._fields)
        self.walks = [self._take(Walk._fields) for _ in spec.streams]
        self._outer_axes = self._cursor

    def _take(self, fields: Sequence[str]) -> dict[str, Register]:
        words = {name: self._word(self._cursor, index) for index, name in enumerate(fields)}
        self._cursor += len(fields) * _WORD
        return words

    def _word(self, array: Register, index: Register | int) -> Register:
        return self.code.load(array + index * _WORD, INT64)

    def claim_units(self) -> None:
        code, units, share = self.code, self.extent["units"], self.extent["units_per_claim"]
        counter = self.shared + NEXT_UNIT * _WORD

        def claim() -> list[Register]:
            return [code.fetch_add(counter, share)]

        def work(state: Sequence[Register]) -> list[Register]:
            code.count(state[0], (state[0] + share).at_most(units), 1, lambda i, _: self._unit(i))
            return claim()

        code.repeat(claim(), lambda state: state[0] < units, work)

    def _unit(self, unit: Register) -> None:
        code, extent = self.code, self.extent
        band = unit / extent["tiles"]
        first_column = unit % extent["tiles"] * extent["tile"]
        columns = (first_column, (first_column + extent["tile"]).at_most(extent["columns"]))
        first_row = band % extent["blocks"] * extent["block"]
        last_row = (first_row + extent["block"]).at_most(extent["rows"])
        starts = self._starts(band / extent["blocks"])

        fills_a_vector = extent["columns"] >= self.spec.lanes
        for lanes, applies in ((self.spec.lanes, fills_a_vector), (1, ~fills_a_vector)):

            def row(index: Register, _: object, lanes: int = lanes) -> None:
                moves = (index * walk["row"] for walk in self.walks)
                _Row(self, lanes, [a + b for a, b in zip(starts, moves, strict=True)]).emit(
                    *columns
                )

            with code.when(applies):
                code.count(first_row, last_row, 1, row)

    def _starts(self, position: Register) -> Sequence[Register]:
        """Each stream's address at a position along the outer axes."""

        def along(axis: Register, state: Sequence[Register]) -> list[Register]:
            entry = self._outer_axes + axis * (len(state) * _WORD)
            size = self._word(entry, 0)
            index = state[0] % size
            moved = [state[i] + index * self._word(entry, i) for i in range(1, len(state))]
            return [state[0] / size, *moved]

        starts = [
            self._word(self.shared, w["buffer"] + ADDRESSES) + w["offset"] for w in self.walks
        ]
        return self.code.count(self.zero, self.extent["outer_axes"], 1, along, [position, *starts])[
            1:
        ]


class _Position(NamedTuple):
    """A place in a row, and the instructions whose values are known there."""

    column: Register
    depth: Register
    known: dict[int, Register]


class _Row:
    """The code for one row, `lanes` columns at a time."""

    def __init__(self, frame: _Frame, lanes: int, starts: Sequence[Register]) -> None:
        self.frame = frame
        self.code = frame.code
        self.spec = frame.spec
        self.lanes = lanes
        self.starts = starts

    def emit(self, first_column: Register, last_column: Register) -> None:
        spec, zero = self.spec, self.frame.zero
        whole_row = _Position(zero, zero, {})
        if not spec.reduces_in_depth:
            for position in self.frame.scalars:
                self._value(position, whole_row)
        self._store(whole_row, moving=False)

        def columns(column: Register, _: object) -> None:
            at = _Position(self._pulled_back(column), zero, dict(whole_row.known))
            for position, instruction in enumerate(spec.instructions):
                if instruction.kind == "reduce":
                    self._value(position, at)
            self._store(at, moving=True)

        if any(spec.streams[place.stream].step != 0 for place, _ in spec.stores):
            self.code.count(first_column, last_column, self.lanes, columns)

    def _pulled_back(self, column: Register) -> Register:
        """The last vector of a row overlaps the one before it, instead of passing the end."""
        return column.at_most(self.frame.extent["columns"] - self.lanes)

    def _store(self, at: _Position, *, moving: bool) -> None:
        fields_of: dict[int, list[Register]] = {}
        for place, result in sorted(self.spec.stores):
            if (self.spec.streams[place.stream].step != 0) == moving:
                value = self._spread(result, at, self.lanes if moving else 1)
                fields_of.setdefault(place.stream, []).append(value)
        for stream, fields in fields_of.items():
            records.write(self.spec.streams[stream], fields, *self._locate(stream, at))

    def _locate(self, index: int, at: _Position) -> tuple[Register, Register]:
        """A stream's address at `at`, and its stride from column to column."""
        stream, walk = self.spec.streams[index], self.frame.walks[index]
        stride = walk["column"]
        if stream.step is not None:
            stride = stride.like(stream.step * stream.dtype.itemsize)
        address = self.starts[index] + at.column * stride
        if self.spec.reduces_in_depth:
            address += at.depth * walk["depth"]
        return address, stride

    def _value(self, position: int, at: _Position) -> Register:
        if position not in at.known:
            at.known[position] = self._compute(position, at)
        return at.known[position]

    def _spread(self, position: int, at: _Position, lanes: int) -> Register:
        """An instruction's value in `lanes` lanes, though it may have been computed in one."""
        step = self.spec.instructions[position]
        if step.kind == "literal":
            stored = integer_like(step.dtype) if step.dtype in HALVES else step.dtype
            constant = self.code.constant(np.frombuffer(step.bits, stored)[0], stored, lanes)
            return Register(self.code, step.dtype, lanes, constant.name)
        value = self._value(position, at)
        return value if value.lanes == lanes else value.repeated(lanes)

    def _compute(self, position: int, at: _Position) -> Register:
        step = self.spec.instructions[position]
        lanes = 1 if position in self.frame.scalars else self.lanes
        if step.kind == "literal":
            return self._spread(position, at, lanes)
        if step.kind == "load":
            index, field = step.place
            stream = self.spec.streams[index]
            address, stride = self._locate(index, at)
            if self.spec.reduces_in_depth and stream.step == 1:
                # The processor does not foresee short runs that lie far apart.
                ahead = address + self.frame.walks[index]["depth"] * _ROWS_AHEAD
                records.prefetch(ahead, lanes * stream.dtype.itemsize)
            return records.read(stream, field, address, stride, lanes)
        if step.kind == "reduce":
            return self._reduce(step, at, lanes if self.spec.reduces_in_depth else self.lanes)
        operands = [self._spread(operand, at, lanes) for operand in step.operands]
        if step.kind == "checked":
            with self.code.when(operands[1].equals(0).any()):
                self.code.store(self.frame.shared + FAULT * _WORD, self.code.constant(position + 1))
            return checked_division(step.op, *operands)
        if step.op in ("div", "rem") and step.dtype in _WIDE_INTEGERS and lanes > 1:
            divisor = np.frombuffer(self.spec.instructions[step.operands[1]].bits, step.dtype)
            return division_by_constant(step.op, operands[0], divisor.item())
        return compute(step.op, step.dtype, operands)

    def _reduce(self, step: Instruction, at: _Position, lanes: int) -> Register:
        code, frame = self.code, self.frame
        # A long float32 sum would lose digits; a wider total loses none that matter.
        wide = FLOAT64 if (step.op, step.dtype) == ("add", FLOAT32) else step.dtype
        nothing = code.constant(identity(step.op, wide), wide, lanes)

        def term(column: Register, depth: Register) -> Register:
            return self._spread(step.operands[0], _Position(column, depth, dict(at.known)), lanes)

        def deeper(depth: Register, total: Sequence[Register]) -> list[Register]:
            return [compute(step.op, wide, [cast(term(at.column, depth), wide), *total])]

        def onward(column: Register, total: Sequence[Register]) -> list[Register]:
            start = self._pulled_back(column)
            value = term(start, at.depth)
            if step.op == "add" and lanes > 1:  # The lanes that overlap must not count twice.
                small = integer_like(step.dtype)
                order = code.lane_numbers(lanes, small)
                value = select(order < cast(column - start, small).repeated(lanes), 0, value)
            return [compute(step.op, wide, [cast(value, wide), *total])]

        if self.spec.reduces_in_depth:
            (total,) = code.count(frame.zero, frame.extent["depth"], 1, deeper, [nothing])
            return cast(total, step.dtype)
        (total,) = code.count(frame.zero, frame.extent["columns"], lanes, onward, [nothing])
        while total.lanes > 1:
            half = total.lanes // 2
            total = compute(step.op, wide, [total.part(0, half), total.part(half, half)])
        return cast(total, step.dtype)
