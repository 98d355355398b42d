"""`tensorwright tune`."""

import dataclasses
import json
from typing import Annotated

import typer

from tensorwright._cli import call_files, options
from tensorwright._cli.terminal import console, say
from tensorwright._runtime.session import Session
from tensorwright._runtime.tolerance import Goal
from tensorwright._sources.options import ModelOptions


@options.with_model_flags
def command(
    model_options: ModelOptions,
    model: options.ModelArgument,
    inputs: options.InputsArgument = None,
    examples: Annotated[
        list[str] | None,
        typer.Option(
            "--example", metavar="FILE", help="One more example, as an .npz or JSON file."
        ),
    ] = None,
    sizes: options.Sizes = None,
    goal: Annotated[Goal, typer.Option(help="Tune single calls, or batches.")] = "latency",
    budget: Annotated[float, typer.Option(help="Seconds to spend at most.")] = 60.0,
    tolerance: options.Tolerance = None,
    metric: options.Metric = "max",
    precision: options.Precision = None,
    pad: options.Pad = None,
    batchable: options.Batchable = None,
    engine: options.Engine = "auto",
    device: options.Device = "cpu",
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Find the fastest correct way to run a model here, and keep it for later sessions."""
    if tolerance is not None and not (inputs or examples):
        raise typer.BadParameter(
            "it needs real inputs to measure the error on", param_hint="--tolerance"
        )
    loaded = model_options.make(model)
    with Session(loaded, engine, device, threads, precision=precision) as session:
        signature = session.signature
        calls = [call_files.read_inputs([example], signature) for example in examples or ()]
        if inputs or sizes or not calls:
            calls.insert(
                0, call_files.given_or_generated(inputs, loaded, options.parse_sizes(sizes))
            )
        with console(stderr=True).status(f"Tuning for up to {budget:g} s"):
            tuning = session.tune(
                calls,
                goal=goal,
                budget=budget,
                tolerance=tolerance,
                metric=metric,
                pad=options.parse_pad(pad, signature),
                batchable=batchable,
                verbose=False,
            )
    if as_json:
        # An error may be infinite, which JSON holds only as text.
        record = json.loads(json.dumps(dataclasses.asdict(tuning)), parse_constant=str)
        print(json.dumps(record, indent=2))
    else:
        say(tuning)
