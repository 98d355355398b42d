"""Judging a CSV file's delimiter and header row from its first lines."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tensorwright._base.errors import DecodeError, InputError
from tensorwright.batch._reading.header import filled, find_header
from tensorwright.batch._reading.lines import MOST_ROW_CHARACTERS

_DELIMITERS = ",;\t|"
_MOST_ROWS = 100
"""How many rows are searched for the header, and for spaces after delimiters."""
_NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)


class Dialect(NamedTuple):
    """How a file is laid out."""

    delimiter: str
    header: list[str]
    first_line: int
    """The number of lines before the header."""
    data_line: int
    """The number of lines before the first row."""
    spaced: bool = False
    """Whether a space follows each delimiter."""
    empty_lines_are_rows: bool = False
    """In a table of one column, an empty line is how a spreadsheet saves an empty cell."""


def records(lines: Iterable[str], delimiter: str, *, spaced: bool, strict: bool) -> Any:
    """A `csv` reader."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_ROW_CHARACTERS))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=strict)


def find_dialect(
    lines: list[str], wanted: Sequence[str], delimiter: str | None, *, titled: bool
) -> Dialect:
    """The reading under which a row has the most of the `wanted` columns.

    Unless the file may be `titled`, the header is the first row that is not blank.
    """
    marks = delimiter[:1] if delimiter else _DELIMITERS
    candidates = [found for mark in marks for found in _best_header(lines, wanted, mark, titled)]
    if not candidates:
        raise DecodeError("It has no header row.")
    dialect = max(candidates, key=lambda candidate: candidate[0])[1]
    names = [name.strip() for name in dialect.header if name.strip()]
    counting = names in ([str(n + first) for n in range(len(names))] for first in (0, 1))
    # A data frame's default header is 0, 1, 2, ..., but a first row could well be 0, 1.
    is_header = (counting and len(names) > 2) or not {*names}.isdisjoint(wanted)
    if titled and all(map(_NUMBER.fullmatch, names)) and not is_header:
        raise DecodeError(
            f"Line {dialect.first_line + 1} holds numbers, where a header should be. Add a header "
            f"row or, if these are the columns' names, pass --skip-rows {dialect.first_line}."
        )
    if len(dialect.header) == 1 and not _is_double_spaced(lines, dialect):
        dialect = dialect._replace(empty_lines_are_rows=True)
    if not _has_spaces(lines, dialect, delimiter):
        return dialect
    text = lines[dialect.first_line : dialect.data_line]
    header = next(records(text, dialect.delimiter, spaced=True, strict=False))
    return dialect._replace(header=header, spaced=True)


def _is_double_spaced(lines: list[str], dialect: Dialect) -> bool:
    """Whether an empty line follows every row, as when a program doubles its line endings."""
    rows = itertools.islice(_rows(lines[dialect.first_line :], dialect.delimiter), _MOST_ROWS)
    gaps = [below.first_line - above.data_line for above, below in itertools.pairwise(rows)]
    return {*gaps} == {1} or (len(gaps) > 3 and {*gaps[1:]} == {1})


def _has_spaces(lines: list[str], dialect: Dialect, given: str | None) -> bool:
    """Whether the space after each delimiter belongs to it, and not to the next cell."""
    if given and given[1:]:
        return True
    rows = list(itertools.islice(_rows(lines[dialect.data_line :], dialect.delimiter), _MOST_ROWS))
    spaced = [row.header[1:] for row in rows if _is_spaced(row)]
    if 2 * len(spaced) <= len(rows):
        return False
    # One column of text may really start with spaces. A header, numbers or several columns do not.
    if _is_spaced(dialect) or any(cells[1:] or _is_not_text(cells[0]) for cells in spaced):
        return True
    if given:
        return False
    mark = dialect.delimiter.replace("\t", "tab")
    raise InputError(
        f"The cells of column {dialect.header[-1]!r} start with a space, but its name does not. "
        f"Pass --delimiter '{mark} ' to drop the spaces, or --delimiter '{mark}' to keep them."
    )


def _is_not_text(cell: str) -> bool:
    return cell.lstrip().startswith('"') or bool(_NUMBER.fullmatch(cell.strip()))


def _best_header(
    lines: list[str], wanted: Sequence[str], delimiter: str, titled: bool
) -> Iterator[tuple[tuple[int, bool, int], Dialect]]:
    """The likeliest header under one delimiter, with how good a reading that is."""
    rows = list(itertools.islice(_rows(lines, delimiter), _MOST_ROWS + 1))
    if not rows:
        return
    after_blank = [at for at in range(1, len(rows)) if rows[at].first_line > rows[at - 1].data_line]
    cells = [row.header for row in rows]
    chosen, found = find_header(cells, wanted, titled=titled, after_blank=after_blank)
    dialect, data = rows[chosen], rows[chosen + 1 :]
    fits = 2 * sum(len(row.header) <= len(dialect.header) for row in data) >= len(data)
    wide = filled(dialect.header) > 1
    yield (found, wide or fits, filled(dialect.header)), dialect


def _rows(lines: list[str], delimiter: str) -> Iterator[Dialect]:
    """Each row that is not blank, as if it were the header."""
    start = 0
    while start < len(lines):
        # A title is not CSV, and a stray quote in it must not swallow the header.
        reader = records(itertools.islice(lines, start, None), delimiter, spaced=False, strict=True)
        try:
            cells, end = next(reader), start + reader.line_num
        except csv.Error:
            cells, end = lines[start].rstrip("\r\n").split(delimiter), start + 1
        if any(cell.strip() for cell in cells):
            yield Dialect(delimiter, cells, start, end)
        start = end


def _is_spaced(row: Dialect) -> bool:
    cells = [cell for cell in row.header[1:] if cell]
    return bool(cells) and all(cell.startswith(" ") for cell in cells)
