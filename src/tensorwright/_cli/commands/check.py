"""`tensorwright check`."""

import json
from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
import typer

from tensorwright._cli import options
from tensorwright._cli.call_files import given_or_generated
from tensorwright._cli.terminal import say
from tensorwright._sources.options import ModelOptions
from tensorwright._tensor import Tensor, tensor
from tensorwright._tensor.checking import check_inputs


@options.with_model_flags
def command(
    model_options: ModelOptions,
    model: options.ModelArgument,
    inputs: options.InputsArgument = None,
    engines: Annotated[
        list[str] | None,
        typer.Option("--engine", help="An engine to check.", show_default="the native ones"),
    ] = None,
    sizes: options.Sizes = None,
    as_json: options.Json = False,
) -> None:
    """Run a model as each bare engine would, and name the first node that one gets wrong."""
    from tensorwright._planning.engines import native_engines
    from tensorwright._runtime.engine_check import ModelSource, check_engine

    loaded = model_options.make(model)
    feeds = check_inputs(
        loaded._analysis.inputs, given_or_generated(inputs, loaded, options.parse_sizes(sizes))
    )
    if not inputs:
        random = np.random.default_rng(0)
        feeds = {name: _varied(example, random) for name, example in feeds.items()}
    source = ModelSource(model, model_options)
    findings = [check_engine(source, engine, feeds) for engine in engines or native_engines()]
    if as_json:
        print(json.dumps([asdict(finding) for finding in findings], indent=2))
    else:
        for finding in findings:
            where = f", first at {finding.node}" if finding.node else ""
            detail = f": {finding.detail}" if finding.detail else ""
            say(f"{finding.engine}: {finding.verdict}{where}{detail}")
    if any(finding.is_fault for finding in findings):
        raise typer.Exit(1)


def _varied(example: Tensor[Any], random: np.random.Generator) -> Tensor[Any]:
    """Floats become random, as ones hide most faults. Integers stay 1, which suits an index."""
    if not example.dtype.is_floating_point:
        return example
    return tensor(np.asarray(random.random(example.numpy().shape), example.dtype.numpy))
