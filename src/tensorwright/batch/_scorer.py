"""A session and its batcher, from chunks to tables."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError
from tensorwright._engines.host import counting_cuts
from tensorwright._model import Model
from tensorwright._runtime.arguments import choose_outputs
from tensorwright._runtime.batching import Batcher, Streams, find_row_axis
from tensorwright._runtime.function import Function, call_function
from tensorwright._runtime.references import Target
from tensorwright._runtime.runner import Arrays
from tensorwright._runtime.session import Session, core_of
from tensorwright._tables.categories import Counts
from tensorwright._tables.chunk import BadRow, Chunk
from tensorwright._tables.columns import Columns, refuse_clashes
from tensorwright._tables.feeder import Feed, Feeder
from tensorwright._tables.results import Column, Results
from tensorwright._tensor.incoming import Array
from tensorwright.batch._options import ScoringOptions


class Scored(NamedTuple):
    table: pa.Table
    """The kept columns and the outputs of the good rows, in order."""
    bad: list[BadRow]
    unknown: Counts
    respelt: Counts
    cut: int


class Scorer:
    """Scores chunks. Any number of threads may share one."""

    def __init__(self, target: Target, scoring: ScoringOptions, threads: int | None) -> None:
        signature = target.signature
        self._outputs = choose_outputs(signature.outputs, scoring.outputs)
        self._owns_session = isinstance(target, Model)
        if isinstance(target, Model):
            target = Session(
                target,
                scoring.engine,
                scoring.device,
                threads,
                exact=scoring.exact,
                tolerance=scoring.tolerance,
                metric=scoring.metric,
                precision=scoring.precision,
            )
        self.session = target if isinstance(target, Session) else None
        if isinstance(target, Session):
            self._batcher = core_of(target).batcher(scoring.pad, scoring.batchable)
        else:
            self._batcher = _function_batcher(target, scoring)
        self._batcher.axis.refuse_mixing(self._outputs)
        model = core_of(self.session).step if self.session else None
        self.feeder = Feeder(self._batcher.packer.row_fields, model)
        self.results = Results(signature, self._batcher.axis, self._outputs, model)
        self._cancellation = Cancellation()

    @property
    def obstacle(self) -> str | None:
        """Why rows run singly, if they do."""
        return self._batcher.obstacle

    def score(self, chunk: Chunk, columns: Columns) -> Scored:
        refuse_clashes(columns.kept, self._outputs)
        feed = self.feeder.from_chunk(chunk, columns)
        scored, outputs, cut = self.run(feed)
        table = self.results.table(outputs)
        for position, (name, column) in enumerate(columns.kept.items()):
            cells = chunk.kept[column]
            table = table.add_column(position, name, cells.take(scored) if feed.faults else cells)
        bad = [
            BadRow(int(chunk.numbers[row]), *fault, chunk.files[row] if chunk.files else None)
            for row, fault in feed.faults.items()
        ]
        bad = sorted([*chunk.bad, *bad], key=lambda one: one.row)
        return Scored(table, bad, feed.unknown, feed.respelt, cut)

    def run(self, feed: Feed) -> tuple[Array, list[Column], int]:
        """The positions of the rows that were scored, their outputs, and the count of cut texts.

        The rows that fail go into the feed's faults.
        """
        with counting_cuts() as cuts:
            outcomes = self._batcher.start(feed.blocks, self.results.needed, self._cancellation)()
        return *self.results.columns(feed.rows, outcomes, feed.faults), cuts.rows

    def stop(self) -> None:
        """Stop the batches in flight."""
        self._cancellation.cancel(RunError("The job was stopped."))

    def close(self) -> None:
        """Free the engines, unless the session is the user's own."""
        if self.session and self._owns_session:
            self.session.close()


def _function_batcher(function: Function, scoring: ScoringOptions) -> Batcher:
    """As in a server, a function gets one call at a time."""
    turn = threading.Lock()

    def run(
        arrays: Arrays, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Array]:
        with turn:
            return call_function(function, arrays, outputs, cancellation)

    axis = find_row_axis(function.signature, scoring.batchable)
    return Batcher(function.signature, axis, Streams(run), scoring.pad)
