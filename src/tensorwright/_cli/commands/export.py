"""`tensorwright export`."""

from pathlib import Path
from typing import Annotated

import typer

from tensorwright._cli import options
from tensorwright._cli.call_files import check_destination
from tensorwright._cli.terminal import say
from tensorwright._sources.options import ModelOptions


@options.with_model_flags
def command(
    model_options: ModelOptions,
    source: options.ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx file to write.")],
) -> None:
    """Save a model as one ONNX file, with its tokenizer or its picture decoding."""
    check_destination(output, [Path(source)])
    model = model_options.make(source)
    if output.exists() and Path(source).suffix == ".onnx" and Path(source).is_file():
        from tensorwright._onnx.raw_data import data_locations

        names = data_locations(Path(source).read_bytes())
        check_destination(output, [Path(source).parent / name for name in names])
    model.save(output)
    inputs, outputs = (
        ", ".join(map(str, side.values()))
        for side in (model.signature.inputs, model.signature.outputs)
    )
    say(f"Wrote {output}, which takes {inputs} and gives {outputs}.")
