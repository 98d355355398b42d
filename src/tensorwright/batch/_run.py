"""`run`: the `batch` command, from Python."""

from __future__ import annotations

import errno
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from tensorwright._base.errors import Error, InputError
from tensorwright._base.extras import require
from tensorwright._base.precision import Precision
from tensorwright._runtime.tolerance import Metric
from tensorwright.batch._options import BlankRows, ReadOptions, ScoringOptions
from tensorwright.batch._summary import Summary, counted

if TYPE_CHECKING:
    from tensorwright._runtime.references import Target
    from tensorwright._sources import ModelKeywords, Source
    from tensorwright.batch._checkpoint import Progress

Place: TypeAlias = str | os.PathLike[str]
RESUME = "Run the same command again to resume."


def run(
    model: Target | Source,
    input: Place | Iterable[Place],
    output: Place,
    *,
    inputs: Mapping[str, str | Iterable[str]] | None = None,
    keep: Iterable[str] = (),
    outputs: Iterable[str] | None = None,
    errors: Place | None = None,
    overwrite: bool = False,
    restart: bool = False,
    raw_text: bool = False,
    to: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    quote: str | None = None,
    sheet: str | None = None,
    skip_rows: int | None = None,
    blank_rows: BlankRows | None = None,
    chunk_rows: int | None = None,
    ray: str | None = None,
    actors: int | None = None,
    pad: Mapping[str, object] | None = None,
    batchable: bool | None = None,
    engine: str = "auto",
    device: str = "cpu",
    threads: int | None = None,
    exact: bool = True,
    tolerance: float | None = None,
    metric: Metric = "max",
    precision: Precision | None = None,
    progress: bool = False,
    **model_options: Unpack[ModelKeywords],
) -> Summary:
    """Score files, as `tensorwright batch` does. Call it again to resume a job that stopped.

    Each keyword is the flag of its name; `inputs` is `--input`, and `format` is `--from`.

    Args:
        model: Anything that `tw.load` takes, a `Model`, a `Session`, a `tw.serving.Function`, or
            `"module:object"` for one of those.
        input: One or more files, folders, patterns or URLs.
        output: A file or a URL. One that ends in a slash, or is a folder, gets a folder of parts.
        progress: Show a progress bar on standard error.
        model_options: As in `tw.load`.
    """
    started = time.perf_counter()
    for module in ("pyarrow", "filelock"):
        require(module, "batch" if ray is None else "ray")
    from tensorwright._sources.options import ModelOptions
    from tensorwright.batch._job import BatchJob
    from tensorwright.batch._storage import Location
    from tensorwright.batch._urls import Url

    counts = {
        "skip_rows": skip_rows,
        "chunk_rows": chunk_rows,
        "actors": actors,
        "threads": threads,
    }
    for name, count in counts.items():
        if count is not None and not (type(count) is int and count >= (name != "skip_rows")):
            raise InputError(f"Expected {name} to be a count; got {count!r}.")
    sources: list[Any] = [input]
    is_table = isinstance(input, Mapping) or hasattr(input, "columns")
    if isinstance(input, Iterable) and not (isinstance(input, str) or is_table):
        sources = [*input]
    for given in (*sources, output):
        if not isinstance(given, str | os.PathLike):
            raise InputError(
                f"Expected paths or URLs; got a {type(given).__name__}. "
                "To score a table in memory, use tw.batch.Predictor(model).predict."
            )
    if actors and ray is None:
        raise InputError("--actors needs --ray.")
    place = Location.of(output)
    url = Url.parse(os.fspath(output))
    ends_in_slash = (url.path if url else os.fspath(output)).endswith(("/", os.sep))
    is_folder = ends_in_slash or (not place.suffix and place.is_folder())
    if to and not is_folder:
        raise InputError("--to is the format of a folder's parts. A file's name gives its own.")
    mark = delimiter and re.sub(r"^(tab|\\t)", "\t", delimiter)
    of_model = ModelOptions(**model_options)
    job = BatchJob(
        model,
        [*map(os.fspath, sources)],
        place,
        ScoringOptions.of(locals()),
        ReadOptions(format, encoding, mark, decimal, skip_rows, quote, sheet, blank_rows),
        errors=None if errors is None else Location.of(errors),
        part_format=(to or "parquet") if is_folder else None,
        raw_text=raw_text,
        overwrite=overwrite,
        restart=restart,
        chunk_rows=chunk_rows,
        threads=threads,
        ray=ray,
        actors=actors,
        model_options=of_model,
    )
    if is_folder:
        from tensorwright.batch._parts import run_to_parts as run_job
    else:
        from tensorwright.batch._one_file import run_to_file as run_job
    try:
        with _progress_bar(progress) as show:
            report = run_job(job, show)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise Error(f"Cannot write {place}: {error.strerror}. Make room. {RESUME}") from None
        if place.remote and not isinstance(error, Error):
            raise Error(f"Cannot write {place}: {error}") from None
        raise
    errors_file = job.errors.label if job.errors else None
    return report.summary(place.label, errors_file, time.perf_counter() - started, of_model)


@contextmanager
def _progress_bar(is_shown: bool) -> Iterator[Callable[[Progress], None]]:
    if not is_shown:
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.TaskProgressColumn(), "{task.description}"
    remaining, console = progress.TimeRemainingColumn(), Console(stderr=True)
    with progress.Progress(*columns, remaining, console=console, transient=True) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda done: bar.update(
            task, completed=done.fraction, description=counted(done.scored + done.bad, "row")
        )
