"""Which of a sheet's or a CSV file's first rows is the header. Those above it are titles."""

import re
from collections.abc import Collection, Sequence

from tensorwright._tables.columns import Header

_FIGURES = re.compile(r"\W*\d[\d\W]*([eT][\d\W]+)?", re.IGNORECASE)
"""A number, an amount, a date or a time."""
_MOST_TITLES = 3
"""So many lines above a blank one are titles even if they are shaped like rows."""


def find_header(
    rows: list[list[str]], wanted: Sequence[str], *, titled: bool, after_blank: Collection[int] = ()
) -> tuple[int, int]:
    """Which of these rows, none of them blank, is the header, and how many of `wanted` it has.

    Unless the file may be `titled`, it is the first. `after_blank` has the positions of the rows
    that follow a blank one.
    """
    widest = max(map(filled, rows))
    best, chosen = (-1, False), 0
    for at, row in enumerate(rows if titled else rows[:1]):
        header = Header(row)
        # A pattern can match a title too, so prefer a row that fills most of the cells.
        score = sum(bool(header.matches(name)) for name in wanted), 2 * filled(row) > widest
        follows_gap = at <= _MOST_TITLES and at in after_blank and at + 1 not in after_blank
        is_set_apart = follows_gap and "9" not in _shape(row)
        if score > best and (is_set_apart or not _is_inside_table(rows, at)):
            best, chosen = score, at
        if best[0] == len(wanted) and (best[1] or not any("*" in name for name in wanted)):
            break
    return chosen, best[0]


def filled(cells: Sequence[str]) -> int:
    """How many cells have something in them."""
    return sum(bool(cell.strip()) for cell in cells)


def _is_inside_table(rows: list[list[str]], at: int) -> bool:
    """Whether a row that has a wanted name is data, as when a cell happens to read "Text"."""
    row = rows[at]
    wide = [line for line in rows[:at] if 2 * filled(line) > filled(row)]
    if not wide:
        return False
    below = {*map(_shape, rows[at + 1 :])}
    if any(_shape(line) in below for line in wide):
        return True
    # It may be the first row under the true header.
    is_like_data = not below or _shape(row) in below or "9" in _shape(row)
    return is_like_data and max(map(filled, wide)) >= filled(row)


def _shape(cells: Sequence[str]) -> str:
    """A letter for each cell: `9` for figures, `a` for other text, and a space for nothing."""
    texts = map(str.strip, cells)
    return "".join("9" if _FIGURES.fullmatch(x) else "a" if x else " " for x in texts).rstrip()
