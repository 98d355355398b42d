"""Excel workbooks. As in CSV, a cell gets its type from the input that it feeds."""

import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime, time
from typing import Any, Self
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa

from tensorwright._base.errors import DecodeError, Error, InputError, listing, no_such
from tensorwright._base.extras import require
from tensorwright._tables.chunk import BadRow, Chunk, NumberFormat
from tensorwright._tables.columns import Columns, Header
from tensorwright.batch._reading.csv_dialect import find_header
from tensorwright.batch._reading.reader import CHUNK_BYTES, FileChunk, Reader
from tensorwright.batch._reading.type_inference import TypeInference, common_type

_HEADER_ROWS = 100
_CELL_BYTES = 64
_ESCAPED = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_NEVER_CALCULATED = "Its formula has never been calculated. Open the workbook in Excel and save it."


class WorkbookReader(Reader):
    """One sheet: the one that the user named, or else the one that has the columns."""

    def _open(self, wanted: Sequence[str]) -> None:
        named = self._reading.sheet
        with self._book() as book:
            titles = [sheet.title for sheet in book.worksheets]
            chosen = [title for title in titles if named and title.casefold() == named.casefold()]
            if named and not chosen:
                raise InputError(no_such("sheet", named, titles))
            chosen = chosen or [x.title for x in book.worksheets if x.sheet_state == "visible"]
            headers = {x: found for x in chosen if (found := self._header(book[x], wanted))}
        if not headers:
            raise DecodeError("It has no header row.")
        self._sheet = max(headers, key=lambda title: headers[title][0])
        count, self._data_row, names = headers[self._sheet]
        rivals = [title for title, found in headers.items() if found[0] == count == len(wanted)]
        if len(rivals) > 1:
            raise InputError(f"The sheets {listing(rivals)} all have the columns. Pass --sheet.")
        self.titles, self.header = self._data_row - 1, Header(names)

    def _header(self, sheet: Any, wanted: Sequence[str]) -> tuple[int, int, list[str]] | None:
        """How many wanted columns a sheet has, the number of its header's row, and the names."""
        skip = self._reading.skip_rows
        texts = (
            (number, [_text(_value(x)) for x in row]) for number, row in _rows(sheet, skip or 0)
        )
        filled = ((number, cells) for number, cells in texts if "".join(cells).strip())
        rows = list(itertools.islice(filled, _HEADER_ROWS))
        if not rows:
            return None
        at, count = find_header([cells for _, cells in rows], wanted, titled=skip is None)
        return count, *rows[at]

    def prepare(self, columns: Columns) -> None:
        super().prepare(columns)
        self._seen = {name: TypeInference() for name in columns.kept.values()}
        with ExitStack() as stack:
            rows = (
                _rows(stack.enter_context(self._book())[self._sheet], self._data_row)
                if self._seen
                else ()
            )
            for _, row in rows:
                for name, seen in self._seen.items():
                    seen.add([_value(x) for x in row[self._positions[name] :][:1]])

    @classmethod
    def kept_types(cls, readers: Sequence[Self], names: Sequence[str]) -> dict[str, pa.DataType]:
        return {name: common_type((x._seen[name] for x in readers), pa.string()) for name in names}

    def read(self, start: int, rows: int, kept: Mapping[str, pa.DataType]) -> Iterator[FileChunk]:
        start = max(start, self._data_row)
        with ExitStack() as stack:
            sheet = stack.enter_context(self._book())[self._sheet]
            last, formulas = sheet.max_row or 1, stack.enter_context(closing(self._formulas(start)))
            found: dict[int, dict[str, Any]] = {}
            bad: list[BadRow] = []
            blank = size = 0
            for number, row in _rows(sheet, start):
                cells = {name: row[at] for name, at in self._positions.items() if at < len(row)}
                if (column := self._uncalculated(number, cells, formulas)) is not None:
                    bad.append(BadRow(number, column, DecodeError(_NEVER_CALCULATED)))
                elif any(_text(cell.value).strip() for cell in row):
                    found[number] = values = {name: _value(cell) for name, cell in cells.items()}
                    size += sum(_CELL_BYTES + len(_text(value)) for value in values.values())
                else:
                    blank += 1
                    continue
                if len(found) + len(bad) >= rows or size >= CHUNK_BYTES:
                    yield FileChunk(
                        self._chunk(found, bad, kept), number, min(number / last, 1), blank
                    )
                    found, bad, blank, size = {}, [], 0, 0
            if found or bad or blank:
                yield FileChunk(self._chunk(found, bad, kept), number, 1.0, blank)

    def _chunk(
        self, rows: Mapping[int, dict[str, Any]], bad: list[BadRow], kept: Mapping[str, pa.DataType]
    ) -> Chunk:
        def column(name: str, kind: pa.DataType, decimal: str = ".") -> pa.Array:
            values = [row.get(name) for row in rows.values()]
            if kind == pa.string():
                values = [None if x is None else _text(x, decimal) for x in values]
            return pa.array(values, kind)

        decimal = self._reading.decimal
        inputs = {name: column(name, pa.string(), decimal or ".") for name in self._columns.dtypes}
        carried = {name: column(name, kind) for name, kind in kept.items()}
        number_format = NumberFormat(decimal or ".", certain=bool(decimal), detected=not decimal)
        return Chunk(np.fromiter(rows, np.int64), inputs, carried, bad, number_format)

    def _uncalculated(
        self, number: int, cells: Mapping[str, Any], formulas: Iterator[tuple[int, Any]]
    ) -> str | None:
        """The column of a cell that has a formula and no value, as a script leaves it."""
        # A cell that is not in the file has no place, and a formula that gave "" has the type text.
        empty = [
            name
            for name, cell in cells.items()
            if cell.value is None and hasattr(cell, "row") and cell.data_type == "n"
        ]
        row = next(row for at, row in formulas if at == number) if empty else ()
        return next((name for name in empty if row[self._positions[name]].data_type == "f"), None)

    def _formulas(self, start: int) -> Any:
        """The rows again, with formulas in place of values. It opens only if it is asked."""
        with self._book(values=False) as book:
            yield from _rows(book[self._sheet], start)

    @contextmanager
    def _book(self, *, values: bool = True) -> Iterator[Any]:
        openpyxl = require("openpyxl", "excel")
        warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")  # About styles.
        with self.file.open() as stored:
            file = pa.BufferReader(stored.read_buffer()) if self.file.remote else stored
            try:
                with closing(
                    openpyxl.load_workbook(file, True, data_only=values, keep_links=False)
                ) as book:
                    yield book
            except Error:
                raise
            except (zipfile.BadZipFile, ParseError, KeyError, ValueError, TypeError) as error:
                raise DecodeError(
                    f"It is not an .xlsx workbook, or is damaged or has a password: {error}"
                ) from None


def _rows(sheet: Any, skip: int) -> Iterator[tuple[int, Sequence[Any]]]:
    sheet.reset_dimensions()  # Many programs state too few rows, and the rest would be lost.
    return enumerate(sheet.iter_rows(min_row=skip + 1), skip + 1)


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value) or None
    if type(value) is int and re.fullmatch("00+", cell.number_format):  # It is shown as 007.
        return str(value).zfill(len(cell.number_format))
    return value


def _text(value: Any, decimal: str = ".") -> str:
    if isinstance(value, datetime):
        return (value.date() if value.time() == time() else value).isoformat()
    if isinstance(value, float):
        return repr(value).replace(".", decimal)
    return "" if value is None else str(value).upper() if isinstance(value, bool) else str(value)
