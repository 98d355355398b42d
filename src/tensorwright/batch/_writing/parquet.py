"""Parquet, by way of a journal.

A Parquet file is unreadable until its footer is written, and Arrow cannot reopen one. So a job also
appends its rows to a journal of Arrow streams, from which a resumed job writes the file again.
"""

import itertools
import os
import struct
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from tensorwright._base.errors import DecodeError, DTypeError
from tensorwright.batch._storage import Location
from tensorwright.batch._writing.encoder import Encoded, Encoder


class TableFile(Protocol):
    """A file that is whole only once it is closed."""

    def write_table(self, table: pa.Table) -> None: ...

    def close(self) -> None: ...


class JournalEncoder(Encoder):
    suffix = ".parquet"

    def open_file(self, path: Any, place: Location) -> TableFile:
        """The real file, at a path or on an open stream, that is bound for `place`."""
        # Scores and ids seldom repeat, and trying a dictionary on them is slow.
        texts = [field.name for field in self.schema if field.type == pa.string()]
        try:
            file: TableFile = pq.ParquetWriter(
                path, self.schema, use_dictionary=texts, write_page_checksum=True
            )
        except pa.ArrowNotImplementedError as error:
            raise DTypeError(f"Parquet cannot hold one of the columns: {error}") from None
        return file

    def encode(self, table: pa.Table) -> Encoded:
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(sink, self.schema, options=options) as stream:
            stream.write_table(table)
        return sink.getvalue()


class BackgroundWriter:
    """Writes each table as a row group, on a thread of its own so that the job can read on."""

    def __init__(self, path: Path, encoder: JournalEncoder) -> None:
        self.path, self._schema = path, encoder.schema
        self._writer = encoder.open_file(str(path), Location.of(path))
        self._thread = ThreadPoolExecutor(1, "tensorwright-parquet")
        self._last = self._thread.submit(lambda: None)

    def write(self, table: pa.Table) -> None:
        self._last.result()
        self._last = self._thread.submit(self._writer.write_table, table)

    def replay(self, tables: Iterable[pa.Table]) -> None:
        """Write the rows that earlier runs scored."""
        try:
            for table in tables:
                self.write(table.cast(self._schema))
        except (pa.ArrowException, struct.error, OSError) as error:
            if getattr(error, "errno", None):  # Arrow also raises `OSError` for bad data.
                raise
            raise DecodeError(
                f"The checkpoint in {self.path.parent} is damaged ({error}). Pass --restart."
            ) from None

    def finish(self) -> int:
        """End the file, put it on disk, and return its size."""
        self._last.result()
        self._writer.close()
        with self.path.open("ab") as file:
            os.fsync(file.fileno())
            return file.tell()

    def close(self) -> None:
        self._thread.shutdown()
        with suppress(OSError, pa.ArrowException):  # Whatever stopped the job is reported instead.
            self._writer.close()


def read_entry(source: Encoded | pa.NativeFile) -> pa.Table:
    """The table that `JournalEncoder` encoded."""
    options = pa.ipc.IpcReadOptions(use_threads=False)
    return pa.ipc.open_stream(source, options=options).read_all()


def read_journal(path: Path) -> Iterator[pa.Table]:
    with pa.OSFile(str(path)) as file:
        while file.tell() < file.size():
            yield read_entry(file)


def read_version_1(data_path: Path, notes_path: Path) -> Iterator[pa.Table]:
    """The tables in a version 1 checkpoint, which wrote each as a Parquet file and split that.

    The row groups are end to end in one file. The other has, for each, its offset and its footer.
    """
    header, magic = struct.Struct("<QI"), b"PAR1"

    def notes() -> Iterator[tuple[int, bytes]]:
        with notes_path.open("rb") as file:
            while packed := file.read(header.size):
                offset, size = header.unpack(packed)
                yield offset, file.read(size)
        yield data_path.stat().st_size, b""

    with data_path.open("rb") as data:
        for (start, footer), (end, _) in itertools.pairwise(notes()):
            data.seek(start)
            whole = magic + data.read(end - start) + footer + struct.pack("<I", len(footer)) + magic
            yield pq.ParquetFile(pa.BufferReader(whole)).read()
