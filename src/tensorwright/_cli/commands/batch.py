"""`tensorwright batch`: score a table."""

import sys
from types import SimpleNamespace
from typing import Annotated, Any

import typer

from tensorwright._base.extras import require
from tensorwright._cli import options
from tensorwright._cli.terminal import console, say
from tensorwright._runtime.references import parse_reference
from tensorwright._sources.options import ModelOptions
from tensorwright.batch._options import BlankRows
from tensorwright.batch._run import RESUME, run


def _option(panel: str, help: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **settings)


@options.with_model_flags
def command(
    model_options: ModelOptions,
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A model's file, folder or address, or module:object."
        ),
    ],
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="Tables, workbooks, pictures or recordings: files, folders, patterns or URLs.",
        ),
    ],
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", help="A .parquet, .csv, .tsv, .jsonl or .xlsx file, or FOLDER/."
        ),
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
        str | None, _option("Writing", "Record bad rows here and go on.", metavar="FILE")
    ] = None,
    overwrite: Annotated[
        bool, _option("Writing", "Replace existing output.", "--overwrite")
    ] = False,
    restart: Annotated[bool, _option("Writing", "Discard an unfinished job.", "--restart")] = False,
    raw_text: Annotated[
        bool, _option("Writing", "Leave text in CSV as it is, formulas included.", "--raw-text")
    ] = False,
    to: Annotated[
        str | None,
        _option(
            "Writing", "The format of a folder's parts.", metavar="FORMAT", show_default="parquet"
        ),
    ] = None,
    format: Annotated[
        str | None,
        _option(
            "Reading",
            "parquet, arrow, csv, jsonl, excel, pictures or audio.",
            "--from",
            metavar="FORMAT",
        ),
    ] = None,
    encoding: Annotated[str | None, _option("Reading", "Of text files, such as cp1252.")] = None,
    delimiter: Annotated[
        str | None, _option("Reading", "One character, or tab; ', ' drops spaces.")
    ] = None,
    decimal: Annotated[str | None, _option("Reading", "The decimal mark: . or ,")] = None,
    quote: Annotated[str | None, _option("Reading", 'What encloses cells: " or none.')] = None,
    sheet: Annotated[str | None, _option("Reading", "The sheet of a workbook.")] = None,
    skip_rows: Annotated[int | None, _option("Reading", "Lines above the header.", min=0)] = None,
    blank_rows: Annotated[
        BlankRows | None, _option("Reading", "What to do with a row whose cells are all empty.")
    ] = None,
    chunk_rows: Annotated[int | None, _option("Reading", "Most rows to a chunk.", min=1)] = None,
    ray: Annotated[
        str | None, _option("Ray", "A running cluster: HOST:PORT or auto.", metavar="ADDRESS")
    ] = None,
    actors: Annotated[
        int | None, _option("Ray", "Workers, with --threads CPUs each. All that fit.", min=1)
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
    flags = dict(locals())
    for name in ("model_options", "model", "sources", "output"):
        del flags[name]
    flags |= model_options.given | {
        "inputs": options.parse_columns(inputs),
        "keep": options.parse_names(keep),
        "outputs": options.parse_names(outputs) or None,
        "pad": None,
    }
    if not (ray or parse_reference(model)):  # The user's own code may give Arrow a data frame.
        _leave_pandas_out()
    if pad:  # Only the model says whether a value is text.
        from tensorwright.batch._targets import resolve_target

        flags["pad"] = options.parse_pad(pad, resolve_target(model, model_options).signature)
    try:
        say(run(model, sources, output, **flags, progress=sys.stderr.isatty()))
    except KeyboardInterrupt:
        console(stderr=True).print(f"Interrupted. {RESUME}")
        raise


def _leave_pandas_out() -> None:
    """Arrow imports pandas for its first array, only to see whether the values are pandas's.

    That takes longer than a small job. Arrow looks once, and imports it later if it is asked to.
    """

    def refuse(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, finder := SimpleNamespace(find_spec=refuse))
    try:
        require("pyarrow", "batch").array([])
    finally:
        sys.meta_path.remove(finder)
