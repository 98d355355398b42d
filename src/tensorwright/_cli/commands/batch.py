"""`tensorwright batch`: score a table."""

from __future__ import annotations

import errno
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tensorwright._base.errors import Error, InputError, listing
from tensorwright._base.extras import require
from tensorwright._cli import options
from tensorwright._cli.terminal import console, say
from tensorwright._sources import load
from tensorwright.batch._options import ReadOptions, ScoringOptions

if TYPE_CHECKING:
    from tensorwright.batch._job import BatchJob, Summary


def _option(panel: str, help: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **settings)


def command(
    model: options.ModelArgument,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="Parquet, Arrow, CSV or JSON Lines: files, folders or patterns.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .parquet, .csv, .tsv or .jsonl file.")
    ],
    inputs: Annotated[
        list[str] | None,
        _option(
            "Columns", "Feed an input from columns or patterns.", "--input", metavar="NAME=A,B"
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        _option("Columns", "Carry columns or patterns through; NEW=A renames.", metavar="A,B"),
    ] = None,
    outputs: options.Outputs = None,
    errors: Annotated[
        Path | None, _option("Writing", "Record bad rows here and go on.", metavar="FILE")
    ] = None,
    overwrite: Annotated[
        bool, _option("Writing", "Replace existing output.", "--overwrite")
    ] = False,
    restart: Annotated[bool, _option("Writing", "Discard an unfinished job.", "--restart")] = False,
    raw_text: Annotated[
        bool, _option("Writing", "Leave text in CSV as it is, formulas included.", "--raw-text")
    ] = False,
    format: Annotated[
        str | None, _option("Reading", "parquet, arrow, csv or jsonl.", "--from", metavar="FORMAT")
    ] = None,
    encoding: Annotated[str | None, _option("Reading", "Of text files, such as cp1252.")] = None,
    delimiter: Annotated[
        str | None, _option("Reading", "One character, or tab; ', ' drops spaces.")
    ] = None,
    decimal: Annotated[str | None, _option("Reading", "The decimal mark: . or ,")] = None,
    skip_rows: Annotated[int | None, _option("Reading", "Lines above the header.", min=0)] = None,
    chunk_rows: Annotated[int | None, _option("Reading", "Most rows to a chunk.", min=1)] = None,
    ray: Annotated[
        str | None, _option("Ray", "A running cluster: HOST:PORT or auto.", metavar="ADDRESS")
    ] = None,
    actors: Annotated[
        int | None, _option("Ray", "Actors, with --threads CPUs each. All that fit.", min=1)
    ] = None,
    pad: options.Pad = None,
    batchable: options.Batchable = None,
    engine: options.Engine = "auto",
    device: options.Device = "cpu",
    threads: options.Threads = None,
    exact: options.Exact = True,
    tolerance: options.Tolerance = None,
    metric: options.Metric = "max",
    precision: options.Precision = None,
) -> None:
    """Score a table, on this machine or on a Ray cluster. Run it again to resume."""
    require("pyarrow", "batch" if ray is None else "ray")
    from tensorwright.batch._job import BatchJob

    if actors and ray is None:
        raise InputError("--actors needs --ray.")
    if decimal not in (None, ".", ","):
        raise InputError(f"Expected . or , for --decimal; got {decimal!r}.")
    reading = ReadOptions(format, encoding, _delimiter(delimiter), decimal, skip_rows)
    loaded = load(model)
    scoring = ScoringOptions(
        options.parse_columns(inputs),
        options.parse_names(keep),
        options.parse_names(outputs) or None,
        options.parse_pad(pad, loaded.signature),
        batchable,
        engine,
        device,
        exact,
        tolerance,
        metric,
        precision,
    )
    job = BatchJob(
        loaded,
        sources,
        output,
        scoring,
        reading,
        errors=errors,
        raw_text=raw_text,
        overwrite=overwrite,
        restart=restart,
        chunk_rows=chunk_rows,
        threads=threads,
        ray=ray,
        actors=actors,
    )
    started = time.perf_counter()
    _print_summary(job, _run(job), time.perf_counter() - started)


def _delimiter(text: str | None) -> str | None:
    if text is None:
        return None
    delimiter = re.sub(r"^(tab|\\t)", "\t", text)
    if not (delimiter.isascii() and re.fullmatch(r'[^"\r\n] ?', delimiter)):
        raise InputError(
            "Expected one ASCII character, or tab, and perhaps a space for --delimiter; "
            f"got {text!r}."
        )
    return delimiter


def _run(job: BatchJob) -> Summary:
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    from tensorwright.batch._job import run_job

    terminal = console(stderr=True)
    columns = BarColumn(), TaskProgressColumn(), "{task.description}", TimeRemainingColumn()
    resume = "Run the same command again to resume."
    with Progress(
        *columns, console=terminal, transient=True, disable=not terminal.is_terminal
    ) as bar:
        task = bar.add_task("starting", total=1)
        try:
            return run_job(
                job,
                lambda done: bar.update(
                    task, completed=done.fraction, description=_count(done.scored + done.bad, "row")
                ),
            )
        except KeyboardInterrupt:
            terminal.print(f"Interrupted. {resume}")
            raise
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            message = f"Cannot write {job.output}: {error.strerror}. Make room. {resume}"
            raise Error(message) from None


def _print_summary(job: BatchJob, summary: Summary, seconds: float) -> None:
    done = summary.progress
    total = _count(done.scored + done.bad + done.blank, "row")
    say(f"Read {total}: {done.scored:,} scored, {done.bad:,} bad, {done.blank:,} blank.")
    if summary.titles:
        say(f"Skipped {_count(summary.titles, 'line')} above the header.")
    if summary.ignored:
        say(f"Left out files that are empty or not tables: {listing(map(str, summary.ignored))}.")
    if summary.resumed:
        say(f"Resumed after {_count(summary.resumed, 'scored row')}.")
    if summary.obstacle:
        say(f"Rows ran singly: {summary.obstacle.replace('batchable=True', '--batchable')}.")
    if done.bad:
        say(f"The bad rows are listed in {job.errors}.")
    rate = (done.scored - summary.resumed) / seconds
    say(f"Wrote {job.output} in {seconds:.1f} s, at {rate:,.0f} rows a second.")


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
