"""What every format's writer does."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa


class Encoded(NamedTuple):
    """Some rows, ready to be appended anywhere in a file."""

    data: bytes | pa.Buffer = b""
    note: bytes = b""
    """What the end of the file must say of them."""


class Encoder(ABC):
    """Tables are encoded apart, on any thread or node, and a file only ever grows at its end.

    That is what lets a job resume: it cuts the file back to a known length, and goes on.
    """

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema

    def head(self) -> bytes:
        """What comes before the first row."""
        return b""

    @abstractmethod
    def encode(self, table: pa.Table) -> Encoded:
        """The bytes of a table that has at least one row."""

    def tail(self, notes: Iterable[tuple[int, bytes]]) -> bytes:
        """What comes after the last row, given each note with the offset of its data."""
        return b""
