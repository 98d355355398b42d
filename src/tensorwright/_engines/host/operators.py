"""What the host engine's operators have in common."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from tensorwright._tensor.incoming import Array

Row: TypeAlias = tuple[Array, ...]
"""Each of a node's results for one row, without the axis of rows."""


class RowOperator(Protocol):
    """A node that computes each row by itself. Any number of threads may share one."""

    padding: Sequence[int]
    """The value that pads each result. It is empty if rows cannot be padded."""

    def compute(self, *cells: bytes) -> Row:
        """One row's results, or `InputError`."""

    def likely_shape(self, size: int) -> tuple[int, ...]:
        """A guess at the shape of a row's results, from the number of bytes in its cells."""

    def join(self, rows: Sequence[Row]) -> list[Array]:
        """The node's results for these rows."""
