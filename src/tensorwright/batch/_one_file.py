"""A job whose output is one file. This process reads every row, and writes every result."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing

from tensorwright._base.errors import InputError
from tensorwright._runtime.batching.pace import Pace
from tensorwright.batch._checkpoint import Checkpoint, Progress
from tensorwright.batch._job import BatchJob
from tensorwright.batch._processor import (
    ERROR_SCHEMA,
    ChunkResult,
    ProcessorSpec,
    encoder_of,
    process_chunk,
)
from tensorwright.batch._reading.source import TableSource
from tensorwright.batch._recorder import Recorder
from tensorwright.batch._report import Report
from tensorwright.batch._storage import Location
from tensorwright.batch._writing.formats import encoder_for


def run_to_file(job: BatchJob, report: Callable[[Progress], None]) -> Report:
    """Run a job, or what is left of it, calling `report` after each chunk."""
    files = job.find_files()
    job.check_targets(files)
    targets = {"errors": job.errors, "output": job.output} if job.errors else {"output": job.output}
    makers = {name: encoder_for(path, raw_text=job.raw_text) for name, path in targets.items()}
    identity = job.identity(files)
    with ExitStack() as stack:
        checkpoint = stack.enter_context(closing(Checkpoint(job.output, job.errors)))
        progress = checkpoint.load(identity, restart=job.restart)
        _check_errors_file(job, progress)
        _check_not_overwriting(job, targets, checkpoint, progress)
        source = TableSource(files, job.target.signature, job.scoring, job.reading)
        resumed = progress.scored
        report(progress)
        if not progress.finished:
            spec = ProcessorSpec(
                job.scoring, source.columns, source.empty_chunk(), makers["output"]
            )
            runner = stack.enter_context(closing(job.runner()))
            # This node may lack the device, so a worker finds the output's schema.
            [encoder] = runner.process(spec, encoder_of, [None])
            encoders = {"output": encoder}
            if job.errors:
                encoders["errors"] = makers["errors"](ERROR_SCHEMA)
            pace = job.pace()
            chunks = source.chunks(progress.file, progress.offset, job.rows_a_chunk(), pace)
            results = stack.enter_context(closing(runner.process(spec, process_chunk, chunks)))
            recorder = Recorder(checkpoint, progress, encoders, stack)
            recorder.record(_teaching(pace, results) if pace else results, report)
            if job.has_changed(files, identity["input"]):
                checkpoint.forget()
                raise InputError("The input changed while the job ran. Run it again.")
            progress = recorder.finish()
            _check_not_overwriting(job, targets, checkpoint, progress)
        for name, path in targets.items():
            is_wanted = progress.scored or (name == "errors" and progress.bad)
            if is_wanted and not checkpoint.is_published(progress, name):
                checkpoint.publish(progress, name, path)
        checkpoint.forget()
    progress.require_scored(job.errors.label if job.errors else None)
    return Report(progress, resumed, source, files)


def _teaching(pace: Pace, results: Iterable[ChunkResult]) -> Iterator[ChunkResult]:
    for result in results:
        pace.learn(result.tally.scored, result.size)
        yield result


def _check_errors_file(job: BatchJob, progress: Progress) -> None:
    """`--errors` may be added to a job that a bad row stopped, but not dropped once it has rows."""
    format = job.errors.suffix if job.errors else None
    if format != progress.errors_format:
        if progress.bad or progress.finished:
            earlier = progress.errors_format
            had = f"--errors FILE{earlier}" if earlier else "no --errors"
            raise InputError(f"The unfinished job had {had}. Do the same, or pass --restart.")
        progress.errors_format = format
        progress.sizes.pop("errors", None)


def _check_not_overwriting(
    job: BatchJob, targets: dict[str, Location], checkpoint: Checkpoint, progress: Progress
) -> None:
    for name, path in targets.items():
        if progress.finished and checkpoint.is_published(progress, name):
            if not path.find():
                raise InputError(f"The job finished, but {path} is gone. Pass --restart.")
        elif path.find() and not job.overwrite:
            raise InputError(f"{path} exists. Pass --overwrite to replace it.")
