"""Loops over the elements of a line, a vector at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from tensorwright._compiler.graph.nodes import SHORT_AXIS
from tensorwright._compiler.llvm.assembly import Register, select
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import BOOL, INT32, UINT8, DType


class Span(NamedTuple):
    """`lanes` elements from `start` on. At the end of a line, `mask` says which of them exist."""

    start: Register
    lanes: int
    mask: Register | None = None

    def load(self, line: Register, dtype: DType, stride: Register | None = None) -> Register:
        """Read from the line at an address. With no `stride`, its elements are adjacent."""
        stored = UINT8 if dtype == BOOL else dtype
        step = 1 if stride is None else (stride.integer or 0) // stored.itemsize
        if step == 1:
            address = line + self.start * stored.itemsize
            return cast(line.code.load(address, stored, self.lanes, self.mask), dtype)
        assert stride is not None
        if self.mask is not None:
            return self.gather(self._addresses(line, stride), dtype)
        first = line + self.start * stride
        if 1 < step <= SHORT_AXIS and self.lanes > 1:
            return cast(_every_nth(first, stored, self.lanes, step), dtype)
        addresses = accumulate([stride] * (self.lanes - 1), initial=first.opaque())
        return cast(
            line.code.vector([line.code.load(x, stored) for x in addresses], self.lanes), dtype
        )

    def _addresses(self, line: Register, stride: Register) -> Register:
        return line.repeated(self.lanes) + self.positions() * stride.repeated(self.lanes)

    def gather(self, addresses: Register, dtype: DType) -> Register:
        stored = UINT8 if dtype == BOOL else dtype
        return cast(addresses.code.gather(addresses, stored, self.mask), dtype)

    def store(self, line: Register, value: Register, stride: Register | None = None) -> None:
        stored = (cast(value, UINT8) if value.dtype == BOOL else value).repeated(self.lanes)
        if stride is None or stride.integer == stored.dtype.itemsize:
            line.code.store(line + self.start * stored.dtype.itemsize, stored, self.mask)
        else:
            line.code.scatter(self._addresses(line, stride), stored, self.mask)

    def store_interleaved(self, line: Register, fields: Sequence[Register]) -> None:
        """Write a line of records, which have up to four fields."""
        lanes, count = self.lanes, len(fields)
        front, back = (
            pair[0].shuffled(range(2 * lanes), pair[-1])
            for pair in (fields[:2], fields[2:] or fields)
        )
        order = [field * lanes + lane for lane in range(lanes) for field in range(count)]
        mask = self.mask and self.mask.shuffled(at % lanes for at in order)
        Span(self.start * count, lanes * count, mask).store(line, front.shuffled(order, back))

    def positions(self) -> Register:
        return self.start.repeated(self.lanes) + self.start.code.lane_numbers(self.lanes)

    def where_present(self, value: Register, otherwise: Register | float) -> Register:
        value = value.repeated(self.lanes)
        return value if self.mask is None else select(self.mask, value, otherwise)


def _every_nth(address: Register, dtype: DType, lanes: int, step: int) -> Register:
    """Elements a few apart, from whole vectors that end at the last of them."""
    result, last = address.code.constant(0, dtype, lanes), (lanes - 1) * step
    for first in (min(at, last + 1 - lanes) for at in range(0, last + 1, lanes)):
        part = address.code.load(address + first * dtype.itemsize, dtype, lanes)
        places = (lane * step - first for lane in range(lanes))
        picks = (lanes + at if 0 <= at < lanes else lane for lane, at in enumerate(places))
        result = result.shuffled(picks, part)
    return result


def partial_span(start: Register, end: Register, lanes: int) -> Span:
    """The span from `start`, as far as `end` if that comes first."""
    left = cast((end - start).at_most(lanes), INT32).repeated(lanes)
    return Span(start, lanes, start.code.lane_numbers(lanes, INT32) < left)


def across(
    width: Register,
    lanes: int,
    body: Callable[[Span, Sequence[Register]], Sequence[Register] | None],
    carried: Sequence[Register] = (),
    start: Register | None = None,
) -> Sequence[Register]:
    """Emit `carried = body(span, carried)` for each span of a line, from `start` on."""
    code, fixed = width.code, width.integer
    whole = width & -lanes if fixed is None else code.constant(fixed & -lanes)
    if fixed is None or fixed >= lanes:
        carried = code.count(
            start or code.constant(0),
            whole,
            lanes,
            lambda at, state: body(Span(at, lanes), state),
            carried,
        )
    if lanes > 1 and (fixed is None or fixed % lanes):
        carried = code.count(
            whole,
            width,
            lanes,
            lambda at, state: body(partial_span(at, width, lanes), state),
            carried,
        )
    return carried


def fold(
    width: Register,
    lanes: int,
    term: Callable[[Span], Register],
    combine: Callable[[Register, Register], Register],
    neutral: Register,
) -> Register:
    """One scalar from a term for each element of a line."""
    start = neutral.repeated(lanes)

    def step(span: Span, state: Sequence[Register]) -> list[Register]:
        return [combine(state[0], span.where_present(term(span), start))]

    return across(width, lanes, step, [start])[0].folded(combine)
