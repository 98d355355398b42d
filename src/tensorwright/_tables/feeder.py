"""`Feeder`: from a chunk or from records to the blocks that one model's batcher takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tensorwright._base.errors import with_context
from tensorwright._model import Model
from tensorwright._runtime.runner import Arrays
from tensorwright._tables.blocks import RowErrors, check_widths, make_blocks
from tensorwright._tables.categories import Categories, Counts, merged
from tensorwright._tables.chunk import Chunk
from tensorwright._tables.columns import Columns
from tensorwright._tables.records import RecordGroup
from tensorwright._tensor import Field
from tensorwright._tensor.incoming import Array


@dataclass
class Feed:
    """The good rows as blocks, and what was found on the way."""

    blocks: list[Arrays] = field(default_factory=list)
    rows: list[Array] = field(default_factory=list)
    """The positions of each block's rows."""
    faults: RowErrors = field(default_factory=dict)
    unknown: Counts = field(default_factory=dict)
    respelt: Counts = field(default_factory=dict)

    def raise_first_fault(self, row_noun: str, column_noun: str) -> None:
        """For the callers that never drop a row."""
        if self.faults:
            column, error = self.faults[row := min(self.faults)]
            place = "" if column is None else f", {column_noun} {column!r}"
            raise with_context(f"{row_noun} {row}{place}", error)


class Feeder:
    """Any number of threads may share one."""

    def __init__(self, row_fields: Mapping[str, Field], model: Model | None) -> None:
        """`row_fields` are the inputs as one row gives them. A function has no `model`."""
        self._fields = row_fields
        self._categories = Categories(model) if model else None

    def from_chunk(self, chunk: Chunk, columns: Columns) -> Feed:
        """Raises only for what would go wrong in every row."""
        check_widths(columns.inputs, self._fields)
        if not len(chunk.numbers):
            return Feed()
        made, faults = make_blocks(chunk, columns.inputs, self._fields)
        feed = Feed([block for _, block in made], [rows for rows, _ in made], faults)
        if self._categories:
            self._categories.refuse_ambiguous(chunk, columns.inputs)
            feed.unknown, feed.respelt = self._categories.match(feed.blocks, columns.inputs)
        return feed

    def from_records(self, groups: Sequence[RecordGroup]) -> Feed:
        """Positions are those in the whole list of records."""
        whole = Feed()
        for chunk, columns in groups:
            feed, positions = self.from_chunk(chunk, columns), chunk.numbers
            whole.blocks += feed.blocks
            whole.rows += [positions[rows] for rows in feed.rows]
            whole.faults |= {int(positions[row]): fault for row, fault in feed.faults.items()}
            whole.faults |= {bad.row: (bad.column, bad.error) for bad in reversed(chunk.bad)}
            whole.unknown = merged(whole.unknown, feed.unknown)
            whole.respelt = merged(whole.respelt, feed.respelt)
        return whole
