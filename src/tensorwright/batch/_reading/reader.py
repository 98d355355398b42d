"""What every format's reader does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import pyarrow as pa

from tensorwright._tables.chunk import Chunk
from tensorwright._tables.columns import Columns, Header
from tensorwright.batch._options import ReadOptions
from tensorwright.batch._storage import Location

CHUNK_BYTES = 8 << 20


class FileChunk(NamedTuple):
    """A chunk, and how far into its file it reaches."""

    chunk: Chunk
    end: int
    """The rows or lines of the file that are behind it, which is where reading would resume."""
    fraction: float
    blank: int = 0
    """The blank rows that were passed over."""


class Reader(ABC):
    """One file. A reader holds nothing open, so it can be sent to another process."""

    header: Header
    titles = 0
    """The lines above the header."""

    def __init__(self, file: Location, reading: ReadOptions, wanted: Sequence[str]) -> None:
        """Read the header, which should have the names and patterns in `wanted`."""
        self.file, self._reading = file, reading
        self._open(wanted)

    @abstractmethod
    def _open(self, wanted: Sequence[str]) -> None: ...

    def prepare(self, columns: Columns) -> None:
        """Find the columns in this file, or raise."""
        self._columns = columns
        self._positions = {name: self.header.position(name) for name in columns.names}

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
