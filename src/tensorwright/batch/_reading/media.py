"""Pictures or recordings, as a table with a row for each file: its `path`, and its bytes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from tensorwright._base.errors import DecodeError
from tensorwright._tables.chunk import BadRow, Chunk
from tensorwright._tables.columns import Header
from tensorwright.batch._reading.reader import CHUNK_BYTES, FileChunk, Reader
from tensorwright.batch._storage import Location

PATH = "path"
CONTENT = {"pictures": "image", "audio": "audio"}
"""For each format, the column of the bytes."""
_TYPES = pa.string(), pa.binary()
_CHUNK_BYTES = 4 * CHUNK_BYTES  # Enough photos from a camera to keep the cores busy.
_MOST_FILE_BYTES = {"pictures": 1 << 28, "audio": 2_000_000_000}


class MediaReader(Reader):
    """Several files. Their positions among those are the rows' numbers."""

    def __init__(self, files: Sequence[Location], format: str) -> None:
        self._files, self._format = files, format
        self.file = Location(str(files[0].parent), files[0].path, size=sum(x.size for x in files))
        self._open(())

    def _open(self, wanted: Sequence[str]) -> None:
        self.header = Header([PATH, CONTENT[self._format]])

    @classmethod
    def kept_types(cls, readers: Sequence[Self], names: Sequence[str]) -> dict[str, pa.DataType]:
        return {name: _TYPES[readers[0]._positions[name]] for name in names}

    def read(self, start: int, rows: int, kept: Mapping[str, pa.DataType]) -> Iterator[FileChunk]:
        while start < len(self._files):
            sizes = np.cumsum([file.size for file in self._files[start : start + rows]])
            stop = start + max(int(np.searchsorted(sizes, _CHUNK_BYTES, "right")), 1)
            yield FileChunk(self._chunk(start, stop, kept), stop, stop / len(self._files))
            start = stop

    def _chunk(self, start: int, stop: int, kept: Mapping[str, pa.DataType]) -> Chunk:
        numbers, labels, contents, bad = [], [], [], []
        for number, file in enumerate(self._files[start:stop], start + 1):
            label = file.label.encode(errors="backslashreplace").decode()
            try:
                if file.size > (most := _MOST_FILE_BYTES[self._format]):
                    raise OSError(f"it is over the limit of {most:,} bytes")
                contents.append(file.read_bytes())
            except OSError as error:
                bad.append(BadRow(number, None, DecodeError(f"It cannot be read: {error}"), label))
            else:
                numbers.append(number)
                labels.append(label)
        columns = [*map(pa.array, (labels, contents), _TYPES)]
        inputs, carried = (
            {name: columns[self._positions[name]] for name in names}
            for names in (self._columns.dtypes, kept)
        )
        return Chunk(np.array(numbers, np.int64), inputs, carried, bad, files=labels)
