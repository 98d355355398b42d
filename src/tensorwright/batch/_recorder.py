"""Appending a job's results to the partial files of its checkpoint."""

import copy
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, suppress

from tensorwright._base.errors import Error
from tensorwright.batch._checkpoint import Checkpoint, Progress
from tensorwright.batch._processor import ChunkResult, error_table
from tensorwright.batch._writing import parquet
from tensorwright.batch._writing.encoder import Encoded, Encoder

SAVE_SECONDS = 1.0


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
        self._whole_files: dict[str, parquet.BackgroundWriter] = {}
        checkpoint.rewind(progress)
        for target, encoder in encoders.items():
            if isinstance(encoder, parquet.JournalEncoder):
                path = checkpoint.folder / target
                writer = parquet.BackgroundWriter(path.with_suffix(encoder.suffix), encoder)
                self._whole_files[target] = stack.enter_context(closing(writer))
                writer.replay(parquet.read_version_1(path, path.with_suffix(".notes")))
                writer.replay(parquet.read_journal(path.with_suffix(".journal")))
            elif not progress.sizes[target]:
                checkpoint.append(progress, target, encoder.head())

    def record(self, results: Iterable[ChunkResult], report: Callable[[Progress], None]) -> None:
        """Take every result."""
        saved = time.monotonic()
        try:
            for result in results:
                self._progress = self._add(result)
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

    def _add(self, result: ChunkResult) -> Progress:
        """The progress with this result. The present one stays true if this is interrupted."""
        end, progress = result.position, copy.deepcopy(self._progress)
        if result.bad:
            table = error_table(result.bad, end.label, is_recorded="errors" in self._encoders)
            self._append(progress, "errors", self._encoders["errors"].encode(table))
        if result.tally.scored:
            self._append(progress, "output", result.encoded)
        progress.file, progress.offset, progress.fraction = end.file, end.offset, end.fraction
        progress.add(result.tally)
        return progress

    def _append(self, progress: Progress, target: str, encoded: Encoded) -> None:
        if target in self._whole_files:
            self._whole_files[target].write(parquet.read_entry(encoded))
            self._checkpoint.append(progress, f"{target}.journal", encoded)
        else:
            self._checkpoint.append(progress, target, encoded)

    def finish(self) -> Progress:
        """End the partial files, so that they only have to be put in place."""
        progress = self._progress
        for writer in self._whole_files.values():
            progress.sizes[writer.path.name] = writer.finish()
        progress.finished, progress.fraction = True, 1.0
        self._checkpoint.save(progress)
        return progress
