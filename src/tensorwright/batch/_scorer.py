"""A session and its batcher, from chunks to tables."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import InputError, RunError
from tensorwright._model import Model
from tensorwright._runtime.arguments import choose_outputs
from tensorwright._runtime.batching import Batcher, Streams, find_row_axis
from tensorwright._runtime.function import Function, call_function
from tensorwright._runtime.references import Target
from tensorwright._runtime.runner import Arrays
from tensorwright._runtime.session import Session, core_of
from tensorwright._tables.blocks import check_widths, make_blocks
from tensorwright._tables.categories import Categories, Unknown
from tensorwright._tables.chunk import BadRow, Chunk
from tensorwright._tables.columns import Columns
from tensorwright._tables.results import Results
from tensorwright._tensor.incoming import Array
from tensorwright.batch._options import ScoringOptions


class Scored(NamedTuple):
    table: pa.Table
    """The kept columns and the outputs of the good rows, in order."""
    bad: list[BadRow]
    unknown: Unknown


class Scorer:
    """Scores chunks. Any number of threads may share one."""

    def __init__(self, target: Target, scoring: ScoringOptions, threads: int | None) -> None:
        self.signature = target.signature
        self._outputs = choose_outputs(self.signature.outputs, scoring.outputs)
        self.owns_session = isinstance(target, Model)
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
        self._categories = Categories(core_of(self.session).step) if self.session else None
        self._results = Results(self.signature, self._batcher.axis, self._outputs)
        self._cancellation = Cancellation()

    @property
    def obstacle(self) -> str | None:
        """Why rows run singly, if they do."""
        return self._batcher.obstacle

    def score(self, chunk: Chunk, columns: Columns) -> Scored:
        self._check(columns)
        fields = self._batcher.packer.row_fields
        made, faults = (
            make_blocks(chunk, columns.inputs, fields) if len(chunk.numbers) else ([], {})
        )
        blocks = [block for _, block in made]
        wait = self._batcher.start(blocks, self._outputs, self._cancellation)
        unknown = self._categories.count(blocks, columns.inputs) if self._categories else {}
        scored, outputs = self._results.collect([rows for rows, _ in made], wait(), faults)
        kept = [chunk.kept[column] for column in columns.kept.values()]
        schema = [pa.field(name, c.type) for name, c in zip(columns.kept, kept, strict=True)]
        table = pa.Table.from_arrays(
            [*([column.take(scored) for column in kept] if faults else kept), *outputs.columns],
            schema=pa.schema([*schema, *outputs.schema]),
        )
        bad = [
            BadRow(int(chunk.numbers[row]), *fault, chunk.files[row] if chunk.files else None)
            for row, fault in faults.items()
        ]
        return Scored(table, sorted([*chunk.bad, *bad], key=lambda one: one.row), unknown)

    def stop(self) -> None:
        """Stop the batches in flight."""
        self._cancellation.cancel(RunError("The job was stopped."))

    def close(self) -> None:
        """Free the engines, unless the session is the user's own."""
        if self.session and self.owns_session:
            self.session.close()

    def _check(self, columns: Columns) -> None:
        """Refuse what would go wrong in every row."""
        for name in columns.kept:
            if name in self._outputs:
                raise InputError(
                    f"{name!r} is both a kept column and an output. "
                    f"Keep it under another name, as input_{name}={name}."
                )
        check_widths(columns.inputs, self._batcher.packer.row_fields)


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
