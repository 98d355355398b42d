"""The loops of a kernel: claim units of work, walk their rows, and compute each row in vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorwright._engines.fused.codegen import memory
from tensorwright._engines.fused.codegen.arithmetic import (
    checked_division,
    compute,
    division_by_constant,
)
from tensorwright._engines.fused.codegen.assembly import Assembly, Value, integer_like
from tensorwright._engines.fused.codegen.blueprint import (
    ADDRESSES,
    FAULT,
    NEXT_UNIT,
    Blueprint,
    Extent,
    Instruction,
    Walk,
)
from tensorwright._engines.fused.codegen.conversion import cast
from tensorwright._engines.fused.expressions import FLOAT32, FLOAT64, HALVES, INT64, identity

KERNEL = "kernel"
_WORD = 8
_ROWS_AHEAD = 8
_WIDE_INTEGERS = (INT64, np.dtype(np.uint64))


def assemble(blueprint: Blueprint, *, converts_float16: bool) -> str:
    """Write `void kernel(table, shared)`, which any number of threads may run together."""
    code = Assembly(converts_float16=converts_float16)
    _Frame(code, blueprint).claim_units()
    return code.module(f"void @{KERNEL}(i64 %table, i64 %shared)")


class _Frame:
    """The kernel's arguments, and the loops outside a row."""

    def __init__(self, code: Assembly, blueprint: Blueprint) -> None:
        self.code = code
        self.blueprint = blueprint
        self.scalars = dict.fromkeys(blueprint.scalars())
        self.zero = code.constant(0)
        self.shared = Value(code, INT64, 1, "%shared")
        self._cursor = Value(code, INT64, 1, "%table")
        self.extent = self._take(Extent._fields)
        self.walks = [self._take(Walk._fields) for _ in blueprint.streams]
        self._outer_axes = self._cursor

    def _take(self, fields: Sequence[str]) -> dict[str, Value]:
        words = {name: self._word(self._cursor, index) for index, name in enumerate(fields)}
        self._cursor += len(fields) * _WORD
        return words

    def _word(self, array: Value, index: Value | int) -> Value:
        return self.code.load(array + index * _WORD, INT64)

    def claim_units(self) -> None:
        code, units, share = self.code, self.extent["units"], self.extent["units_per_claim"]
        counter = code.pointer(self.shared + NEXT_UNIT * _WORD)

        def claim() -> list[Value]:
            return [code.value(f"atomicrmw add {counter}, {share} monotonic", INT64, 1)]

        def work(state: Sequence[Value]) -> list[Value]:
            code.count(state[0], (state[0] + share).at_most(units), 1, lambda i, _: self._unit(i))
            return claim()

        code.repeat(claim(), lambda state: state[0] < units, work)

    def _unit(self, unit: Value) -> None:
        code, extent = self.code, self.extent
        band = unit / extent["tiles"]
        first_column = unit % extent["tiles"] * extent["tile"]
        columns = (first_column, (first_column + extent["tile"]).at_most(extent["columns"]))
        first_row = band % extent["blocks"] * extent["block"]
        last_row = (first_row + extent["block"]).at_most(extent["rows"])
        starts = self._starts(band / extent["blocks"])

        fills_a_vector = extent["columns"] >= self.blueprint.lanes
        for lanes, applies in ((self.blueprint.lanes, fills_a_vector), (1, ~fills_a_vector)):

            def row(index: Value, _: object, lanes: int = lanes) -> None:
                moves = (index * walk["row"] for walk in self.walks)
                _Row(self, lanes, [a + b for a, b in zip(starts, moves, strict=True)]).emit(
                    *columns
                )

            with code.when(applies):
                code.count(first_row, last_row, 1, row)

    def _starts(self, position: Value) -> Sequence[Value]:
        """Each stream's address at a position along the outer axes."""

        def along(axis: Value, state: Sequence[Value]) -> list[Value]:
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


class _Spot(NamedTuple):
    """A place in a row, and the instructions whose values are known there."""

    column: Value
    depth: Value
    known: dict[int, Value]


class _Row:
    """The code for one row, `lanes` columns at a time."""

    def __init__(self, frame: _Frame, lanes: int, starts: Sequence[Value]) -> None:
        self.frame = frame
        self.code = frame.code
        self.blueprint = frame.blueprint
        self.lanes = lanes
        self.starts = starts

    def emit(self, first_column: Value, last_column: Value) -> None:
        blueprint, zero = self.blueprint, self.frame.zero
        whole_row = _Spot(zero, zero, {})
        if not blueprint.folds_in_depth:
            for position in self.frame.scalars:
                self._value(position, whole_row)
        self._store(whole_row, moving=False)

        def columns(column: Value, _: object) -> None:
            spot = _Spot(self._pulled_back(column), zero, dict(whole_row.known))
            for position, instruction in enumerate(blueprint.instructions):
                if instruction.kind == "fold":
                    self._value(position, spot)
            self._store(spot, moving=True)

        if any(blueprint.streams[place.stream].step != 0 for place, _ in blueprint.stores):
            self.code.count(first_column, last_column, self.lanes, columns)

    def _pulled_back(self, column: Value) -> Value:
        """The last vector of a row overlaps the one before it, instead of passing the end."""
        return column.at_most(self.frame.extent["columns"] - self.lanes)

    def _store(self, spot: _Spot, *, moving: bool) -> None:
        records: dict[int, list[Value]] = {}
        for place, result in sorted(self.blueprint.stores):
            if (self.blueprint.streams[place.stream].step != 0) == moving:
                value = self._spread(result, spot, self.lanes if moving else 1)
                records.setdefault(place.stream, []).append(value)
        for stream, fields in records.items():
            memory.write(self.blueprint.streams[stream], fields, *self._locate(stream, spot))

    def _locate(self, index: int, spot: _Spot) -> tuple[Value, Value]:
        """A stream's address at `spot`, and its stride from column to column."""
        stream, walk = self.blueprint.streams[index], self.frame.walks[index]
        stride = walk["column"]
        if stream.step is not None:
            stride = stride.like(stream.step * stream.dtype.itemsize)
        address = self.starts[index] + spot.column * stride
        if self.blueprint.folds_in_depth:
            address += spot.depth * walk["depth"]
        return address, stride

    def _value(self, position: int, spot: _Spot) -> Value:
        if position not in spot.known:
            spot.known[position] = self._compute(position, spot)
        return spot.known[position]

    def _spread(self, position: int, spot: _Spot, lanes: int) -> Value:
        """An instruction's value in `lanes` lanes, though it may have been computed in one."""
        step = self.blueprint.instructions[position]
        if step.kind == "literal":
            stored = integer_like(step.dtype) if step.dtype in HALVES else step.dtype
            constant = self.code.constant(np.frombuffer(step.bits, stored)[0], stored, lanes)
            return Value(self.code, step.dtype, lanes, constant.name)
        value = self._value(position, spot)
        return value if value.lanes == lanes else value.repeated(lanes)

    def _compute(self, position: int, spot: _Spot) -> Value:
        step = self.blueprint.instructions[position]
        lanes = 1 if position in self.frame.scalars else self.lanes
        if step.kind == "literal":
            return self._spread(position, spot, lanes)
        if step.kind == "load":
            index, field = step.place
            stream = self.blueprint.streams[index]
            address, stride = self._locate(index, spot)
            if self.blueprint.folds_in_depth and stream.step == 1:
                # The processor does not foresee short runs that lie far apart.
                ahead = address + self.frame.walks[index]["depth"] * _ROWS_AHEAD
                memory.prefetch(ahead, lanes * stream.dtype.itemsize)
            return memory.read(stream, field, address, stride, lanes)
        if step.kind == "fold":
            return self._fold(step, spot, lanes if self.blueprint.folds_in_depth else self.lanes)
        operands = [self._spread(operand, spot, lanes) for operand in step.operands]
        if step.kind == "checked":
            with self.code.when(operands[1].equals(0).any()):
                self.code.store(self.frame.shared + FAULT * _WORD, self.code.constant(position + 1))
            return checked_division(step.op, *operands)
        if step.op in ("div", "rem") and step.dtype in _WIDE_INTEGERS and lanes > 1:
            divisor = np.frombuffer(self.blueprint.instructions[step.operands[1]].bits, step.dtype)
            return division_by_constant(step.op, operands[0], divisor.item())
        return compute(step.op, step.dtype, operands)

    def _fold(self, step: Instruction, spot: _Spot, lanes: int) -> Value:
        code, frame = self.code, self.frame
        # A long float32 sum would lose digits; a wider total loses none that matter.
        wide = FLOAT64 if (step.op, step.dtype) == ("add", FLOAT32) else step.dtype
        nothing = code.constant(identity(step.op, wide), wide, lanes)

        def term(column: Value, depth: Value) -> Value:
            return self._spread(step.operands[0], _Spot(column, depth, dict(spot.known)), lanes)

        def deeper(depth: Value, total: Sequence[Value]) -> list[Value]:
            return [compute(step.op, wide, [cast(term(spot.column, depth), wide), *total])]

        def onward(column: Value, total: Sequence[Value]) -> list[Value]:
            start = self._pulled_back(column)
            value = term(start, spot.depth)
            if step.op == "add" and lanes > 1:  # The lanes that overlap must not count twice.
                small = integer_like(step.dtype)
                order = code.vector([code.constant(i, small) for i in range(lanes)], lanes)
                value = value.unless(order < cast(column - start, small).repeated(lanes), 0)
            return [compute(step.op, wide, [cast(value, wide), *total])]

        if self.blueprint.folds_in_depth:
            (total,) = code.count(frame.zero, frame.extent["depth"], 1, deeper, [nothing])
            return cast(total, step.dtype)
        (total,) = code.count(frame.zero, frame.extent["columns"], lanes, onward, [nothing])
        while total.lanes > 1:
            half = total.lanes // 2
            total = compute(step.op, wide, [total.part(0, half), total.part(half, half)])
        return cast(total, step.dtype)
