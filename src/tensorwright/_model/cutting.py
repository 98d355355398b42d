"""Cutting a model at its inner values."""

from collections.abc import Iterable, Mapping

import onnx_ir as ir

from tensorwright._base.errors import InputError, ModelError, no_such
from tensorwright._convert.importing import ImportedGraph
from tensorwright._onnx.extraction import extract
from tensorwright._onnx.inlining import inlined_copy
from tensorwright._onnx.metadata import METADATA_KEY, read_notes, write_notes
from tensorwright._onnx.nodes import is_constant, reads
from tensorwright._primitives.declarations import declare
from tensorwright._primitives.spec import Spec
from tensorwright.dtypes import Variant


def inner_values(graph: ImportedGraph, inputs: Iterable[str] = ()) -> dict[str, Spec]:
    """The type and shape of each named value.

    A size that depends on data is left unknown, unless it is a size of one of `inputs`.
    """
    given = {dim for name in inputs for dim in graph.values[name]._spec.dims or ()}
    unknown = graph.inner_symbols.keys() - given
    found = {}
    for name, output in graph.values.items():
        spec = output._spec
        dims = spec.dims and tuple(None if d in unknown else d for d in spec.dims)
        found[name] = spec._replace(dims=dims)
    return found


def cut(
    model: ir.Model, imported: ImportedGraph, outputs: Iterable[str], inputs: Iterable[str]
) -> ir.Model:
    """The nodes that compute `outputs` from `inputs`, and from the model's inputs if need be."""
    copy = inlined_copy(model)
    graph = copy.graph
    made = (value for node in graph for value in node.outputs)
    values = {value.name: value for value in (*graph.inputs, *made) if value.name}
    last, first = (_find(names, values) for names in (outputs, inputs))
    if not last:
        raise InputError("Name at least one value as an output.")
    nodes, wanted = [], set(last)
    for node in reversed(graph):
        if any(value in wanted and value not in first for value in node.outputs):
            nodes.append(node)
            wanted.update(reads(node))
    for value in first:
        if value not in wanted or is_constant(value):
            fault = "is a constant" if is_constant(value) else "is not needed for those outputs"
            raise InputError(f"{value.name!r} {fault}, so it cannot be an input.")
    specs = inner_values(imported, (value.name or "" for value in first))
    for value in (*first, *last):
        if not (value.is_graph_input() or value.is_graph_output()):
            _declare(value, specs[value.name or ""])
    fed = [_detached(value) if value.producer() in nodes else value for value in first]
    fed += [value for value in graph.inputs if value in wanted]
    part = extract(copy, nodes[::-1], last, fed)
    part.metadata_props.update(model.metadata_props)
    if part.metadata_props.pop(METADATA_KEY, None):
        kept = {value.name for value in (*fed, *last)}
        notes = read_notes(model.metadata_props).items()
        write_notes(part.metadata_props, {name: note for name, note in notes if name in kept})
    return part


def _find(names: Iterable[str], values: Mapping[str, ir.Value]) -> list[ir.Value]:
    chosen = list(dict.fromkeys([names] if isinstance(names, str) else names))
    for name in chosen:
        if name not in values:
            hint = "`tensorwright inspect --values` lists them all."
            raise InputError(f"{no_such('value', name, values)} {hint}")
    return [values[name] for name in chosen]


def _declare(value: ir.Value, spec: Spec) -> None:
    if spec.dtype is Variant and spec.container is None:
        raise ModelError(f"The type of {value.name!r} is not known, so it cannot be cut there.")
    declared = declare(spec)
    value.type = ir.serde.deserialize_type_proto_for_type(declared)
    value.shape = ir.serde.deserialize_type_proto_for_shape(declared)


def _detached(value: ir.Value) -> ir.Value:
    """A stand-in for one result of a node that is kept for the sake of another."""
    fed = ir.Value(name=value.name, type=value.type, shape=value.shape)
    value.replace_all_uses_with(fed)
    value.name = f"{value.name}/unused"
    return fed
