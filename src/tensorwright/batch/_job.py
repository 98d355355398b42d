"""A whole job: from files to a file, by way of a checkpoint."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensorwright._base.errors import InputError
from tensorwright._model import Model
from tensorwright._onnx.digest import digest
from tensorwright._onnx.writing import Serialization
from tensorwright.batch._checkpoint import Checkpoint, Progress
from tensorwright.batch._local import LocalRunner
from tensorwright.batch._options import ReadOptions, ScoringOptions
from tensorwright.batch._processor import ProcessorSpec
from tensorwright.batch._ray import RayRunner
from tensorwright.batch._reading.files import find_files, fingerprint
from tensorwright.batch._reading.reader import CHUNK_BYTES
from tensorwright.batch._reading.source import RemainingChunks, TableSource
from tensorwright.batch._recorder import ERROR_SCHEMA, Recorder
from tensorwright.batch._writing.formats import encoder_for

_FEWEST_ROWS, _MOST_ROWS = 256, 65536
# A chunk's rows times the model's bytes. This bounds the work that an interruption loses.
_CHUNK_WORK = 1 << 36
_ASSUMED_OPEN_SIZE = 32  # For an output axis whose size the signature leaves open.


@dataclass(frozen=True)
class BatchJob:
    """What to score, and where the results go."""

    model: Model
    sources: Sequence[str]
    output: Path
    scoring: ScoringOptions = field(default_factory=ScoringOptions)
    reading: ReadOptions = field(default_factory=ReadOptions)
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


def run_job(job: BatchJob, report: Callable[[Progress], None] = lambda progress: None) -> Summary:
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
        _check_not_overwriting(job, targets, checkpoint, progress)
        source = TableSource(files, job.model.signature, job.scoring, job.reading)
        resumed, obstacle = progress.scored, None
        report(progress)
        if not progress.finished:
            spec = ProcessorSpec(
                job.scoring, source.columns, source.empty_chunk(), makers["output"]
            )
            runner = stack.enter_context(closing(_runner(job, spec)))
            encoders = {"output": runner.encoder}
            if job.errors:
                encoders["errors"] = makers["errors"](ERROR_SCHEMA)
            rows = job.chunk_rows or _chunk_rows(job, Serialization(job.model._ir).size)
            results = runner.run(RemainingChunks(source, progress.file, progress.offset, rows))
            recorder = Recorder(checkpoint, progress, encoders, stack)
            obstacle = recorder.record(stack.enter_context(closing(results)), report)
            if fingerprint(files.paths) != identity["input"]:
                checkpoint.forget()
                raise InputError("The input changed while the job ran. Run it again.")
            progress = recorder.finish()
            _check_not_overwriting(job, targets, checkpoint, progress)
        for name, path in targets.items():
            if not checkpoint.is_published(progress, name):
                checkpoint.publish(progress, name, path)
        checkpoint.forget()
    return Summary(progress, resumed, source.titles, files.ignored, obstacle)


def _runner(job: BatchJob, spec: ProcessorSpec) -> LocalRunner | RayRunner:
    if job.ray is None:
        return LocalRunner(job.model, spec, job.threads)
    return RayRunner(job.model, spec, job.threads, job.ray, job.actors)


def _flags(job: BatchJob) -> dict[str, Any]:
    """The options that decide the output, under the names that checkpoints store them by."""
    options = dataclasses.asdict(job.scoring) | dataclasses.asdict(job.reading)
    options |= {"input": options.pop("inputs"), "from": options.pop("format")}
    options["raw_text"] = job.raw_text
    if options["metric"] == "max":  # Older checkpoints lack the flag.
        options["metric"] = None
    return {f"--{name.replace('_', '-')}": value for name, value in options.items()}


def _chunk_rows(job: BatchJob, model_bytes: int) -> int:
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


def _check_errors_file(job: BatchJob, progress: Progress) -> None:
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


def _check_not_overwriting(
    job: BatchJob, targets: dict[str, Path], checkpoint: Checkpoint, progress: Progress
) -> None:
    for name, path in targets.items():
        if progress.finished and checkpoint.is_published(progress, name):
            if not path.exists():
                raise InputError(f"The job finished, but {path} is gone. Pass --restart.")
        elif path.exists() and not job.overwrite:
            raise InputError(f"{path} exists. Pass --overwrite to replace it.")
