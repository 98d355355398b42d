"""A session and its batcher, from chunks to tables."""

import numpy as np
import pyarrow as pa

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error, InputError, RunError, ShapeError
from tensorwright._model import Model
from tensorwright._runtime.arguments import choose_outputs
from tensorwright._runtime.session import Session
from tensorwright._tensor.incoming import Array
from tensorwright.batch._blocks import make_blocks
from tensorwright.batch._chunk import BadRow, Chunk
from tensorwright.batch._columns import Columns
from tensorwright.batch._options import ScoringOptions
from tensorwright.batch._results import ResultColumn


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
        self._results = [
            ResultColumn(model.signature.outputs[name], name in self._batcher.axis.outputs)
            for name in self._outputs
        ]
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
        positions: list[Array] = [np.empty(0, np.int64)]
        parts: list[list[Array]] = []
        for block, start, stop, result in wait():
            rows = blocks[block][0][start:stop]
            if isinstance(result, Error):
                faults[int(rows[0])] = None, result
            else:
                positions.append(rows)
                parts.append(result)
        scored = np.concatenate(positions)
        outputs = [result.build([p[at] for p in parts]) for at, result in enumerate(self._results)]
        if len(blocks) > 1:
            order = np.argsort(scored)
            scored, outputs = scored[order], [column.take(order) for column in outputs]
        kept = [chunk.kept[column] for column in columns.kept.values()]
        schema = [pa.field(name, c.type) for name, c in zip(columns.kept, kept, strict=True)]
        table = pa.Table.from_arrays(
            [*([column.take(scored) for column in kept] if faults else kept), *outputs],
            schema=pa.schema([*schema, *(result.field for result in self._results)]),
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
        for name, sources in columns.inputs.items():
            field = self._batcher.packer.row_fields[name]
            if len(sources) > 1 and field.shape.size not in (None, len(sources)):
                raise ShapeError(
                    f"A row of input {field} has {field.shape.size} values, "
                    f"but {len(sources)} columns are gathered for it."
                )
