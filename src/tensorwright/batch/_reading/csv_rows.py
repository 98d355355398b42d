"""Finding where a CSV file's rows start and end, before Arrow splits them into cells.

Arrow gives no line numbers, and would take all that follows a lost quote as one cell.
"""

import re
from collections import deque
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from tensorwright._base.errors import DecodeError, InputError
from tensorwright._tables.chunk import BadRow
from tensorwright.batch._reading.csv_dialect import Dialect
from tensorwright.batch._reading.lines import MOST_ROW_CHARACTERS, Lines, undecoded

Quoting: TypeAlias = Literal["on", "off", "doubtful"]
"""Some programs quote cells between tabs, and others take a quote there as plain text."""

_LOST_QUOTE = (
    'A quoted cell does not end properly. Write a quote inside one as "". '
    "If this file's quotes are plain text, pass --quote none."
)


class Rows(NamedTuple):
    """What some lines of a file hold."""

    found: dict[int, str]
    """Each row's text, by the number of its line."""
    bad: list[BadRow]
    gaps: list[int]
    """The rows whose cells are all empty."""
    blank: int
    """The empty lines, which are no rows at all."""


def split_rows(taken: list[str], lines: Lines, dialect: Dialect, quoting: Quoting) -> Rows:
    """The rows in the lines just `taken`.

    This reads on in `lines` if the last row has more of them.
    """
    first, text = lines.count - len(taken) + 1, "".join(taken)
    has_quotes = quoting != "off" and '"' in text
    numbered = _join_quoted(taken, first, lines, dialect) if has_quotes else enumerate(taken, first)
    rows, bad, gaps, blank = {}, [], [], 0
    padding = f" \t\r\n{dialect.delimiter}"
    for number, row in numbered:
        if row is None:
            bad.append(BadRow(number, None, DecodeError(_LOST_QUOTE)))
        elif not row.lstrip(padding):
            if dialect.delimiter in row or dialect.empty_lines_are_rows:
                gaps.append(number)
            else:
                blank += 1
        elif not row.isascii() and (error := undecoded(row)):
            bad.append(BadRow(number, None, error))
        else:
            rows[number] = row
            if has_quotes and quoting == "doubtful":
                _refuse_if_rows(number, row, dialect)
    if dialect.spaced:
        mark = _escaped(dialect.delimiter)
        cell = rf' *((?:"(?:[^"]|"")*")?[^{mark}]*{mark}?)'
        tight = pc.replace_substring_regex(pa.array(rows.values(), pa.large_string()), cell, r"\1")
        rows = dict(zip(rows, tight.to_pylist(), strict=True))
    return Rows(rows, bad, gaps, blank)


def _refuse_if_rows(number: int, row: str, dialect: Dialect) -> None:
    """Raise if the lines of one quoted row could as well be a row each."""
    lines = [line for line in re.split(r"[\r\n]+", row) if line.strip()]
    width = len(dialect.header)
    if len(lines) > 1 and all(line.count(dialect.delimiter) + 1 == width for line in lines):
        raise InputError(
            f"A quote on line {number} opens a cell that takes in {len(lines) - 1} more lines, "
            "each of which could be a row. Pass --quote none if quotes are plain text, or "
            """--quote '"' if they enclose cells."""
        )


def _join_quoted(
    taken: list[str], number: int, lines: Lines, dialect: Dialect
) -> Iterator[tuple[int, str | None]]:
    """Each row with its first line's number. `None` is a line whose quote is never closed."""
    mark, spaces = _escaped(dialect.delimiter), " *+" if dialect.spaced else ""
    opened = rf'{spaces}"[^"]*+(?:""[^"]*+)*+'
    cell = rf'(?:{opened}"|{spaces}(?!")[^{mark}\r\n]*+)'
    match = re.compile(rf"(?:{cell}{mark})*+(?:{cell}[\r\n]*|(?P<open>{opened}))").fullmatch
    pending = deque(taken)
    while pending:
        row = [pending.popleft()]
        found, size = match(row[0]), 0
        while found and found["open"] and size < MOST_ROW_CHARACTERS:
            if not (more := [pending.popleft()] if pending else lines.take(1)):
                break
            row += more
            found, size = match(f'"{row[-1]}'), size + len(row[-1])  # It starts inside a quote.
        if found and not found["open"]:
            yield number, "".join(row)
            number += len(row)
        else:
            # Only the first line is at fault, so the others are rows of their own.
            pending.extendleft(reversed(row[1:]))
            yield number, None
            number += 1


def _escaped(delimiter: str) -> str:
    return rf"\x{ord(delimiter):02x}"
