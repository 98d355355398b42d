"""Parquet and Arrow files, whose columns have types already."""

import itertools
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tensorwright._base.errors import DTypeError
from tensorwright._tables.arrow_types import is_binary, is_text
from tensorwright._tables.chunk import Chunk
from tensorwright._tables.columns import Columns, Header
from tensorwright._tables.pandas_metadata import UNNAMED_INDEX, categorical_columns, range_indexes
from tensorwright.batch._reading.reader import SAMPLE_ROWS, FileChunk, Reader
from tensorwright.batch._reading.row_sizes import parquet_rows, regroup
from tensorwright.dtypes import String

# Pages are read through a buffer of this size, so a row group of any size takes little memory.
_COLUMN_BUFFER = 64 << 10
_REMOTE_COLUMN_BUFFERS = 32 << 20  # For all columns together. Each read of a store is a request.
_LABEL_BYTES, _LABEL_ROWS = 64, 65536


class _Batch(NamedTuple):
    rows: pa.RecordBatch
    fraction: float
    """The share of the file that is done after it."""
    last: Sequence[str] = ()
    """The text cells of its last row. Only those of the file's last batch matter."""


class _Columnar(Reader):
    _schema: pa.Schema

    def _set_header(self, wanted: Sequence[str]) -> None:
        """An index that pandas stored as a range is a column like any other index."""
        self._ranges = {
            name: index
            for name, index in range_indexes(self._schema).items()
            if (name != UNNAMED_INDEX or name in wanted) and len(index) == self._count_rows()
        }
        self.header = Header([*self._schema.names, *self._ranges])

    def _type_of(self, name: str) -> pa.DataType:
        position = self._positions[name]
        return self._schema.field(position).type if position < len(self._schema) else pa.int64()

    def _text_sample(self) -> Iterator[tuple[int, Sequence[str]]]:
        dtypes = self._columns.dtypes
        if any(_holds_text(self._type_of(x)) and dtypes[x] != [String] for x in dtypes):
            names = self._text_columns()
            with self.file.open() as file:
                batches = self._batches(file, names, 0, SAMPLE_ROWS)
                rows = [row for x in itertools.islice(batches, 1) for row in x.rows.to_pylist()]
            for number, row in enumerate(rows, 1):
                yield number, [row.get(name) or "" for name in self.header.names]

    def _text_columns(self) -> list[str]:
        schema = self._schema
        return [
            x.name for x in schema if _holds_text(x.type) and schema.get_field_index(x.name) >= 0
        ]

    @classmethod
    def kept_types(cls, readers: Sequence[Self], names: Sequence[str]) -> dict[str, pa.DataType]:
        types = dict.fromkeys(names, pa.null())
        for reader in readers:
            for name, before in types.items():
                kind = _plain(reader._type_of(name))
                if (common := _common_type(before, kind)) is None:
                    raise DTypeError(
                        f"Column {name!r} is {kind} in {reader.file}, but {before} in the files "
                        "before it. A kept column needs one type."
                    )
                types[name] = common
        return types

    def read(self, start: int, rows: int, kept: Mapping[str, pa.DataType]) -> Iterator[FileChunk]:
        names = {name: self.header.names[at] for name, at in self._positions.items()}
        stored = [x for x in dict.fromkeys(names.values()) if x not in self._ranges]
        categorical = categorical_columns(self._schema)
        with self.file.open() as file:
            batches = self._batches(file, stored or self._schema.names[:1], start, rows)
            for batch, fraction, last in batches:
                stop = start + len(batch)
                cells = {name: self._cells(batch, own, start) for name, own in names.items()}
                inputs = {
                    name: cells[name].dictionary_encode()
                    if names[name] in categorical
                    else cells[name]
                    for name in self._columns.dtypes
                }
                carried = {name: cells[name].cast(kind) for name, kind in kept.items()}
                chunk = Chunk(np.arange(start + 1, stop + 1), inputs, carried)
                yield FileChunk(chunk, stop, fraction, last=last)
                start = stop

    def _cells(self, batch: pa.RecordBatch, name: str, start: int) -> pa.Array:
        if name not in self._ranges:
            return batch.column(name)
        index = self._ranges[name][start : start + len(batch)]
        return pa.array(np.arange(index.start, index.stop, index.step, dtype=np.int64))

    @abstractmethod
    def _count_rows(self) -> int: ...

    @abstractmethod
    def _batches(
        self, file: pa.NativeFile, names: list[str], start: int, rows: int
    ) -> Iterator[_Batch]:
        """The rows from `start` on."""


class ParquetReader(_Columnar):
    _int96_unit = "ns"

    def _open(self, wanted: Sequence[str]) -> None:
        with self.file.open() as file:
            parquet = pq.ParquetFile(file)
        self._schema, groups = parquet.schema_arrow, range(parquet.num_row_groups)
        self._groups = [parquet.metadata.row_group(at).num_rows for at in groups]
        self._int96 = [x.path for x in parquet.schema if x.physical_type == "INT96"]
        self._set_header(wanted)

    def prepare(self, columns: Columns) -> None:
        super().prepare(columns)
        kept = tuple(f"{self.header.names[self._positions[x]]}." for x in columns.kept.values())
        if times := [path for path in self._int96 if f"{path}.".startswith(kept)]:
            with self.file.open() as file:
                coarse = pq.ParquetFile(file, coerce_int96_timestamp_unit="us")
                if not _fit_nanoseconds(coarse, times):
                    self._int96_unit, self._schema = "us", coarse.schema_arrow

    def groups(self) -> list[int]:
        return self._groups

    def _count_rows(self) -> int:
        return sum(self._groups)

    def _last_labels(self, file: pa.NativeFile, parquet: pq.ParquetFile) -> list[str]:
        """Columns of long texts hold no labels, and would take long to read."""
        at = max(at for at, rows in enumerate(self._groups) if rows)
        group, texts = parquet.metadata.row_group(at), self._text_columns()
        names = [
            column.path_in_schema
            for column in map(group.column, range(group.num_columns))
            if column.path_in_schema in texts
            and column.total_uncompressed_size <= _LABEL_BYTES * (group.num_rows + 100)
        ]
        if not names:
            return []
        # A dictionary makes a column of long texts look small.
        rows = parquet_rows(file, parquet, at, names, _LABEL_ROWS)
        batches = parquet.iter_batches(rows, [at], names, use_threads=False)
        return _last_texts(deque(batches, maxlen=1)[0])

    def _batches(
        self, file: pa.NativeFile, names: list[str], start: int, rows: int
    ) -> Iterator[_Batch]:
        buffer = _REMOTE_COLUMN_BUFFERS // len(names) if self.file.remote else 0
        parquet = pq.ParquetFile(
            file,
            buffer_size=min(max(buffer, _COLUMN_BUFFER), _REMOTE_COLUMN_BUFFERS // 8),
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=self._int96_unit,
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
            last = self._last_labels(file, parquet) if start == ends[-1] else ()
            yield _Batch(batch, start / ends[-1], last)


class ArrowReader(_Columnar):
    """Arrow's file format, which is also Feather 2, and its stream format."""

    def _open(self, wanted: Sequence[str]) -> None:
        with self.file.open() as file:
            self._schema = _open_arrow(file).schema
        self._set_header(wanted)

    def _count_rows(self) -> int:
        with self.file.open() as file:
            return sum(len(batch) for batch, _ in _stored_batches(file))

    def _batches(
        self, file: pa.NativeFile, names: list[str], start: int, rows: int
    ) -> Iterator[_Batch]:
        fraction, last = 0.0, list[str]()

        def checked() -> Iterator[pa.RecordBatch]:
            nonlocal fraction, last
            for batch, done in _stored_batches(file):
                batch.validate(full=True)  # Arrow trusts a file's offsets unless asked not to.
                if len(batch):
                    fraction, last = done, _last_texts(batch)
                    yield batch.select(names)

        for batch in regroup(checked(), start, rows):
            yield _Batch(batch, fraction, last)


def _stored_batches(file: pa.NativeFile) -> Iterator[tuple[pa.RecordBatch, float]]:
    """Each with the share of the file that is then done."""
    reader = _open_arrow(file)
    if (count := getattr(reader, "num_record_batches", None)) is None:
        return ((batch, file.tell() / file.size()) for batch in reader)
    return ((reader.get_batch(at), (at + 1) / count) for at in range(count))


def _holds_text(kind: pa.DataType) -> bool:
    return is_text(_plain(kind))


def _last_texts(batch: pa.RecordBatch) -> list[str]:
    return [column[-1].as_py() or "" for column in batch.columns if _holds_text(column.type)]


def _fit_nanoseconds(parquet: pq.ParquetFile, paths: list[str]) -> bool:
    """Nanoseconds span the years 1677 to 2262, and Arrow wraps a time beyond those around."""
    for batch in parquet.iter_batches(columns=paths, use_threads=False):
        for times in batch.columns:
            if not pa.types.is_timestamp(times.type):  # They are inside lists or structs.
                return False
            if (pc.max(pc.abs(times.cast(pa.int64()))).as_py() or 0) >= 2**63 // 1000:
                return False
    return True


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
    if {left, right} == {pa.timestamp("ns"), pa.timestamp("us")}:  # As files of INT96 can differ.
        return pa.timestamp("us")
    if left == right or pa.types.is_null(right):
        return left
    return right if pa.types.is_null(left) else None
