"""Appending a job's results to the partial files of its checkpoint."""

import copy
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, suppress

import pyarrow as pa

from tensorwright._base.errors import Error
from tensorwright.batch._checkpoint import Checkpoint, Progress
from tensorwright.batch._processor import ChunkResult
from tensorwright.batch._writing import parquet
from tensorwright.batch._writing.encoder import Encoded, Encoder

SAVE_SECONDS = 1.0
ERROR_SCHEMA = pa.schema(
    {"file": pa.string(), "row": pa.int64(), "column": pa.string(), "error": pa.string()}
)


class Recorder:
    """Writes results, and saves the progress every so often.

    `encoders` has one for the target `"output"` and, if bad rows are recorded, for `"errors"`.
    What is opened is closed with `stack`.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        progress: Progress,
        encoders: Mapping[str, Encoder],
        stack: ExitStack,
    ) -> None:
        self._checkpoint, self._progress, self._encoders = checkpoint, progress, encoders
        self._parquet: dict[str, parquet.BackgroundWriter] = {}
        checkpoint.rewind(progress)
        for target, encoder in encoders.items():
            if isinstance(encoder, parquet.JournalEncoder):
                path = checkpoint.folder / target
                writer = parquet.BackgroundWriter(path.with_suffix(".parquet"), encoder.schema)
                self._parquet[target] = stack.enter_context(closing(writer))
                writer.replay(parquet.read_version_1(path, path.with_suffix(".notes")))
                writer.replay(parquet.read_journal(path.with_suffix(".journal")))
            elif not progress.sizes[target]:
                checkpoint.append(progress, target, encoder.head())

    def record(
        self, results: Iterable[ChunkResult], report: Callable[[Progress], None]
    ) -> str | None:
        """Take every result. Returns why rows ran singly, if they did."""
        saved, obstacle = time.monotonic(), None
        try:
            for result in results:
                self._progress, obstacle = self._add(result), obstacle or result.obstacle
                if time.monotonic() - saved >= SAVE_SECONDS:
                    self._checkpoint.save(self._progress)
                    saved = time.monotonic()
                report(self._progress)
        except (Error, KeyboardInterrupt):
            # After a failed write nothing is saved: the disk may have lost more than it said.
            if self._progress.offset:
                with suppress(OSError):
                    self._checkpoint.save(self._progress)
            raise
        return obstacle

    def _add(self, result: ChunkResult) -> Progress:
        """The progress with this result. The present one stays true if this is interrupted."""
        end, progress = result.position, copy.deepcopy(self._progress)
        if result.bad:
            if "errors" not in self._encoders:
                error = result.bad[0].located(end.label)
                raise type(error)(f"{error}\nTo record bad rows and go on, pass --errors FILE.")
            rows = [(end.label, bad.row, bad.column, str(bad.error)) for bad in result.bad]
            columns = [[*map(_storable, column)] for column in zip(*rows, strict=True)]
            table = pa.table(columns, schema=ERROR_SCHEMA)
            self._append(progress, "errors", self._encoders["errors"].encode(table))
        if result.rows:
            self._append(progress, "output", result.encoded)
        progress.file, progress.offset, progress.fraction = end.file, end.offset, end.fraction
        progress.scored += result.rows
        progress.bad += len(result.bad)
        progress.blank += end.blank
        return progress

    def _append(self, progress: Progress, target: str, encoded: Encoded) -> None:
        if target in self._parquet:
            self._parquet[target].write(parquet.read_entry(encoded))
            self._checkpoint.append(progress, f"{target}.journal", encoded)
        else:
            self._checkpoint.append(progress, target, encoded)

    def finish(self) -> Progress:
        """End the partial files, so that they only have to be put in place."""
        progress = self._progress
        for target, writer in self._parquet.items():
            progress.sizes[f"{target}.parquet"] = writer.finish()
        progress.finished, progress.fraction = True, 1.0
        self._checkpoint.save(progress)
        return progress


def _storable(value: object) -> object:
    """Escape what Arrow cannot store: a file's name need not be valid Unicode."""
    return value.encode(errors="backslashreplace") if isinstance(value, str) else value
