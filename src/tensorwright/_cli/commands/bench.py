"""`tensorwright bench`."""

import dataclasses
import json
from typing import Annotated

import typer
from rich.filesize import decimal

from tensorwright._cli import call_files, options
from tensorwright._cli.terminal import print_table, say
from tensorwright._runtime.session import Session
from tensorwright._sources.options import ModelOptions


@options.with_model_flags
def command(
    model_options: ModelOptions,
    model: options.ModelArgument,
    inputs: options.InputsArgument = None,
    sizes: options.Sizes = None,
    budget: Annotated[float, typer.Option(min=0, help="Seconds to measure for.")] = 6.0,
    pad: options.Pad = None,
    batchable: options.Batchable = None,
    engine: options.Engine = "auto",
    device: options.Device = "cpu",
    threads: options.Threads = None,
    exact: options.Exact = True,
    tolerance: options.Tolerance = None,
    metric: options.Metric = "max",
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Measure a model's latency, throughput and memory, on given or generated inputs."""
    from tensorwright._runtime.measuring import measure
    from tensorwright._tables import facts

    loaded = model_options.make(model)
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
        call = call_files.given_or_generated(inputs, loaded, options.parse_sizes(sizes))
        found = measure(session, call, budget, options.parse_pad(pad, session.signature), batchable)
        explanation = session.explain()
        # This command fills an image's start-up cache, and a server will ask these of it too.
        facts.has_steady_cost(loaded)
        facts.media_inputs(loaded)
    if as_json:
        print(json.dumps(dataclasses.asdict(found), indent=2))
        return
    rows = [(f"latency {name}", f"{s * 1e3:.4g} ms") for name, s in found.latency_seconds.items()]
    rows.append(("calls a second", f"{found.calls_per_second:,.1f}"))
    if found.rows_per_second is not None:
        rows.append(("rows a second, batched", f"{found.rows_per_second:,.1f}"))
    if found.peak_memory_bytes is not None:
        rows.append(("peak memory", decimal(found.peak_memory_bytes)))
    say(", ".join(f"{name} {shape}" for name, shape in found.shapes.items()))
    print_table([f"{found.calls:,} calls", ""], rows)
    say(f"\n{explanation}")
