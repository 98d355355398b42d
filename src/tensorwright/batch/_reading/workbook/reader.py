"""A sheet as chunks. As in CSV, a cell gets its type from the input that it feeds."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorwright._base.errors import DecodeError, InputError, listing, no_such
from tensorwright._tables.chunk import BadRow, Chunk
from tensorwright._tables.columns import Columns, Header
from tensorwright.batch._reading.header import find_header
from tensorwright.batch._reading.reader import CHUNK_BYTES, SAMPLE_ROWS, FileChunk, Reader
from tensorwright.batch._reading.totals import is_total
from tensorwright.batch._reading.type_inference import TypeInference, common_type, typed
from tensorwright.batch._reading.workbook.sheets import Row, Workbook
from tensorwright.batch._reading.workbook.survey import UNCALCULATED, ErrorCell
from tensorwright.dtypes import Float32, Float64

_HEADER_ROWS = 100
_CELL_BYTES = 64
_EXACT_INTEGERS = 2**53
_NEVER_CALCULATED = "Its formula has never been calculated. Open the workbook in Excel and save it."


class _FoundHeader(NamedTuple):
    matches: int
    """How many of the wanted columns it has."""
    row: int
    names: list[str]


class WorkbookReader(Reader):
    """One sheet: the one that the user named, or else the one that has the columns."""

    _refuses_errors = True
    _totals_row: int | None = None

    def _open(self, wanted: Sequence[str]) -> None:
        self._book = Workbook.of(self.file)
        visible = self._book.visibility()
        titles = [title for title in visible if visible[title]]
        if named := self._reading.sheet:
            titles = [title for title in visible if title.casefold() == named.casefold()]
            if not titles:
                raise InputError(no_such("sheet", named, visible))
        headers = {title: found for title in titles if (found := self._header(title, wanted))}
        if not headers:
            raise DecodeError("It has no header row.")
        self._title = max(headers, key=lambda title: headers[title].matches)
        matches, self._header_row, names = headers[self._title]
        rivals = [title for title in headers if headers[title].matches == matches == len(wanted)]
        if len(rivals) > 1:
            raise InputError(f"The sheets {listing(rivals)} all have the columns. Pass --sheet.")
        self.titles, self.header = self._header_row - 1, Header(names)

    def _header(self, title: str, wanted: Sequence[str]) -> _FoundHeader | None:
        skip = self._reading.skip_rows
        rows = islice(enumerate(self._book.sheet(title).rows(), 1), skip, None)
        first = dict(islice((item for item in rows if not _is_blank(item[1])), _HEADER_ROWS))
        if not first:
            return None
        texts = [_texts(row).fill_null("").to_pylist() for row in first.values()]
        after_blank = [at for at, number in enumerate(first) if at and number - 1 not in first]
        at, matches = find_header(texts, wanted, titled=skip is None, after_blank=after_blank)
        return _FoundHeader(matches, [*first][at], texts[at])

    def _rows(self, start: int = 0) -> Iterator[tuple[int, Row]]:
        """The rows below both the header and row `start`, with their numbers."""
        rows = self._book.sheet(self._title).rows(self._header_row)
        return islice(enumerate(rows, 1), max(start, self._header_row), None)

    def _text_sample(self) -> Iterator[tuple[int, Sequence[str]]]:
        for number, row in islice(self._rows(), SAMPLE_ROWS):
            yield number, [cell if type(cell) is str else "" for cell in row]

    def prepare(self, columns: Columns) -> None:
        super().prepare(columns)
        self._seen = {name: TypeInference() for name in columns.kept.values()}
        if not self._seen:
            return
        rows = (item for item in self._rows() if not _is_blank(item[1]))
        block = [*islice(rows, SAMPLE_ROWS)]
        while block:
            following, (last, cells) = [*islice(rows, SAMPLE_ROWS)], block[-1]
            # The word "Total" must not turn a column of numbers or dates into text.
            if not following and is_total(self, last, _labels(cells)):
                self._totals_row, _ = block.pop()
            for name, seen in self._seen.items():
                at = self._positions[name]
                seen.add(_values([row[at] for _, row in block if row[at] is not UNCALCULATED]))
            block = following

    def of_every_column(self) -> Self:
        other = super().of_every_column()
        other._refuses_errors = False  # A row counts towards its other columns' totals.
        return other

    @classmethod
    def kept_types(cls, readers: Sequence[Self], names: Sequence[str]) -> dict[str, pa.DataType]:
        return {name: common_type((x._seen[name] for x in readers), pa.string()) for name in names}

    def read(self, start: int, rows: int, kept: Mapping[str, pa.DataType]) -> Iterator[FileChunk]:
        sheet = self._book.sheet(self._title)
        texts = [at for name, at in self._positions.items() if name not in self.number_formats]
        found: dict[int, Row] = {}
        bad: list[BadRow] = []
        gaps: list[int] = []
        size = 0
        for number, row in self._rows(start):
            if self._refuses_errors and sheet.has_errors and (fault := self._fault(number, row)):
                bad.append(fault)
            elif _is_blank(row):
                gaps.append(number)
            else:
                found[number] = row
                size += _CELL_BYTES * len(row)
                for at in texts:
                    size += len(row[at]) if type(row[at]) is str else 0
            is_full = len(found) + len(bad) >= rows or size >= CHUNK_BYTES
            if is_full or number == sheet.last_row:
                last = _labels(next(reversed(found.values()), []))
                chunk = self._chunk(found, bad, kept)
                yield FileChunk(chunk, number, number / sheet.last_row, gaps=gaps, last=last)
                found, bad, gaps, size = {}, [], [], 0

    def _fault(self, number: int, row: Row) -> BadRow | None:
        """An error in a kept column is carried as text, and `#N/A` is a missing number."""
        for name, at in self._positions.items():
            cell = row[at]
            if cell is UNCALCULATED:
                return BadRow(number, name, DecodeError(_NEVER_CALCULATED))
            is_error = isinstance(cell, ErrorCell) and name in self._columns.dtypes
            if is_error and not (cell == "#N/A" and name in self.number_formats):
                return BadRow(number, name, DecodeError(f"The cell shows the error {cell}."))
        return None

    def _chunk(
        self, rows: Mapping[int, Row], bad: list[BadRow], kept: Mapping[str, pa.DataType]
    ) -> Chunk:
        cells = {name: [row[at] for row in rows.values()] for name, at in self._positions.items()}
        inputs = {name: self._input(name, cells[name]) for name in self._columns.dtypes}
        if self._totals_row in rows:  # It is about to be left out, and need not fit the types.
            cells = {name: [*column[:-1], ""] for name, column in cells.items()}
        carried = {
            name: _texts(cells[name]) if kind == pa.string() else typed(_values(cells[name]), kind)
            for name, kind in kept.items()
        }
        return Chunk(np.fromiter(rows, np.int64, len(rows)), inputs, carried, bad)

    def _input(self, name: str, cells: list[Any]) -> pa.Array:
        feeds_floats = {*self._columns.dtypes[name]} <= {Float32, Float64}
        if feeds_floats and set(map(type, cells)) == {float}:
            return pa.array(cells, pa.float64())
        return _texts(cells, self.decimal if name in self.number_formats else ".")


def _is_blank(row: Row) -> bool:
    for cell in row:  # noqa: SIM110 (`all` takes four times as long, and this runs for each row.)
        if type(cell) is not str or cell.strip():
            return False
    return True


def _labels(row: Row) -> list[str]:
    return [cell for cell in row if isinstance(cell, str)]


def _values(cells: Sequence[Any]) -> list[Any]:
    """An empty cell as `None`, and a whole number as an integer, since sheets store only floats."""
    return [
        int(x) if type(x) is float and x.is_integer() and abs(x) < _EXACT_INTEGERS else x
        for x in (None if cell == "" else cell for cell in cells)
    ]


def _texts(cells: Sequence[Any], decimal: str = ".") -> pa.Array:
    """Cells as a CSV file would have them, with null for an empty one. Floats are spelt at once."""
    kinds = set(map(type, cells))
    others = pa.nulls(len(cells), pa.string())
    if kinds != {float}:
        others = pa.array([(x or None) if type(x) is str else _text(x) for x in cells], pa.string())
    if float not in kinds:
        return others
    numbers = pa.array([x if type(x) is float else None for x in cells], pa.float64())
    is_whole = pc.and_(pc.equal(numbers, pc.floor(numbers)), pc.less(pc.abs(numbers), 2.0**53))
    integers = pc.if_else(is_whole, numbers, None).cast(pa.int64())
    fractions = pc.if_else(is_whole, None, numbers).cast(pa.string())
    spelt = integers.cast(pa.string()), pc.replace_substring(fractions, ".", decimal)
    return pc.coalesce(others, *spelt)


def _text(cell: object) -> str | None:
    match cell:
        case float():
            return None
        case bool():
            return str(cell).upper()
        case datetime() if cell.time() == time():
            return cell.date().isoformat()
        case date() | time():
            return cell.isoformat()
        case timedelta():  # As the format [h]:mm:ss shows it.
            hours, rest = divmod(abs(cell), timedelta(hours=1))
            return f"{'-' * (cell.days < 0)}{hours}{str(rest)[1:]}"
    return str(cell)
