"""Parquet and Arrow files, whose columns have types already."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tensorwright._base.errors import DTypeError
from tensorwright._tables.arrow_types import is_binary, is_text
from tensorwright._tables.chunk import Chunk
from tensorwright._tables.columns import Header
from tensorwright.batch._reading.reader import FileChunk, Reader
from tensorwright.batch._reading.row_sizes import parquet_rows, regroup

# Pages are read through a buffer of this size, so a row group of any size takes little memory.
_COLUMN_BUFFER = 64 << 10
_REMOTE_COLUMN_BUFFERS = 32 << 20  # For all columns together. Each read of a store is a request.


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
                        f"Column {name!r} is {kind} in {reader.file}, but {before} in the files "
                        "before it. A kept column needs one type."
                    )
                types[name] = common
        return types

    def read(self, start: int, rows: int, kept: Mapping[str, pa.DataType]) -> Iterator[FileChunk]:
        names = [self.header.names[position] for position in self._positions.values()]
        with self.file.open() as file:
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
        with self.file.open() as file:
            parquet = pq.ParquetFile(file)
        self._schema, groups = parquet.schema_arrow, range(parquet.num_row_groups)
        self._groups = [parquet.metadata.row_group(at).num_rows for at in groups]
        self.header = Header(self._schema.names)

    def groups(self) -> list[int]:
        return self._groups

    def _batches(
        self, file: pa.NativeFile, names: list[str], start: int, rows: int
    ) -> Iterator[tuple[pa.RecordBatch, float]]:
        buffer = _REMOTE_COLUMN_BUFFERS // len(names) if self.file.remote else 0
        parquet = pq.ParquetFile(
            file,
            buffer_size=min(max(buffer, _COLUMN_BUFFER), _REMOTE_COLUMN_BUFFERS // 8),
            pre_buffer=False,
            page_checksum_verification=True,
        )
        ends = np.cumsum([0, *self._groups]).tolist()
        if start >= ends[-1]:
            return
        first = int(np.searchsorted(ends, start, "right")) - 1
        # The other cores are computing, so decoding on several threads would gain nothing.
        batches = itertools.chain.from_iterable(
            parquet.iter_batches(
                parquet_rows(file, parquet, at, names, rows), [at], names, use_threads=False
            )
            for at in range(first, len(self._groups))
            if self._groups[at]
        )
        for batch in regroup(batches, start - ends[first], rows):
            start += len(batch)
            yield batch, start / ends[-1]


class ArrowReader(_Columnar):
    """Arrow's file format, which is also Feather 2, and its stream format."""

    def _open(self, wanted: Sequence[str]) -> None:
        with self.file.open() as file:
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

        for batch in regroup(() if count == 0 else stored(), start, rows):
            yield batch, fraction


def _open_arrow(file: pa.NativeFile) -> Any:
    is_file = file.read(6) == b"ARROW1"
    file.seek(0)
    return pa.ipc.open_file(file) if is_file else pa.ipc.open_stream(file)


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
