"""Loops over the elements of a line, a vector at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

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
        if stride is not None:
            offsets = self.positions() * stride.repeated(self.lanes)
            return self.gather(line.repeated(self.lanes) + offsets, dtype)
        stored = UINT8 if dtype == BOOL else dtype
        address = line + self.start * stored.itemsize
        return cast(line.code.load(address, stored, self.lanes, self.mask), dtype)

    def gather(self, addresses: Register, dtype: DType) -> Register:
        stored = UINT8 if dtype == BOOL else dtype
        return cast(addresses.code.gather(addresses, stored, self.mask), dtype)

    def store(self, line: Register, value: Register) -> None:
        stored = cast(value, UINT8) if value.dtype == BOOL else value
        address = line + self.start * stored.dtype.itemsize
        line.code.store(address, stored.repeated(self.lanes), self.mask)

    def positions(self) -> Register:
        return self.start.repeated(self.lanes) + self.start.code.lane_numbers(self.lanes)

    def where_present(self, value: Register, otherwise: Register | float) -> Register:
        value = value.repeated(self.lanes)
        return value if self.mask is None else select(self.mask, value, otherwise)


def partial_span(start: Register, end: Register, lanes: int) -> Span:
    """The span from `start`, as far as `end` if that comes first."""
    left = cast((end - start).at_most(lanes), INT32).repeated(lanes)
    return Span(start, lanes, start.code.lane_numbers(lanes, INT32) < left)


def across(
    width: Register,
    lanes: int,
    body: Callable[[Span, Sequence[Register]], Sequence[Register] | None],
    carried: Sequence[Register] = (),
) -> Sequence[Register]:
    """Emit `carried = body(span, carried)` for each span of a line."""
    code, fixed = width.code, int(width.name) if width.name.isdigit() else None
    whole = width & -lanes if fixed is None else code.constant(fixed & -lanes)
    if fixed is None or fixed >= lanes:
        carried = code.count(
            code.constant(0), whole, lanes, lambda at, state: body(Span(at, lanes), state), carried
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
