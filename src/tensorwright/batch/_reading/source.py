"""All of a job's files: as one stream of chunks, or as pieces that can be read apart."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tensorwright._base.errors import DecodeError, Error, InputError, with_context
from tensorwright._runtime.batching.pace import Pace
from tensorwright._tables.chunk import Chunk
from tensorwright._tables.columns import ColumnChoice, Columns, bind, wanted_columns
from tensorwright._tensor import Signature
from tensorwright.batch._options import BlankRows, ReadOptions
from tensorwright.batch._reading import media
from tensorwright.batch._reading.columnar import ArrowReader, ParquetReader
from tensorwright.batch._reading.delimited import CsvReader
from tensorwright.batch._reading.files import MEDIA, Files
from tensorwright.batch._reading.json_lines import JsonLinesReader
from tensorwright.batch._reading.reader import FileChunk, Reader
from tensorwright.batch._reading.table_rows import table_rows
from tensorwright.batch._reading.workbook import WorkbookReader
from tensorwright.batch._storage import Location
from tensorwright.dtypes import String

Map: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
"""Python's `map`, or one that runs on a cluster."""

_READERS: dict[str, type[Reader]] = {
    "parquet": ParquetReader,
    "arrow": ArrowReader,
    "csv": CsvReader,
    "jsonl": JsonLinesReader,
    "excel": WorkbookReader,
}
_MEDIA_FILES_A_READER = 256


class Position(NamedTuple):
    """Where a chunk ends."""

    label: str = ""
    file: int = 0
    offset: int = 0
    fraction: float = 0.0
    """The share of the whole input that is behind it."""
    blank: int = 0
    totals: int = 0


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of one file, with all that another process needs to read them."""

    reader: Reader
    format: str
    kept: Mapping[str, pa.DataType]
    blank_rows: BlankRows | None
    start: int = 0
    stop: float = math.inf

    def chunks(self, rows: int, pace: Pace | None) -> Iterator[tuple[Chunk, Position]]:
        """Chunks of up to `rows` rows, or as many as `pace` allows. Fractions are of the file."""
        label = self.reader.file.label
        with _naming(label, self.format):
            parts, is_resumed = self._parts(rows), self.start > 0
            for part in table_rows(self.reader, parts, self.blank_rows, is_resumed=is_resumed):
                chunk = dataclasses.replace(part.chunk, number_formats=self.reader.number_formats)
                while pace and (most := pace.next_rows()) < len(chunk.numbers):
                    offset = int(chunk.numbers[most]) - 1
                    yield chunk.cut(0, most), Position(label, 0, offset, part.fraction)
                    chunk = chunk.cut(most, len(chunk.numbers))
                yield chunk, Position(label, 0, part.end, part.fraction, part.blank, part.totals)

    def _parts(self, rows: int) -> Iterator[FileChunk]:
        for part in self.reader.read(self.start, rows, self.kept):
            if part.end > self.stop:
                count = int(np.searchsorted(part.chunk.numbers, self.stop, "right"))
                part = part._replace(chunk=part.chunk.cut(0, count), last=())
            yield part
            if part.end >= self.stop:
                return


class TableSource:
    """Checks every file's header first, so that a missing column cannot fail a job hours in."""

    def __init__(
        self,
        files: Files,
        signature: Signature,
        choice: ColumnChoice,
        reading: ReadOptions,
        map_files: Map = map,
    ) -> None:
        self._format = files.format
        if files.format in MEDIA:
            starts = range(0, len(files.paths), _MEDIA_FILES_A_READER)
            groups = (files.paths[at : at + _MEDIA_FILES_A_READER] for at in starts)
            self._readers: list[Reader] = [media.MediaReader(x, files.format) for x in groups]
            choice = _for_media(signature, choice, files.format)
            self.columns = _bind(signature, choice, self._readers[0], files.format)
            for reader in self._readers:
                reader.prepare(self.columns)
        else:
            opened = partial(_opened, files.format, reading, wanted_columns(signature, choice))
            [first] = map_files(partial(opened, None), files.paths[:1])
            self.columns = _bind(signature, choice, first, files.format)
            self._readers = [*map_files(partial(opened, self.columns), files.paths)]
        with _naming("The input", files.format):
            names = [*dict.fromkeys(self.columns.kept.values())]
            self._kept = self._readers[0].kept_types(self._readers, names)
        # A kept column says whose each score is, so leaving out a blank row misleads nobody.
        self._blank_rows = reading.blank_rows or ("skip" if names else None)
        self._sizes = np.cumsum([0, *(max(x.file.size, 1) for x in self._readers)]).tolist()
        self.titles = sum(reader.titles for reader in self._readers)

    def empty_chunk(self) -> Chunk:
        """A chunk without rows, whose result shows the output's schema."""
        kept = {name: pa.nulls(0, kind) for name, kind in self._kept.items()}
        return Chunk(np.empty(0, np.int64), {}, kept)

    def chunks(
        self, file: int, offset: int, rows: int, pace: Pace | None
    ) -> Iterator[tuple[Chunk, Position]]:
        """The chunks from `offset` in the file at position `file`, to the end of the last file."""
        for at, reader in enumerate(self._readers[file:], file):
            before, after = self._sizes[at : at + 2]
            start = offset if at == file else 0
            piece = Piece(reader, self._format, self._kept, self._blank_rows, start)
            for chunk, end in piece.chunks(rows, pace):
                fraction = (before + end.fraction * (after - before)) / self._sizes[-1]
                yield chunk, end._replace(file=at, fraction=fraction)

    def known_rows(self) -> int:
        """The rows in those files that can be divided."""
        return sum(sum(reader.groups() or ()) for reader in self._readers)

    def pieces(self, rows: int) -> list[Piece]:
        """The input in order, cut into about `rows` rows where its format allows."""
        return [
            Piece(reader, self._format, self._kept, self._blank_rows, start, stop)
            for reader in self._readers
            for start, stop in _spans(reader.groups(), rows)
        ]


def _spans(groups: Sequence[int] | None, rows: int) -> list[tuple[int, float]]:
    """Small row groups are joined, and large ones are cut evenly."""
    cuts, position = [0], 0
    for size in groups or ():
        parts = max(round(size / rows), 1)
        cuts += [position + size * part // parts for part in range(1, parts)]
        position += size
        if position - cuts[-1] >= rows / 2:
            cuts.append(position)
    starts = [cut for cut in cuts if cut < position] or [0]
    return list(itertools.zip_longest(starts, starts[1:], fillvalue=math.inf))  # type: ignore[arg-type]


def _opened(
    format: str,
    reading: ReadOptions,
    wanted: Sequence[str],
    columns: Columns | None,
    file: Location,
) -> Reader:
    with _naming(file.label, format):
        reader = _READERS[format](file, reading, wanted)
        if columns:
            reader.prepare(columns)
    return reader


def _bind(signature: Signature, choice: ColumnChoice, reader: Reader, format: str) -> Columns:
    wanted = wanted_columns(signature, choice)
    with _naming(reader.file.label, format):
        try:
            return bind(signature, choice, reader.header)
        except InputError as error:
            is_missing = format in ("csv", "excel") and not all(map(reader.header.matches, wanted))
            if not (is_missing and (row := reader.row_that_has(wanted))):
                raise
            raise InputError(
                f"{error} Row {row} was read as data, since a line above it looks like a row. "
                f"If it is the header, pass --skip-rows {row - 1}."
            ) from None


def _for_media(signature: Signature, choice: ColumnChoice, format: str) -> ColumnChoice:
    """A model's one string input takes the files, whatever its name, and the path is kept."""
    strings = [
        name
        for name, field in signature.inputs.items()
        if field.dtype is String and not field.optional
    ]
    inputs = {strings[0]: [media.CONTENT[format]]} if len(strings) == 1 else {}
    has_path = any(item.endswith((media.PATH, "*")) for item in choice.keep)
    keep = choice.keep if has_path else [media.PATH, *choice.keep]
    return dataclasses.replace(choice, inputs={**inputs, **choice.inputs}, keep=keep)


@contextmanager
def _naming(label: str, format: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise with_context(label, error) from None
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DecodeError(f"{label} cannot be read as {format}: {error}") from None
