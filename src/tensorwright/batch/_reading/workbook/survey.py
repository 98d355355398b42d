"""What must be known of a sheet beyond its values."""

import re
from collections import defaultdict
from typing import NamedTuple

from tensorwright._base.errors import DecodeError

MOST_CELLS = 20_000_000
"""In the rectangle that holds a sheet's values, since calamine holds its empty cells too."""
MOST_BYTES = 1 << 30
"""Of the file, of each part once it is unpacked, and of a sheet's text."""
_MOST_ROWS, _MOST_COLUMNS = 1 << 24, 1 << 14  # LibreOffice's largest sheet.


class ErrorCell(str):
    """A cell that shows an error, such as `#DIV/0!`."""

    __slots__ = ()

    @classmethod
    def of(cls, code: int) -> "ErrorCell":
        """From its number in the binary formats."""
        names = {0: "NULL!", 7: "DIV/0!", 15: "VALUE!", 23: "REF!", 29: "NAME?", 36: "NUM!"}
        return cls("#N/A" if code == 42 else f"#{names.get(code, 'ERROR!')}")


UNCALCULATED = ErrorCell("#UNCALCULATED")


class Digits(NamedTuple):
    """A format such as `000`, which shows 7 as 007."""

    width: int

    @classmethod
    def of(cls, format: str) -> "Digits | None":
        return cls(len(format)) if re.fullmatch("00+", format) else None


class Range(NamedTuple):
    """A rectangle of cells. Positions count from 0, and both ends are inside."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def cells(self) -> int:
        return max(self.bottom - self.top + 1, 0) * max(self.right - self.left + 1, 0)

    def __str__(self) -> str:
        return f"{_letters(self.left)}{self.top + 1}:{_letters(self.right)}{self.bottom + 1}"


class Survey:
    """One sheet's size, merged cells and corrections."""

    def __init__(self, *, finds_merged: bool = False) -> None:
        self.finds_merged = finds_merged
        """Otherwise calamine does."""
        self.extent: Range | None = None
        self.merged: list[Range] = []
        self.corrections: defaultdict[int, dict[int, object]] = defaultdict(dict)
        """By row and column, a cell's true value or its `Digits`."""

    @property
    def cells(self) -> int:
        return self.extent.cells if self.extent else 0

    def include(self, area: Range) -> None:
        """Note cells that hold something, and refuse a sheet that is then too large."""
        old = self.extent or area
        self.extent = new = Range(*map(min, old[:2], area[:2]), *map(max, old[2:], area[2:]))
        if min(new) < 0 or new.bottom >= _MOST_ROWS or new.right >= _MOST_COLUMNS:
            raise ValueError("a cell lies outside the sheet")
        if new.cells > MOST_CELLS:
            raise DecodeError(
                f"Its cells span {new}, over the limit of {MOST_CELLS:,}. Clear any stray cells "
                "far from the table, or save it as CSV, which may have any size."
            )

    def correct(self, area: Range, value: object) -> None:
        self.include(area)
        for row in range(area.top, area.bottom + 1):
            self.corrections[row].update(dict.fromkeys(range(area.left, area.right + 1), value))


def check_bytes(size: int, what: str) -> None:
    if size > MOST_BYTES:
        raise DecodeError(
            f"{what} takes {size:,} bytes, over the limit of {MOST_BYTES:,}. Save it as CSV."
        )


def _letters(column: int) -> str:
    return "" if column < 0 else _letters(column // 26 - 1) + chr(ord("A") + column % 26)
