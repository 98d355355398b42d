"""CSV files. Every cell is read as text, and gets its type from the input that it feeds."""

import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from tensorwright._base.errors import DecodeError, with_context
from tensorwright._tables.chunk import BadRow, Chunk
from tensorwright._tables.columns import Header
from tensorwright._tensor.incoming import Array
from tensorwright.batch._reading import lines as text
from tensorwright.batch._reading.csv_dialect import find_dialect, records
from tensorwright.batch._reading.csv_rows import Quoting, split_rows
from tensorwright.batch._reading.reader import FileChunk, Reader

_WIDE_DIGITS = {ord("0") + digit: 0xFF10 + digit for digit in range(10)}
_EMPTY_CELL = re.compile(r'\s*|"\s*"')


class CsvReader(Reader):
    def _open(self, wanted: Sequence[str]) -> None:
        reading = self._reading
        skip = reading.skip_rows or 0
        sample = text.sample_lines(self.file, reading.encoding, skip)
        dialect = find_dialect(sample, wanted, reading.delimiter, titled=reading.skip_rows is None)
        self._dialect, self._data_line = dialect, skip + dialect.data_line
        self.titles = skip + dialect.first_line
        if error := text.undecoded("".join(dialect.header)):
            raise with_context("In its header", error)
        self.header = Header(dialect.header)
        is_tsv = dialect.delimiter == "\t" or ".tsv" in self.file.name.lower()
        self._quoting: Quoting = "off" if reading.quote == "none" else "on"
        if is_tsv and reading.quote is None:
            self._quoting = "doubtful"
        if dialect.delimiter == ";":
            self.decimal = ","

    def _text_sample(self) -> Iterator[tuple[int, Sequence[str]]]:
        sample = text.sample_lines(self.file, self._reading.encoding, self._data_line)
        reader = self._records(sample)
        return ((self._data_line + reader.line_num, cells) for cells in reader)

    def _records(self, lines: Iterable[str]) -> Any:
        return records(lines, self._dialect.delimiter, spaced=self._dialect.spaced, strict=False)

    @classmethod
    def kept_types(cls, readers: Sequence[Self], names: Sequence[str]) -> dict[str, pa.DataType]:
        return dict.fromkeys(names, pa.string())

    def read(self, start: int, rows: int, kept: Mapping[str, pa.DataType]) -> Iterator[FileChunk]:
        with text.open_lines(self.file, self._reading.encoding) as lines:
            lines.skip(max(start, self._data_line))
            while taken := lines.take(rows):
                found, bad, gaps, blank = split_rows(taken, lines, self._dialect, self._quoting)
                table, numbers = self._parse(found, bad)
                named = {
                    name: table[_column_name(position)].combine_chunks()
                    for name, position in self._positions.items()
                }
                inputs = {name: named[name] for name in self._columns.dtypes}
                carried = {name: named[name] for name in kept}
                chunk = Chunk(numbers, inputs, carried, bad)
                last = io.StringIO(next(reversed(found.values()), ""), newline="")
                cells = next(self._records(last), ())
                yield FileChunk(chunk, lines.count, lines.fraction, blank, gaps, cells)

    def _parse(self, rows: dict[int, str], bad: list[BadRow]) -> tuple[pa.Table, Array]:
        """The cells and line numbers of `rows`. Those of the wrong width are moved to `bad`."""
        table, widths = self._read_cells(rows.values())
        if widths:
            numbers = list(rows)
            for index, width in widths.items():
                number = numbers[index]
                try:
                    rows[number] = self._fit_to_header(rows[number], width)
                except DecodeError as error:
                    bad.append(BadRow(number, None, error.with_traceback(None)))
                    del rows[number]
            if len(rows) > len(table):
                table, _ = self._read_cells(rows.values())
        return table, np.fromiter(rows, np.int64, len(rows))

    def _read_cells(self, rows: Collection[str]) -> tuple[pa.Table, dict[int, int]]:
        """The rows that have as many cells as the header, and how many each other row has."""
        widths: dict[int, int] = {}

        def skip(row: arrow_csv.InvalidRow) -> str:
            widths[row.number - 2] = row.actual_columns  # Arrow counts from 1, at the header.
            return "skip"

        delimiter = self._dialect.delimiter
        # Columns are named by position, because a header can repeat a name or leave one out.
        header = delimiter.join(map(_column_name, range(len(self.header.names))))
        data = "".join([header, "\n", *rows]).encode()
        types = {_column_name(position): pa.string() for position in self._positions.values()}
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                quote_char=self._quoting != "off" and '"',
                newlines_in_values=True,
                invalid_row_handler=skip,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False, column_types=types, include_columns=list(types)
            ),
        )
        return table, widths

    def _fit_to_header(self, row: str, width: int) -> str:
        """Add or drop empty cells at a row's end, as spreadsheets do where no column has a name."""
        names, delimiter = self.header.names, self._dialect.delimiter
        start, *extra = row.rstrip("\r\n").rsplit(delimiter, max(width - len(names), 0))
        missing = names[width:]
        if all(map(_EMPTY_CELL.fullmatch, extra)) and not "".join(missing).strip():
            # Arrow skips an empty line, so a lone empty cell needs its quotes.
            return (start + delimiter * len(missing) or '""') + "\n"
        lines = io.StringIO(row, newline="").readlines()
        span = f" in {len(lines)} lines" if len(lines) > 1 else ""
        raise DecodeError(
            f"Expected {len(names)} cells, as the header has, separated by {delimiter!r}; "
            f"got {width}{span}: {lines[0].strip()[:60]!r}."
        )


def _column_name(position: int) -> str:
    """A name with no ASCII in it, so that it cannot hold the delimiter."""
    return str(position).translate(_WIDE_DIGITS)
