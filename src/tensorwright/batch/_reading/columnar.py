"""Parquet and Arrow files, whose columns have types already."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tensorwright._base.errors import DTypeError
from tensorwright._tables.arrow_types import is_binary, is_text
from tensorwright._tables.chunk import Chunk
from tensorwright._tables.columns import Header
from tensorwright.batch._reading.reader import CHUNK_BYTES, FileChunk, Reader

# Pages are read through a buffer of this size, so a row group of any size takes little memory.
_COLUMN_BUFFER = 64 << 10


class _Columnar(Reader):
    _schema: pa.Schema

    @classmethod
    def kept_types(cls, readers: Sequence[Self], names: Sequence[str]) -> dict[str, pa.DataType]:
        types = dict.fromkeys(names, pa.null())
        for reader in readers:
            for name, before in types.items():
                kind = _plain(reader._schema.field(reader._positions[name]).type)
                if (common := _common_type(before, kind)) is None:
                    raise DTypeError(
                        f"Column {name!r} is {kind} in {reader.label}, but {before} in the files "
                        "before it. A kept column needs one type."
                    )
                types[name] = common
        return types

    def read(self, start: int, rows: int, kept: Mapping[str, pa.DataType]) -> Iterator[FileChunk]:
        names = [self.header.names[position] for position in self._positions.values()]
        with pa.OSFile(str(self.path)) as file:
            for batch, fraction in self._batches(file, list(dict.fromkeys(names)), start, rows):
                cells = dict(zip(self._positions, map(batch.column, names), strict=True))
                chunk = Chunk(
                    np.arange(start + 1, start + 1 + len(batch)),
                    {name: cells[name] for name in self._columns.dtypes},
                    {name: cells[name].cast(kind) for name, kind in kept.items()},
                )
                start += len(batch)
                yield FileChunk(chunk, start, fraction)

    @abstractmethod
    def _batches(
        self, file: pa.NativeFile, names: list[str], start: int, rows: int
    ) -> Iterator[tuple[pa.RecordBatch, float]]:
        """The rows from `start` on, each batch with the share of the file that is then done."""


class ParquetReader(_Columnar):
    def _open(self, wanted: Sequence[str]) -> None:
        with pa.OSFile(str(self.path)) as file:
            self._schema = pq.ParquetFile(file).schema_arrow
        self.header = Header(self._schema.names)

    def _batches(
        self, file: pa.NativeFile, names: list[str], start: int, rows: int
    ) -> Iterator[tuple[pa.RecordBatch, float]]:
        parquet = pq.ParquetFile(
            file, buffer_size=_COLUMN_BUFFER, pre_buffer=False, page_checksum_verification=True
        )
        groups = [*map(parquet.metadata.row_group, range(parquet.num_row_groups))]
        ends = np.cumsum([0, *(group.num_rows for group in groups)]).tolist()
        if start >= ends[-1]:
            return
        rows = _fitting(rows, _row_bytes(max(groups, key=lambda group: group.num_rows), names))
        first = int(np.searchsorted(ends, start, "right")) - 1
        # The other cores are computing, so decoding on several threads would gain nothing.
        batches = parquet.iter_batches(rows, range(first, len(groups)), names, use_threads=False)
        for batch in _regroup(batches, start - ends[first], rows):
            start += len(batch)
            yield batch, start / ends[-1]


class ArrowReader(_Columnar):
    """Arrow's file format, which is also Feather 2, and its stream format."""

    def _open(self, wanted: Sequence[str]) -> None:
        with pa.OSFile(str(self.path)) as file:
            self._schema = _open_arrow(file).schema
        self.header = Header(self._schema.names)

    def _batches(
        self, file: pa.NativeFile, names: list[str], start: int, rows: int
    ) -> Iterator[tuple[pa.RecordBatch, float]]:
        reader = _open_arrow(file)
        count = getattr(reader, "num_record_batches", None)
        fraction = 0.0

        def stored() -> Iterator[pa.RecordBatch]:
            nonlocal fraction
            for at, batch in enumerate(map(reader.get_batch, range(count)) if count else reader):
                fraction = (at + 1) / count if count else file.tell() / file.size()
                batch.validate(full=True)  # Arrow trusts a file's offsets unless asked not to.
                if len(batch):
                    yield batch.select(names)

        batches = iter(()) if count == 0 else stored()
        if (first := next(batches, None)) is not None:
            rows = _fitting(rows, first.nbytes / len(first))
            for batch in _regroup(itertools.chain([first], batches), start, rows):
                yield batch, fraction


def _open_arrow(file: pa.NativeFile) -> Any:
    is_file = file.read(6) == b"ARROW1"
    file.seek(0)
    return pa.ipc.open_file(file) if is_file else pa.ipc.open_stream(file)


def _row_bytes(group: Any, names: list[str]) -> float:
    """About how much memory a row's columns take, once decoded."""
    tops = set(names)
    size = sum(
        max(column.total_uncompressed_size, 4 * column.num_values)
        for column in map(group.column, range(group.num_columns))
        if column.path_in_schema in tops or column.path_in_schema.partition(".")[0] in tops
    )
    return float(size / group.num_rows)


def _fitting(rows: int, row_bytes: float) -> int:
    return max(1, min(rows, int(CHUNK_BYTES / max(row_bytes, 1))))


def _regroup(batches: Iterable[pa.RecordBatch], skip: int, rows: int) -> Iterator[pa.RecordBatch]:
    """The rows after the first `skip`, `rows` at a time, however the file groups them."""
    held: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        if len(batch) == rows and not (skip or held):
            yield batch
            continue
        batch, skip = batch.slice(min(skip, len(batch))), max(skip - len(batch), 0)
        while len(batch):
            held.append(batch.slice(0, rows - count))
            batch, count = batch.slice(len(held[-1])), count + len(held[-1])
            if count == rows:
                yield pa.concat_batches(held)
                held, count = [], 0
    if held:
        yield pa.concat_batches(held)


def _plain(kind: pa.DataType) -> pa.DataType:
    """The type without the choices of layout that differ between writers."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if is_binary(kind) and not pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    return pa.string() if is_text(kind) else kind


def _common_type(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    """The narrowest type that holds both without loss, if there is one."""
    families = pa.types.is_signed_integer, pa.types.is_unsigned_integer, pa.types.is_floating
    if any(family(left) and family(right) for family in families):
        return max(left, right, key=lambda kind: kind.bit_width)
    if left == right or pa.types.is_null(right):
        return left
    return right if pa.types.is_null(left) else None
