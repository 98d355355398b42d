"""`tensorwright export`."""

from pathlib import Path
from typing import Annotated

import typer

from tensorwright._cli.call_files import check_folder
from tensorwright._cli.terminal import say
from tensorwright._sources.assembly import Pooling, Task, pretrained


def command(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="hf://owner/repo, or a folder.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx file to write.")],
    task: Annotated[Task | None, typer.Option(help="What the model is for.")] = None,
    file: Annotated[str | None, typer.Option(help="The ONNX file in SOURCE to use.")] = None,
    pooling: Annotated[Pooling | None, typer.Option(help="How to pool an embedding.")] = None,
    max_length: Annotated[int | None, typer.Option(min=1, help="The most tokens to keep.")] = None,
) -> None:
    """Save a pretrained model, with its tokenizer or its picture decoding, as one file."""
    check_folder(output)
    model = pretrained(source, task, file=file, pooling=pooling, max_length=max_length)
    model.save(output)
    inputs, outputs = (
        ", ".join(map(str, side.values()))
        for side in (model.signature.inputs, model.signature.outputs)
    )
    say(f"Wrote {output}, which takes {inputs} and gives {outputs}.")
