"""A text file's lines, whatever its encoding, compression and line endings."""

import codecs
import io
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TextIO, TypeAlias

import pyarrow as pa

from tensorwright._base.errors import DecodeError, InputError
from tensorwright.batch._reading.reader import CHUNK_BYTES, SAMPLE_ROWS
from tensorwright.batch._storage import Location

Split: TypeAlias = Callable[[TextIO], Iterator[str]]
"""Cuts text into its rows."""

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
MOST_ROW_CHARACTERS = 64 << 20
ENCODING_FIX = "Name the file's encoding, as in --encoding cp1252."

_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
)
_UNDECODED = re.compile("[\udc80-\udcff]")
_REMOTE_BUFFER = 4 << 20  # Each read of a store is a request.
_STEP = 64  # The most lines to read before checking their size.


class Lines:
    """Hands out lines with their endings, and counts them."""

    def __init__(self, lines: Iterator[str], file: pa.NativeFile) -> None:
        self._lines, self._file = lines, file
        self.count = 0

    @property
    def fraction(self) -> float:
        """The share of the file that has been read."""
        return float(self._file.tell() / max(self._file.size(), 1))

    def skip(self, count: int) -> None:
        deque(itertools.islice(self._lines, count), maxlen=0)
        self.count += count

    def take(self, most: int) -> list[str]:
        """Up to `most` lines, or fewer if they are long."""
        taken: list[str] = []
        size, step = 0, 1
        while size < CHUNK_BYTES and (
            lines := [*itertools.islice(self._lines, min(step, most - len(taken)))]
        ):
            added = sum(map(len, lines))
            if added >= MOST_ROW_CHARACTERS and max(map(len, lines)) >= MOST_ROW_CHARACTERS:
                raise DecodeError(f"A line is longer than {MOST_ROW_CHARACTERS:,} characters.")
            taken += lines
            size, step = size + added, min(2 * step, _STEP)
        self.count += len(taken)
        return taken


def whole_lines(text: TextIO) -> Iterator[str]:
    return iter(partial(text.readline, MOST_ROW_CHARACTERS), "")


@contextmanager
def open_lines(
    source: Location, encoding: str | None, split: Split = whole_lines
) -> Iterator[Lines]:
    """Open a file, as its byte-order mark says, or else in `encoding` or UTF-8."""
    compression = COMPRESSIONS.get(source.suffix)
    with source.open() as file, pa.input_stream(file, compression) as stream:
        head = stream.read(4)
    codec = next((name for marks, name in _MARKS if head.startswith(marks)), encoding)
    if codec is None and b"\0" in head:
        raise DecodeError("It is not UTF-8 text. If it is UTF-16, pass --encoding utf-16-le.")
    buffer = _REMOTE_BUFFER if source.remote else None
    with source.open() as file, pa.input_stream(file, compression, buffer) as stream:
        try:
            # Bytes that do not decode become lone surrogates, so that only their rows are bad.
            text = io.TextIOWrapper(stream, codec or "utf-8", "surrogateescape", newline="")
        except LookupError:
            raise InputError(f"There is no text encoding called {encoding!r}.") from None
        try:
            yield Lines(split(text), file)
        except UnicodeError as error:
            raise DecodeError(f"It is not {text.encoding} text: {error}.") from None


def sample_lines(
    source: Location, encoding: str | None, skip: int = 0, split: Split = whole_lines
) -> list[str]:
    """The first lines after `skip`, from which a file's layout is judged."""
    with open_lines(source, encoding, split) as lines:
        lines.skip(skip)
        return lines.take(SAMPLE_ROWS)


def undecoded(line: str) -> DecodeError | None:
    """The error for a line that has bytes which its encoding lacks."""
    if line.isascii() or not (found := _UNDECODED.search(line)):
        return None
    byte = ord(found.group()) - 0xDC00
    return DecodeError(f"The byte {byte:#x} is not text in this encoding. {ENCODING_FIX}")
