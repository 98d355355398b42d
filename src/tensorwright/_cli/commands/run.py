"""`tensorwright run`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tensorwright._cli import options, values
from tensorwright._cli.terminal import say
from tensorwright._model import load
from tensorwright._runtime.session import Session
from tensorwright.dtypes import Variant


def command(
    model: options.ModelArgument,
    inputs: options.InputsArgument = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a .json or .npz file.")
    ] = None,
    outputs: Annotated[
        list[str] | None, typer.Option("--fetch", metavar="NAME", help="Compute only this output.")
    ] = None,
    as_json: options.Json = False,
    engine: options.Engine = "auto",
    device: options.Device = "cpu",
    threads: options.Threads = None,
    exact: options.Exact = True,
    timeout: Annotated[
        float | None, typer.Option(min=0, help="Give up after these seconds.")
    ] = None,
) -> None:
    """Run a model once."""
    if output:
        values.check_output_path(output)
    loaded = load(model)
    checked = loaded.signature.check(values.read_inputs(inputs, loaded.signature))
    with Session(loaded, engine, device, threads, exact=exact) as session:
        results = session.run(checked, outputs=outputs or None, timeout=timeout)
    if output:
        values.write_outputs(results, output)
    if as_json:
        print(values.outputs_as_json(results))
    elif not output:
        for name, tensor in results.items():
            labels = loaded.signature.outputs[name].labels
            say(
                f"{name}: {tensor.dtype}{tensor.shape}" + (f" for {list(labels)}" if labels else "")
            )
            whole = tensor.dtype is Variant
            say(tensor.to_json() if whole else np.array2string(tensor.numpy(), separator=", "))
