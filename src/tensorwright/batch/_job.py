"""A whole job: from files to a file, by way of a checkpoint."""

import copy
import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from tensorwright._base.errors import Error, InputError
from tensorwright._model import Model
from tensorwright._onnx.digest import digest
from tensorwright._onnx.writing import Serialization
from tensorwright.batch._checkpoint import Checkpoint, Progress
from tensorwright.batch._local import LocalRunner
from tensorwright.batch._options import Reading, Scoring
from tensorwright.batch._ray import RayRunner
from tensorwright.batch._reading.files import find_files, fingerprint
from tensorwright.batch._reading.reader import CHUNK_BYTES
from tensorwright.batch._reading.source import Remainder, Source
from tensorwright.batch._worker import Plan, Scored
from tensorwright.batch._writing.encoder import Encoded, Encoder
from tensorwright.batch._writing.formats import encoder_for

SAVE_SECONDS = 1.0
_ERROR_SCHEMA = pa.schema(
    {"file": pa.string(), "row": pa.int64(), "column": pa.string(), "error": pa.string()}
)
_FEWEST_ROWS, _MOST_ROWS = 256, 65536
# Rows times the model's bytes: some seconds of work, so that little is ever done twice.
_CHUNK_WORK = 1 << 36
_ASSUMED_OPEN_SIZE = 32


@dataclass(frozen=True)
class Job:
    """What to score, and where the results go."""

    model: Model
    sources: Sequence[str]
    output: Path
    scoring: Scoring = field(default_factory=Scoring)
    reading: Reading = field(default_factory=Reading)
    errors: Path | None = None
    raw_text: bool = False
    overwrite: bool = False
    restart: bool = False
    chunk_rows: int | None = None
    threads: int | None = None
    ray: str | None = None
    actors: int | None = None


@dataclass(frozen=True)
class Summary:
    """What became of every row."""

    progress: Progress
    resumed: int
    """The rows that earlier runs had scored."""
    titles: int
    ignored: list[Path]
    obstacle: str | None


def run_job(job: Job, report: Callable[[Progress], None] = lambda progress: None) -> Summary:
    """Run a job, or what is left of it, calling `report` after each chunk."""
    files = find_files(job.sources, job.reading.format)
    targets = {"errors": job.errors, "output": job.output} if job.errors else {"output": job.output}
    _check_targets([*targets.values()], files.paths)
    makers = {name: encoder_for(path, raw_text=job.raw_text) for name, path in targets.items()}
    identity = {"model": digest(job.model._ir), "input": fingerprint(files.paths), **_flags(job)}
    with ExitStack() as stack:
        checkpoint = stack.enter_context(closing(Checkpoint(job.output)))
        progress = checkpoint.load(identity, restart=job.restart)
        _check_errors_file(job, progress)
        _check_free(job, targets, checkpoint, progress)
        source = Source(files, job.model.signature, job.scoring, job.reading)
        resumed, obstacle = progress.scored, None
        report(progress)
        if not progress.finished:
            plan = Plan(job.scoring, source.columns, source.empty_chunk(), makers["output"])
            runner = stack.enter_context(closing(_runner(job, plan)))
            encoders = {"output": runner.encoder}
            if job.errors:
                encoders["errors"] = makers["errors"](_ERROR_SCHEMA)
            rows = job.chunk_rows or _chunk_rows(job, Serialization(job.model._ir).size)
            results = runner.run(Remainder(source, progress.file, progress.offset, rows))
            recorder = _Recorder(checkpoint, progress, encoders)
            obstacle = recorder.record(stack.enter_context(closing(results)), report)
            if fingerprint(files.paths) != identity["input"]:
                checkpoint.forget()
                raise InputError("The input changed while the job ran. Run it again.")
            progress = recorder.finish()
            _check_free(job, targets, checkpoint, progress)
        for name, path in targets.items():
            if not checkpoint.is_published(name):
                checkpoint.publish(name, path)
        checkpoint.forget()
    return Summary(progress, resumed, source.titles, files.ignored, obstacle)


class _Recorder:
    """Appends results to the drafts, and saves the progress every so often."""

    def __init__(
        self, checkpoint: Checkpoint, progress: Progress, encoders: dict[str, Encoder]
    ) -> None:
        self._checkpoint, self._progress, self._encoders = checkpoint, progress, encoders
        checkpoint.rewind(progress)
        for name, encoder in encoders.items():
            if not progress.sizes[name]:
                checkpoint.append(progress, name, Encoded(encoder.head()))

    def record(self, results: Iterable[Scored], report: Callable[[Progress], None]) -> str | None:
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

    def _add(self, result: Scored) -> Progress:
        """The progress with this result. The present one stays true if this is interrupted."""
        mark, progress = result.mark, copy.deepcopy(self._progress)
        if result.bad:
            if "errors" not in self._encoders:
                error = result.bad[0].located(mark.label)
                raise type(error)(f"{error}\nTo record bad rows and go on, pass --errors FILE.")
            rows = [(mark.label, bad.row, bad.column, str(bad.error)) for bad in result.bad]
            columns = [[*map(_storable, column)] for column in zip(*rows, strict=True)]
            table = pa.table(columns, schema=_ERROR_SCHEMA)
            self._checkpoint.append(progress, "errors", self._encoders["errors"].encode(table))
        self._checkpoint.append(progress, "output", result.encoded)
        progress.file, progress.offset, progress.fraction = mark.file, mark.offset, mark.fraction
        progress.scored += result.rows
        progress.bad += len(result.bad)
        progress.blank += mark.blank
        return progress

    def finish(self) -> Progress:
        """End the drafts, so that they are whole files."""
        progress = self._progress
        for name, encoder in self._encoders.items():
            tail = encoder.tail(self._checkpoint.notes(name))
            self._checkpoint.append(progress, name, Encoded(tail))
        progress.finished, progress.fraction = True, 1.0
        self._checkpoint.save(progress)
        return progress


def _storable(value: object) -> object:
    """A file's name need not be valid Unicode."""
    return value.encode(errors="backslashreplace") if isinstance(value, str) else value


def _runner(job: Job, plan: Plan) -> LocalRunner | RayRunner:
    if job.ray is None:
        return LocalRunner(job.model, plan, job.threads)
    return RayRunner(job.model, plan, job.threads, job.ray, job.actors)


def _flags(job: Job) -> dict[str, Any]:
    """The options that decide the output, under the names that checkpoints store them by."""
    options = dataclasses.asdict(job.scoring) | dataclasses.asdict(job.reading)
    options |= {"input": options.pop("inputs"), "from": options.pop("format")}
    options["raw_text"] = job.raw_text
    return {f"--{name.replace('_', '-')}": value for name, value in options.items()}


def _chunk_rows(job: Job, model_bytes: int) -> int:
    """Fewer rows for a larger model, and for one whose results are large."""
    values = sum(
        math.prod(dim if isinstance(dim, int) else _ASSUMED_OPEN_SIZE for dim in dims[1:])
        for name, output in job.model.signature.outputs.items()
        if name in (job.scoring.outputs or [name]) and (dims := output.shape.dims)
    )
    by_work = min(max(_CHUNK_WORK // model_bytes, _FEWEST_ROWS), _MOST_ROWS)
    return max(1, min(by_work, CHUNK_BYTES // max(4 * values, 1)))


def _check_targets(targets: list[Path], inputs: list[Path]) -> None:
    if len({target.resolve() for target in targets}) < len(targets):
        raise InputError("--errors needs a file of its own, but names the output.")
    for target in targets:
        if not target.absolute().parent.is_dir():
            raise InputError(f"Cannot write {target}, because there is no folder {target.parent}.")
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {target}, because it is not a regular file.")
        if target.exists() and any(map(target.samefile, inputs)):
            raise InputError(f"{target} is part of the input, which is never overwritten.")


def _check_errors_file(job: Job, progress: Progress) -> None:
    """`--errors` may be added to a job that a bad row stopped, but not dropped once it has rows."""
    format = job.errors.suffix.lower() if job.errors else None
    if format != progress.errors_format:
        if progress.bad or progress.finished:
            had = (
                f"--errors FILE{progress.errors_format}"
                if progress.errors_format
                else "no --errors"
            )
            raise InputError(f"The unfinished job had {had}. Do the same, or pass --restart.")
        progress.errors_format = format
        progress.sizes.pop("errors", None)


def _check_free(
    job: Job, targets: dict[str, Path], checkpoint: Checkpoint, progress: Progress
) -> None:
    for name, path in targets.items():
        if progress.finished and checkpoint.is_published(name):
            if not path.exists():
                raise InputError(f"The job finished, but {path} is gone. Pass --restart.")
        elif path.exists() and not job.overwrite:
            raise InputError(f"{path} exists. Pass --overwrite to replace it.")
