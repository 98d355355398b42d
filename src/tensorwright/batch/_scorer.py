"""A session and its batcher, from chunks to tables."""

import pyarrow as pa

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import InputError, RunError
from tensorwright._model import Model
from tensorwright._runtime.arguments import choose_outputs
from tensorwright._runtime.session import Session
from tensorwright._tables.blocks import check_widths, make_blocks
from tensorwright._tables.chunk import BadRow, Chunk
from tensorwright._tables.columns import Columns
from tensorwright._tables.results import Results
from tensorwright.batch._options import ScoringOptions


class Scorer:
    """Scores chunks. Any number of threads may share one."""

    def __init__(self, model: Model, scoring: ScoringOptions, threads: int | None) -> None:
        self._outputs = choose_outputs(model.signature.outputs, scoring.outputs)
        self.session = Session(
            model,
            scoring.engine,
            scoring.device,
            threads,
            exact=scoring.exact,
            tolerance=scoring.tolerance,
            metric=scoring.metric,
            precision=scoring.precision,
        )
        self._batcher = self.session._batcher(scoring.pad, scoring.batchable)
        self._results = Results(model.signature, self._batcher.axis, self._outputs)
        self._cancellation = Cancellation()

    @property
    def obstacle(self) -> str | None:
        """Why rows run singly, if they do."""
        return self._batcher.obstacle

    def score(self, chunk: Chunk, columns: Columns) -> tuple[pa.Table, list[BadRow]]:
        """The kept columns and the outputs of the good rows, and the bad rows, both in order."""
        self._check(columns)
        fields = self._batcher.packer.row_fields
        blocks, faults = (
            make_blocks(chunk, columns.inputs, fields) if len(chunk.numbers) else ([], {})
        )
        wait = self._batcher.start(
            [block for _, block in blocks], self._outputs, self._cancellation
        )
        scored, outputs = self._results.collect([rows for rows, _ in blocks], wait(), faults)
        kept = [chunk.kept[column] for column in columns.kept.values()]
        schema = [pa.field(name, c.type) for name, c in zip(columns.kept, kept, strict=True)]
        table = pa.Table.from_arrays(
            [*([column.take(scored) for column in kept] if faults else kept), *outputs.columns],
            schema=pa.schema([*schema, *outputs.schema]),
        )
        bad = [BadRow(int(chunk.numbers[row]), *fault) for row, fault in faults.items()]
        return table, sorted([*chunk.bad, *bad], key=lambda one: one.row)

    def close(self) -> None:
        """Stop the batches in flight, and free the engines."""
        self._cancellation.cancel(RunError("The job was stopped."))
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
