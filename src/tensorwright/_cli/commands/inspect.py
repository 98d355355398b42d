"""`tensorwright inspect`."""

import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from tensorwright._base.errors import listing
from tensorwright._base.extras import require
from tensorwright._cli import options
from tensorwright._cli.terminal import print_table, say
from tensorwright._model import Model
from tensorwright._runtime.session import Session
from tensorwright._sources.options import ModelOptions
from tensorwright._tensor import Field

_MOST_NAMES = 30
"""Of a field's labels or categories. --json gives them all."""


@options.with_model_flags
def command(
    model_options: ModelOptions,
    model: options.ModelArgument,
    as_json: options.Json = False,
    view: Annotated[bool, typer.Option("--view", help="Open the graph in Netron.")] = False,
    plan: Annotated[
        bool, typer.Option("--plan", help="Compile it, and say which engine runs what, and why.")
    ] = False,
    values: Annotated[
        bool, typer.Option("--values", help="List the inner values, with their types and shapes.")
    ] = False,
    engine: options.Engine = "auto",
    device: options.Device = "cpu",
    precision: options.Precision = None,
) -> None:
    """Show a model's signature, opsets, operators and size."""
    loaded = model_options.make(model)
    summary = _summary(loaded)
    if values:
        summary["values"] = _values(loaded)
    if plan:
        with Session(loaded, engine, device, precision=precision) as session:
            parts = [{"engine": part.engine, "nodes": part.nodes} for part in session.backend]
            summary["plan"] = {"parts": parts, "explanation": session.explain()}
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        _print(loaded, summary)
    if view:
        _view(loaded)


def _summary(model: Model) -> dict[str, Any]:
    from tensorwright._onnx.writing import Serialization

    source = model._ir
    bodies = (source.graph, *(function.graph for function in source.functions.values()))
    operators = Counter(
        f"{node.domain}.{node.op_type}".removeprefix(".")
        for body in bodies
        for node in body.all_nodes()
    )
    weights = (value.const_value for value in source.graph.initializers.values())
    return {
        "inputs": [_field(field) for field in model.signature.inputs.values()],
        "outputs": [_field(field) for field in model.signature.outputs.values()],
        "opsets": {domain or "ai.onnx": v for domain, v in source.opset_imports.items()},
        "ops": dict(operators.most_common()),
        "parameters": sum(weight.size for weight in weights if weight is not None),
        "bytes": Serialization(model._skeleton).size,
        "producer": f"{source.producer_name or ''} {source.producer_version or ''}".strip(),
        "metadata": dict(model.metadata),
    }


def _values(model: Model) -> list[dict[str, Any]]:
    from tensorwright._model.cutting import inner_values
    from tensorwright._onnx.inlining import inlined_copy

    specs = inner_values(model._analysis.imported)
    return [
        {
            "name": value.name,
            "op": node.op_type,
            "dtype": spec.dtype.name,
            "shape": spec.dims
            and [d if d is None or isinstance(d, int) else str(d) for d in spec.dims],
        }
        for node in inlined_copy(model._ir).graph
        for value in node.outputs
        if node.op_type != "Constant" and (spec := specs.get(value.name or ""))
    ]


def _field(field: Field) -> dict[str, Any]:
    return {
        "name": field.name,
        "dtype": field.dtype.name,
        "shape": field.shape.dims,
        "optional": field.optional,
        "labels": field.labels,
        "categories": field.categories,
        "count": field.count,
    }


def _notes(field: Field) -> str:
    notes = (
        field.optional and "optional",
        field.labels and f"labels {listing(field.labels, _MOST_NAMES)}",
        field.categories and f"categories {listing(field.categories, _MOST_NAMES)}",
        field.count and f"lists, with their lengths in {field.count!r}",
    )
    return "; ".join(note for note in notes if isinstance(note, str))


def _print(model: Model, summary: dict[str, Any]) -> None:
    sides = (("input", model.signature.inputs), ("output", model.signature.outputs))
    print_table(
        ["", "name", "type", ""],
        [
            (side, f.name, f._type_text(), _notes(f))
            for side, named in sides
            for f in named.values()
        ],
    )
    say(f"\nSize: {decimal(summary['bytes'])}, {summary['parameters']:,} parameters")
    say("Opsets: " + ", ".join(f"{domain} {v}" for domain, v in summary["opsets"].items()))
    counts = ", ".join(f"{op} {count}" for op, count in summary["ops"].items())
    say(f"Ops ({sum(summary['ops'].values())}): {counts}")
    if summary["producer"]:
        say(f"Producer: {summary['producer']}")
    for key, value in summary["metadata"].items():
        say(f"Metadata {key}: {value:.200}")
    if "values" in summary:
        say("\nValues:")
        for value in summary["values"]:  # A table would wrap long names, which are for copying.
            dims = value["shape"]
            shape = "..." if dims is None else ", ".join("?" if d is None else str(d) for d in dims)
            say(f"{value['name']}  {value['dtype']}[{shape}]  {value['op']}")
    if "plan" in summary:
        say(f"\n{summary['plan']['explanation']}")


def _view(model: Model) -> None:
    netron = require("netron", "view")
    # Netron serves its file's whole folder, so the model gets a folder to itself.
    with tempfile.TemporaryDirectory(prefix="tensorwright-") as folder:
        model.save(Path(folder, "model.onnx"))
        host, port = netron.start(str(Path(folder, "model.onnx")), address=("127.0.0.1", 0))
        typer.echo(f"Netron is at http://{host}:{port}. Press Ctrl-C to stop it.", err=True)
        netron.wait()
