"""What decides a kernel's machine code, and the numbers that it is handed when it runs."""

from __future__ import annotations

from typing import Literal, NamedTuple

from tensorwright._compiler.llvm.types import DType


class Stream(NamedTuple):
    """Memory that the loop walks through, as records of `step` elements."""

    dtype: DType
    step: int | None
    """Elements from one column to the next, or `None` if that is only known at run time."""
    fields: int
    """How many elements at the start of each record may be touched."""


class Location(NamedTuple):
    """One field of a stream's records."""

    stream: int
    field: int


class Instruction(NamedTuple):
    """One step of the formula. Its operands are the positions of earlier steps."""

    kind: Literal["literal", "load", "apply", "checked", "reduce"]
    """Integer division is `checked` for a zero divisor, unless that is a literal."""
    dtype: DType
    op: str = ""
    operands: tuple[int, ...] = ()
    bits: bytes = b""
    place: Location = Location(0, 0)


class KernelSpec(NamedTuple):
    """A loop over rows and columns. It holds no sizes, so one kernel serves them all."""

    lanes: int
    streams: tuple[Stream, ...]
    instructions: tuple[Instruction, ...]
    stores: tuple[tuple[Location, int], ...]
    reduces_in_depth: bool
    """Reductions run along a third axis, for many columns at once, instead of along the columns."""

    def scalars(self) -> list[int]:
        """The instructions whose value is the same in every column."""
        same: dict[int, None] = {}
        for position, step in enumerate(self.instructions):
            if step.kind == "load":
                fixed = self.streams[step.place.stream].step == 0
            elif step.kind == "reduce" and not self.reduces_in_depth:
                fixed = True
            else:
                fixed = all(operand in same for operand in step.operands)
            if fixed:
                same[position] = None
        return list(same)


class Extent(NamedTuple):
    """How a kernel's table starts. Threads claim the work in units: a block of rows by a tile.

    A `Walk` for each stream follows, and then for each outer axis its size and every stream's
    stride along it.
    """

    units: int
    units_per_claim: int
    columns: int
    tile: int
    tiles: int
    rows: int
    block: int
    blocks: int
    depth: int
    outer_axes: int


class Walk(NamedTuple):
    """Where a stream starts, and how many bytes it moves along each axis."""

    buffer: int
    offset: int
    column: int
    row: int
    depth: int


# The words that the threads of one launch share. The buffers' addresses come last.
NEXT_UNIT = 0
FAULT = 1
"""0, or one more than the position of a step that divided by zero."""
ADDRESSES = 2
