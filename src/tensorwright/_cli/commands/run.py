"""`tensorwright run`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from tensorwright._base.errors import InputError
from tensorwright._cli import call_files, options, tensor_files
from tensorwright._cli.terminal import print_json, say
from tensorwright._model import Model
from tensorwright._runtime.session import Session
from tensorwright._sources.options import ModelOptions
from tensorwright._tensor import Tensor, wrap
from tensorwright._wire import FORMATS
from tensorwright.dtypes import String, Variant

_MOST_CLASSES = 20
"""Of more, only the likeliest are shown."""


@options.with_model_flags
def command(
    model_options: ModelOptions,
    model: options.ModelArgument,
    inputs: options.InputsArgument = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="Write a .json or .npz file, or an .npy or .pb file of one output. "
            "With {name} in its name, write a file for each.",
        ),
    ] = None,
    outputs: options.Outputs = None,
    source_format: Annotated[
        str | None,
        typer.Option("--from", metavar="FORMAT", help=f"Of .pb inputs: {', '.join(FORMATS)}."),
    ] = None,
    target_format: Annotated[
        str | None, typer.Option("--to", metavar="FORMAT", help="Of .pb outputs.")
    ] = None,
    limit: tensor_files.Limits = None,
    as_json: options.Json = False,
    engine: options.Engine = "auto",
    device: options.Device = "cpu",
    threads: options.Threads = None,
    exact: options.Exact = True,
    tolerance: options.Tolerance = None,
    metric: options.Metric = "max",
    precision: options.Precision = None,
    timeout: Annotated[
        float | None, typer.Option(min=0, help="Give up after these seconds.")
    ] = None,
) -> None:
    """Run a model once."""
    reading = tensor_files.checked_format(source_format, list(FORMATS))
    writing = tensor_files.checked_format(target_format, list(FORMATS))
    if writing and not output:
        raise InputError("--to is the format of the file that --output names; give both.")
    loaded, wanted = model_options.make(model), options.parse_names(outputs)
    if output:
        read = [Path(model), *call_files.files_named(inputs)]
        call_files.check_output_path(output, set(wanted) or loaded.signature.outputs, writing, read)
    given = call_files.read_inputs(
        inputs, loaded.signature, reading, tensor_files.parse_limits(limit)
    )
    checked = _with_known_categories(loaded, loaded.signature.check(given))
    with Session(
        loaded,
        engine,
        device,
        threads,
        exact=exact,
        tolerance=tolerance,
        metric=metric,
        precision=precision,
    ) as session:
        results = session.run(checked, outputs=wanted or None, timeout=timeout)
    if output:
        call_files.write_outputs(results, output, writing)
    if as_json:
        print_json(call_files.outputs_as_json(results))
    elif not output:
        for name, tensor in results.items():
            field = loaded.signature.outputs[name]
            if field.count in results:
                _show_lists(name, tensor, results[field.count])
            else:
                _show(name, tensor, field.labels)


def _with_known_categories(model: Model, inputs: dict[str, Tensor[Any]]) -> dict[str, Tensor[Any]]:
    """Match categories as a batch job does, and say which are respelt or unknown."""
    fields = model.signature.inputs
    arrays = {name: x._array for name, x in inputs.items() if fields[name].categories}
    if not arrays:
        return inputs
    from tensorwright._tables.categories import Categories, described

    found = Categories(model).match([arrays], {name: [name] for name in arrays})
    for warning in described(*found).values():
        logging.getLogger("tensorwright").warning("%s", warning)
    return inputs | {name: wrap(fields[name].dtype, array) for name, array in arrays.items()}


def _show_lists(name: str, tensor: Tensor[Any], lengths: Tensor[Any]) -> None:
    say(f"{name}: {tensor.dtype}, a list for each row")
    for row, length in zip(tensor._array, lengths.numpy(), strict=True):
        say(wrap(tensor.dtype, row[:length]).to_json())


def _show(name: str, tensor: Tensor[Any], labels: Sequence[object] | None) -> None:
    heading = f"{name}: {tensor.dtype}{tensor.shape}"
    if tensor.dtype in (String, Variant):
        say(f"{heading}\n{tensor.to_json()}")
    elif labels and len(labels) > _MOST_CLASSES:
        say(f"{heading}, the largest of each row")
        for row in tensor.numpy().reshape(-1, len(labels)):
            say("; ".join(f"{labels[at]} {row[at]:.3g}" for at in np.argsort(row)[:-6:-1]))
    else:
        say(heading + (f" for {list(labels)}" if labels else ""))
        say(np.array2string(tensor.numpy(), separator=", "))
