"""What every format's reader does."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import pyarrow as pa

from tensorwright._base.errors import InputError
from tensorwright._tables.chunk import Chunk, NumberFormat
from tensorwright._tables.columns import Columns, Header
from tensorwright.batch._options import ReadOptions
from tensorwright.batch._reading.number_formats import find_number_formats
from tensorwright.batch._storage import Location
from tensorwright.dtypes import Float64

CHUNK_BYTES = 8 << 20
SAMPLE_ROWS = 2000
"""How many of a file's first rows its layout is judged from."""


class FileChunk(NamedTuple):
    """A chunk, and how far into its file it reaches."""

    chunk: Chunk
    end: int
    """The rows or lines of the file that are behind it, which is where reading would resume."""
    fraction: float
    blank: int = 0
    """The blank lines that were passed over."""
    gaps: Sequence[int] = ()
    """The numbers of the rows that are not in the chunk because all their cells are empty."""
    last: Sequence[str] = ()
    """The cells of the chunk's last row that could label it as a total."""
    totals: int = 0
    """The rows of totals that were left out."""


class Reader(ABC):
    """One file. A reader holds nothing open, so it can be sent to another process."""

    header: Header
    titles = 0
    """The lines above the header."""
    decimal = "."
    """The decimal mark: the usual one for such a file, until `prepare` has judged it."""
    number_formats: Mapping[str, NumberFormat] = {}
    _reading = ReadOptions()

    def __init__(self, file: Location, reading: ReadOptions, wanted: Sequence[str]) -> None:
        """Read the header, which should have the names and patterns in `wanted`."""
        self.file, self._reading = file, reading
        self._open(wanted)

    @abstractmethod
    def _open(self, wanted: Sequence[str]) -> None: ...

    def prepare(self, columns: Columns) -> None:
        """Find the columns in this file, or raise."""
        self._columns = columns
        self._positions = self._find(columns)
        for name in filter(self.header.matches, columns.unfed):
            raise InputError(f"It has the column {name!r}, so the first file needs that too.")
        numeric = {
            name: self._positions[name]
            for name, dtypes in columns.dtypes.items()
            if any(dtype.is_numeric for dtype in dtypes)
        }
        if numeric:
            sample, given = self._text_sample(), self._reading.decimal
            self.number_formats = find_number_formats(sample, numeric, given, self.decimal)
            self.decimal = next(iter(self.number_formats.values())).decimal

    def _find(self, columns: Columns) -> dict[str, int]:
        return self.header.positions(columns)

    def _text_sample(self) -> Iterable[tuple[int, Sequence[str]]]:
        """The first rows, each with its number. A cell that is not stored as text is empty."""
        return ()

    def of_every_column(self) -> Self:
        """Another reader of this file, which takes every column that has a name for numbers."""
        names = [x for x in self.header.names if x.strip() and len(self.header.matches(x)) == 1]
        columns, other = Columns({}, {}, dict.fromkeys(names, (Float64,))), copy.copy(self)
        try:
            other.prepare(columns)
        except InputError:  # All its numbers are like 1,250, and add up under either mark.
            other._reading = replace(self._reading, decimal=self.decimal)
            other.prepare(columns)
        return other

    def row_that_has(self, wanted: Sequence[str]) -> int | None:
        """The number of a row below the header that could be the true one."""
        headers = ((number, Header(cells)) for number, cells in self._text_sample())
        return next((at for at, header in headers if all(map(header.matches, wanted))), None)

    def groups(self) -> list[int] | None:
        """The rows in each group at which reading can start cheaply, if the format has those."""
        return None

    @classmethod
    @abstractmethod
    def kept_types(cls, readers: Sequence[Self], names: Sequence[str]) -> dict[str, pa.DataType]:
        """One type for each of these columns, which holds its values in all the files."""

    @abstractmethod
    def read(self, start: int, rows: int, kept: Mapping[str, pa.DataType]) -> Iterator[FileChunk]:
        """Chunks of up to `rows` rows. Starting at a chunk's end gives the chunks that follow."""
