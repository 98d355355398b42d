"""The unit of work: consecutive rows of one table, by columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from tensorwright._base.errors import Error, with_context
from tensorwright._tensor.incoming import Array

Cells: TypeAlias = "pa.Array | Array"
"""A column. One of plain numbers may stay in NumPy, where a call costs far less than in Arrow."""


class BadRow(NamedTuple):
    """A row that cannot be scored."""

    row: int
    column: str | None
    """`None` if the fault is the whole row's."""
    error: Error
    file: str | None = None
    """The row's own file, where each row is one."""

    def located(self, file: str | None) -> Error:
        """The error, saying where it happened."""
        row = self.file or (f"{file}, row {self.row}" if file else f"Row {self.row}")
        column = "" if self.column is None else f", column {self.column!r}"
        return with_context(row + column, self.error)


@dataclass(frozen=True)
class NumberFormat:
    """How a column spells numbers."""

    decimal: str = "."
    certain: bool = False
    """Whether the decimal mark is beyond doubt, so that the other one can group thousands."""
    detected: bool = False
    """Whether the mark was judged from a file, so that `--decimal` could correct it."""
    currency: str = ""
    """The sign that its amounts have, in lower case."""


@dataclass(frozen=True)
class Chunk:
    """Rows that were read, and the ones between them that could not be."""

    numbers: Array
    """Each row's number in messages."""
    inputs: Mapping[str, Cells]
    kept: Mapping[str, pa.Array]
    bad: Sequence[BadRow] = ()
    number_formats: Mapping[str, NumberFormat] = field(default_factory=dict)
    """For the columns of a file that feed numbers."""
    files: Sequence[str] = ()
    """Each row's file, where each row is one."""

    def cut(self, start: int, stop: int) -> "Chunk":
        """These rows, and the unread ones from the first of them up to the next row."""
        low = self.numbers[start] if start else -math.inf
        high = self.numbers[stop] if stop < len(self.numbers) else math.inf
        inputs, kept = (
            {n: x[start:stop] for n, x in side.items()} for side in (self.inputs, self.kept)
        )
        bad = [one for one in self.bad if low <= one.row < high]
        numbers, files = self.numbers[start:stop], self.files[start:stop]
        return Chunk(numbers, inputs, kept, bad, self.number_formats, files)
