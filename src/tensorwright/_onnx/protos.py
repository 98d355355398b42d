"""Between ONNX's messages and onnx-ir. That has no map type, so maps cross as opaque types."""

from collections.abc import Collection, Iterator

import onnx
import onnx_ir as ir

_MAP_DOMAIN = "tensorwright.map"


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """Convert a message, which is changed on the way and must not be used again."""
    for graph in graphs_of(proto):
        for declared in types_of(graph):
            hide_maps(declared)
    return ir.serde.deserialize_model(proto)


def to_proto(model: ir.Model, without: Collection[str]) -> onnx.ModelProto:
    """Convert a model, leaving out the named initializers of its main graph."""
    graph = model.graph
    view = ir.GraphView(
        graph.inputs,
        graph.outputs,
        nodes=graph,
        initializers=[value for name, value in graph.initializers.items() if name not in without],
        doc_string=graph.doc_string,
        opset_imports=graph.opset_imports,
        name=graph.name or "main",
        metadata_props=graph.metadata_props,
    )
    light = ir.Model(
        view,  # type: ignore[arg-type]
        ir_version=model.ir_version,
        producer_name=model.producer_name,
        producer_version=model.producer_version,
        domain=model.domain,
        model_version=model.model_version,
        doc_string=model.doc_string,
        functions=list(model.functions.values()),
        metadata_props=model.metadata_props,
    )
    proto = ir.serde.serialize_model(light)
    if _MAP_DOMAIN.encode() in proto.SerializeToString():  # Far quicker than walking every value.
        for part in graphs_of(proto):
            for declared in types_of(part):
                reveal_maps(declared)
    return proto


def declaration_of(value: ir.Value) -> onnx.ValueInfoProto:
    """A value's name and type."""
    declared = ir.serde.serialize_value(value)
    reveal_maps(declared.type)
    return declared


def graphs_of(proto: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    """The main graph, the functions, and every graph nested in them."""
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [proto.graph, *proto.functions]
    while pending:
        graph = pending.pop()
        yield graph
        for node in graph.node:
            for attribute in node.attribute:
                pending.extend([attribute.g] if attribute.HasField("g") else attribute.graphs)


def types_of(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.TypeProto]:
    """The types that a graph declares for its values."""
    yield from (value.type for value in graph.value_info)
    if isinstance(graph, onnx.GraphProto):
        yield from (value.type for value in (*graph.input, *graph.output))


def innermost(declared: onnx.TypeProto) -> onnx.TypeProto:
    """The type inside any sequences and optionals."""
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    return declared


def hide_maps(declared: onnx.TypeProto) -> None:
    """Replace a map type with an opaque type that spells it."""
    inner = innermost(declared)
    if inner.HasField("map_type"):
        spelling = inner.map_type.SerializeToString().hex()
        inner.opaque_type.domain = _MAP_DOMAIN
        inner.opaque_type.name = spelling


def reveal_maps(declared: onnx.TypeProto) -> None:
    """Undo `hide_maps`."""
    inner = innermost(declared)
    if inner.opaque_type.domain == _MAP_DOMAIN:
        inner.map_type.ParseFromString(bytes.fromhex(inner.opaque_type.name))
