"""What every format's encoder does."""

from abc import ABC, abstractmethod
from typing import TypeAlias

import pyarrow as pa

Encoded: TypeAlias = bytes | pa.Buffer


class Encoder(ABC):
    """Tables are encoded apart, on any thread or node, and a file only ever grows at its end.

    That is what lets a job resume: it cuts the file back to a known length, and goes on.
    """

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema

    def head(self) -> bytes:
        """What comes before the first row."""
        return b""

    @abstractmethod
    def encode(self, table: pa.Table) -> Encoded:
        """The bytes of a table that has at least one row."""
