"""All of a job's files as one stream of chunks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorwright._base.errors import DecodeError, Error, with_context
from tensorwright._tables.chunk import Chunk
from tensorwright._tables.columns import bind, wanted_columns
from tensorwright._tensor import Signature
from tensorwright.batch._options import ReadOptions, ScoringOptions
from tensorwright.batch._reading.columnar import ArrowReader, ParquetReader
from tensorwright.batch._reading.delimited import CsvReader
from tensorwright.batch._reading.files import Files
from tensorwright.batch._reading.json_lines import JsonLinesReader
from tensorwright.batch._reading.reader import Reader

_READERS: dict[str, type[Reader]] = {
    "parquet": ParquetReader,
    "arrow": ArrowReader,
    "csv": CsvReader,
    "jsonl": JsonLinesReader,
}


class Position(NamedTuple):
    """Where a chunk ends."""

    label: str = ""
    file: int = 0
    offset: int = 0
    fraction: float = 0.0
    """The share of the whole input that is behind it."""
    blank: int = 0


class TableSource:
    """Checks every file's header first, so that a missing column cannot fail a job hours in."""

    def __init__(
        self, files: Files, signature: Signature, scoring: ScoringOptions, reading: ReadOptions
    ) -> None:
        wanted, kind = wanted_columns(signature, scoring), _READERS[files.format]
        self._format = files.format
        self._readers: list[Reader] = []
        for path in files.paths:
            with self._naming(str(path)):
                reader = kind(path, reading, wanted)
                if not self._readers:
                    self.columns = bind(signature, scoring, reader.header, "--input {}=a,b,c")
                reader.prepare(self.columns)
            self._readers.append(reader)
        with self._naming("The input"):
            self._kept = kind.kept_types(
                self._readers, [*dict.fromkeys(self.columns.kept.values())]
            )
        self._sizes = np.cumsum([0, *(path.stat().st_size for path in files.paths)]).tolist()
        self.titles = sum(reader.titles for reader in self._readers)

    def empty_chunk(self) -> Chunk:
        """A chunk without rows, whose result shows the output's schema."""
        kept = {name: pa.nulls(0, kind) for name, kind in self._kept.items()}
        return Chunk(np.empty(0, np.int64), {}, kept)

    def chunks(self, file: int, offset: int, rows: int) -> Iterator[tuple[Chunk, Position]]:
        """The chunks from `offset` in the file at position `file`, to the end of the last file."""
        for at, reader in enumerate(self._readers[file:], file):
            before, after = self._sizes[at : at + 2]
            start = offset if at == file else 0
            with self._naming(reader.label):
                for chunk, end, share, blank in reader.read(start, rows, self._kept):
                    fraction = (before + share * (after - before)) / self._sizes[-1]
                    yield chunk, Position(reader.label, at, end, fraction, blank)

    @contextmanager
    def _naming(self, label: str) -> Iterator[None]:
        try:
            yield
        except Error as error:
            raise with_context(label, error) from None
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise DecodeError(f"{label} cannot be read as {self._format}: {error}") from None


@dataclass(frozen=True)
class RemainingChunks:
    """The chunks that a job has yet to do. Unlike a generator, this can be pickled."""

    source: TableSource
    file: int
    offset: int
    rows: int

    def __iter__(self) -> Iterator[tuple[Chunk, Position]]:
        return self.source.chunks(self.file, self.offset, self.rows)
