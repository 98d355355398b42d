"""The unit of work: consecutive rows of one table, by columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tensorwright._base.errors import Error, with_context
from tensorwright._tensor.incoming import Array


@dataclass(frozen=True)
class Coded:
    """A column of categories: each row's position in `values`, or -1 if its cell is empty."""

    codes: Array
    values: "pa.Array | Array"

    def __len__(self) -> int:
        return len(self.codes)


Cells: TypeAlias = "pa.Array | Array | Coded"
"""A column. A frame's numbers and categories stay in NumPy, whose calls cost less than Arrow's."""


def as_arrow(cells: Cells) -> pa.Array:
    """In NumPy, NaN stands for an empty cell."""
    if isinstance(cells, Coded):
        return pa.DictionaryArray.from_arrays(cells.codes, cells.values, mask=cells.codes < 0)
    return pa.array(cells, from_pandas=True) if isinstance(cells, np.ndarray) else cells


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
            {name: as_arrow(cells)[start:stop] for name, cells in side.items()}
            for side in (self.inputs, self.kept)
        )
        bad = [one for one in self.bad if low <= one.row < high]
        numbers, files = self.numbers[start:stop], self.files[start:stop]
        return Chunk(numbers, inputs, kept, bad, self.number_formats, files)
