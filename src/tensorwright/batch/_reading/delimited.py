"""CSV files. Every cell is read as text, and gets its type from the input that it feeds."""

import csv
import itertools
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from tensorwright._base.errors import DecodeError, Error, with_context
from tensorwright._tensor.incoming import Array
from tensorwright.batch._chunk import BadRow, Chunk, Notation
from tensorwright.batch._columns import Columns, Header
from tensorwright.batch._reading import lines as text
from tensorwright.batch._reading.dialect import find_dialect, find_notation, records
from tensorwright.batch._reading.reader import Reader, Stretch
from tensorwright.batch._text import content

_Parsed: TypeAlias = tuple[Array, dict[int, pa.Array], list[BadRow], int]
"""The rows' line numbers, their cells by position, the bad rows, and how many were blank."""

_MOST_SAMPLED_CELLS = 20_000


class CsvReader(Reader):
    def _open(self, wanted: Sequence[str]) -> None:
        reading = self._reading
        skip = reading.skip_rows or 0
        sample = text.sample_lines(self.path, reading.encoding, skip)
        dialect = find_dialect(sample, wanted, reading.delimiter, titled=reading.skip_rows is None)
        self._dialect, self._data_line = dialect, skip + dialect.data_line
        self.titles = skip + dialect.first_line
        if error := text.undecoded("".join(dialect.header)):
            raise with_context("In its header", error)
        self.header = Header(dialect.header)

    def prepare(self, columns: Columns) -> None:
        super().prepare(columns)
        if self._reading.decimal:
            self._notation = Notation(self._reading.decimal, certain=True)
        else:
            cells = itertools.islice(self._numeric_cells(), _MOST_SAMPLED_CELLS)
            self._notation = find_notation(cells, self._dialect.delimiter)

    def _numeric_cells(self) -> Iterator[tuple[int, str]]:
        positions = [
            self._positions[name]
            for name, dtypes in self._columns.dtypes.items()
            if any(dtype.is_numeric for dtype in dtypes)
        ]
        sample = text.sample_lines(self.path, self._reading.encoding, self._data_line)
        reader = records(sample, self._dialect.delimiter, spaced=self._dialect.spaced, strict=False)
        for cells in reader:
            line = self._data_line + reader.line_num
            yield from ((line, cells[at]) for at in positions if at < len(cells))

    @classmethod
    def kept_types(cls, readers: Sequence[Self], names: Sequence[str]) -> dict[str, pa.DataType]:
        return dict.fromkeys(names, pa.string())

    def read(self, start: int, rows: int, kept: Mapping[str, pa.DataType]) -> Iterator[Stretch]:
        with text.open_lines(self.path, self._reading.encoding) as lines:
            lines.skip(max(start, self._data_line))
            while taken := lines.take(rows):
                first = lines.count - len(taken) + 1
                parsed = self._parse_regular(taken, first) or self._parse_any(taken, first, lines)
                numbers, cells, bad, blank = parsed
                named = {name: cells[position] for name, position in self._positions.items()}
                inputs = {name: named[name] for name in self._columns.dtypes}
                chunk = Chunk(numbers, inputs, {n: named[n] for n in kept}, bad, self._notation)
                yield Stretch(chunk, lines.count, lines.fraction, blank)

    def _parse_regular(self, taken: list[str], first: int) -> _Parsed | None:
        """Parse with Arrow, if each line is one whole row. Arrow would not notice a lost quote."""
        lines = text.to_arrow(taken)
        if lines is None or self._dialect.spaced or taken[0].startswith("\ufeff"):
            return None
        delimiter = rf"\x{ord(self._dialect.delimiter):02x}"
        filled = pc.match_substring_regex(lines, rf"[^ \t\r\n{delimiter}]")
        numbers = np.flatnonzero(filled.to_numpy(zero_copy_only=False)) + first
        lines = lines if len(numbers) == len(lines) else lines.filter(filled)
        if (np.frombuffer(content(lines), np.uint8) == ord('"')).any():
            cell = rf'("([^"\r\n]|"")*"|[^"\r\n{delimiter}]*)'
            whole = pc.match_substring_regex(lines, rf"^{cell}({delimiter}{cell})*\r?\n?$")
            if not pc.all(whole).as_py():
                return None
        names = [str(position) for position in range(len(self.header.names))]
        types = {names[position]: pa.string() for position in self._positions.values()}
        data = content(lines)
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=data.size + 1, column_names=names
                ),
                arrow_csv.ParseOptions(delimiter=self._dialect.delimiter),
                arrow_csv.ConvertOptions(
                    check_utf8=False, column_types=types, include_columns=list(types)
                ),
            )
        except pa.ArrowInvalid:
            return None
        cells = {int(name): table[name].combine_chunks() for name in types}
        return (numbers, cells, [], len(taken) - len(lines)) if len(table) == len(lines) else None

    def _parse_any(self, taken: list[str], first: int, lines: text.Lines) -> _Parsed:
        """Parse a row at a time, reading on if the last one has more lines."""
        delimiter, spaced = self._dialect.delimiter, self._dialect.spaced
        filled = re.compile(rf"[^ \t\r\n{re.escape(delimiter)}]").search
        pending, used = deque(taken), list[str]()

        def next_line() -> str:
            pending.extend(() if pending else lines.take(1))
            used.append(pending.popleft() if pending else "")
            return used[-1]

        reader = records(iter(next_line, ""), delimiter, spaced=spaced, strict=True)
        numbers, rows, bad, blank = [], [], [], 0
        while pending:
            used.clear()
            try:
                cells = next(reader)
            except csv.Error:
                # The quote that opened here never closed properly, so the next lines are rows.
                pending.extendleft(line for line in reversed(used[1:]) if line)
                del used[1:]
                reader = records(iter(next_line, ""), delimiter, spaced=spaced, strict=True)
                message = 'A quoted cell does not end properly. Write a quote inside one as "".'
                bad.append(BadRow(first, None, DecodeError(message)))
            else:
                if not filled(used[0]):
                    blank += 1
                elif error := self._row_error(cells, used):
                    bad.append(BadRow(first, None, error))
                else:
                    numbers.append(first)
                    rows.append(cells)
            first += len(used)
        columns = {
            at: pa.array([row[at] if at < len(row) else "" for row in rows], pa.string())
            for at in self._positions.values()
        }
        return np.array(numbers, np.int64), columns, bad, blank

    def _row_error(self, cells: list[str], lines: list[str]) -> Error | None:
        names = self.header.names
        # Spreadsheets add and omit empty cells at the end, where no column has a name.
        if any(extra.strip() for extra in cells[len(names) :] or names[len(cells) :]):
            span = f" in {len(lines)} lines" if len(lines) > 1 else ""
            return DecodeError(
                f"Expected {len(names)} cells, as the header has, separated by "
                f"{self._dialect.delimiter!r}; got {len(cells)}{span}: {lines[0].strip()[:60]!r}."
            )
        return text.undecoded("".join(lines))
