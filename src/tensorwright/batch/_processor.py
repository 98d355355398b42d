"""The work on one chunk, which is the same on a local thread and in a worker of Ray's."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson
import pyarrow as pa

from tensorwright._base.errors import Error, InputError, with_context
from tensorwright._runtime.references import Target
from tensorwright._tables.categories import Counts, merged
from tensorwright._tables.chunk import BadRow, Chunk
from tensorwright._tables.columns import Columns, refuse_clashes
from tensorwright.batch._options import ScoringOptions
from tensorwright.batch._reading.source import Position
from tensorwright.batch._scorer import Scorer
from tensorwright.batch._writing.encoder import Encoded, Encoder
from tensorwright.batch._writing.formats import MakeEncoder

ERROR_SCHEMA = pa.schema(
    {"file": pa.string(), "row": pa.int64(), "column": pa.string(), "error": pa.string()}
)


@dataclass(frozen=True)
class ProcessorSpec:
    """All that a `ChunkProcessor` needs apart from the model."""

    scoring: ScoringOptions
    columns: Columns
    empty: Chunk
    make_encoder: MakeEncoder


@dataclass
class Tally:
    """What became of some rows."""

    scored: int = 0
    bad: int = 0
    blank: int = 0
    unknown: Counts = field(default_factory=dict)
    obstacle: str | None = None
    """Why rows ran singly, if they did."""
    totals: int = 0
    respelt: Counts = field(default_factory=dict)
    cut: int = 0

    def add(self, other: "Tally") -> None:
        self.scored += other.scored
        self.bad += other.bad
        self.blank += other.blank
        self.totals += other.totals
        self.cut += other.cut
        self.respelt = merged(self.respelt, other.respelt)
        self.unknown = merged(self.unknown, other.unknown)
        self.obstacle = self.obstacle or other.obstacle

    def require_scored(self, errors: str | None) -> None:
        """Fail a job that scored nothing. `errors` is the file that lists its bad rows."""
        if not self.scored:
            why = f"every row is bad, as {errors} says" if self.bad else "the input has none"
            raise InputError(f"No row was scored: {why}.")


class ChunkResult(NamedTuple):
    """What became of a chunk."""

    position: Position
    encoded: Encoded
    size: int
    """The bytes of its results in memory."""
    bad: list[BadRow]
    tally: Tally


class ChunkProcessor:
    """Scores and encodes chunks. Any number of threads may share one."""

    def __init__(self, target: Target, spec: ProcessorSpec, threads: int | None) -> None:
        self.scorer = Scorer(target, spec.scoring, threads)
        self._columns = spec.columns
        refuse_clashes(spec.columns.kept, self.scorer.results.schema.names)
        self.encoder = spec.make_encoder(self._score(spec.empty)[0].schema)

    def score(self, chunk: Chunk, position: Position) -> tuple[pa.Table, list[BadRow], Tally]:
        """The kept columns and the outputs of the good rows, in order, and the bad rows."""
        with _naming(position):
            table, bad, tally = self._score(chunk)
        tally.blank, tally.totals = position.blank, position.totals
        return table, bad, tally

    def _score(self, chunk: Chunk) -> tuple[pa.Table, list[BadRow], Tally]:
        feed = self.scorer.feeder.from_chunk(chunk, self._columns)
        scored, outputs, cut = self.scorer.run(feed)
        table = self.scorer.results.table(outputs)
        for place, (name, column) in enumerate(self._columns.kept.items()):
            cells = chunk.kept[column]
            table = table.add_column(place, name, cells.take(scored) if feed.faults else cells)
        failed = [
            BadRow(int(chunk.numbers[row]), *fault, chunk.files[row] if chunk.files else None)
            for row, fault in feed.faults.items()
        ]
        bad = sorted([*chunk.bad, *failed], key=lambda one: one.row)
        tally = Tally(len(table), len(bad), unknown=feed.unknown, respelt=feed.respelt, cut=cut)
        tally.obstacle = self.scorer.obstacle
        return table, bad, tally


def process_chunk(processor: ChunkProcessor, item: tuple[Chunk, Position]) -> ChunkResult:
    table, bad, tally = processor.score(*item)
    with _naming(item[1]):
        encoded = processor.encoder.encode(table) if len(table) else b""
    return ChunkResult(item[1], encoded, table.nbytes, bad, tally)


def encoder_of(processor: ChunkProcessor, _: object) -> Encoder:
    return processor.encoder


def error_table(bad: list[BadRow], label: str, *, is_recorded: bool) -> pa.Table:
    """Bad rows of the file `label`, for `--errors`. If that was not given, the first is raised."""
    if not is_recorded:
        error = bad[0].located(label)
        raise type(error)(f"{error}\nTo record bad rows and go on, pass --errors FILE.")
    rows = [(x.file or label, 1 if x.file else x.row, x.column, str(x.error)) for x in bad]
    columns = [[*map(_storable, column)] for column in zip(*rows, strict=True)]
    return pa.table(columns, schema=ERROR_SCHEMA)


def _storable(value: object) -> object:
    """Escape what Arrow cannot store: a file's name need not be valid Unicode."""
    return value.encode(errors="backslashreplace") if isinstance(value, str) else value


@contextmanager
def _naming(position: Position) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise with_context(position.label, error) from None
    except (pa.ArrowException, UnicodeError, orjson.JSONEncodeError) as error:
        raise Error(
            f"{position.label}: The rows up to {position.offset} failed: {error}"
        ) from error
