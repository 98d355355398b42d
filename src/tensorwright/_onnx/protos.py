"""Between ONNX messages and onnx-ir, covering what onnx-ir leaves out: maps."""

from collections.abc import Iterator
from typing import NamedTuple

import onnx
import onnx_ir as ir

from tensorwright._onnx.opaque_maps import MAP_DOMAIN, hide_maps, reveal_maps

# Smaller initializers stay in a skeleton, where shape inference can read them.
LARGE_BYTES = 1024


class Skeleton(NamedTuple):
    """A model as a message without its main graph's large initializers, and those by name."""

    proto: onnx.ModelProto
    weights: dict[str, ir.TensorProtocol]

    def copied_proto(self) -> onnx.ModelProto:
        """A message that may be changed."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        return proto

    def with_weights_as_inputs(self) -> onnx.ModelProto:
        """A message that may be changed, and that ONNX's own tools take without the weights."""
        proto = self.copied_proto()
        declared = {value.name for value in proto.graph.input}
        proto.graph.input.extend(
            onnx.helper.make_tensor_value_info(name, tensor.dtype, tensor.shape.numpy())
            for name, tensor in self.weights.items()
            if name not in declared
        )
        return proto

    def to_ir(self) -> ir.Model:
        """The whole model, sharing the weights."""
        proto = self.copied_proto()
        proto.graph.initializer.extend(stub(*weight) for weight in self.weights.items())
        model = from_proto(proto)
        for name, tensor in self.weights.items():
            model.graph.initializers[name].const_value = tensor
        return model


def stub(name: str, tensor: ir.TensorProtocol) -> onnx.TensorProto:
    """A weight's message, without its data."""
    return onnx.TensorProto(name=name, data_type=int(tensor.dtype), dims=tensor.shape.numpy())


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """Convert a message, which is changed on the way and must not be used again."""
    for graph in graphs_of(proto):
        for declared in types_of(graph):
            hide_maps(declared)
    return ir.serde.deserialize_model(proto)


def skeleton(model: ir.Model) -> Skeleton:
    """Take a model apart into a message and its weights."""
    graph = model.graph
    weights = {
        name: tensor
        for name, value in graph.initializers.items()
        if (tensor := value.const_value) is not None
        and tensor.dtype != ir.DataType.STRING
        and tensor.nbytes >= LARGE_BYTES
    }
    view = ir.GraphView(
        graph.inputs,
        graph.outputs,
        nodes=graph,
        initializers=[value for name, value in graph.initializers.items() if name not in weights],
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
    if MAP_DOMAIN.encode() in proto.SerializeToString():  # Far quicker than walking every value.
        for part in graphs_of(proto):
            for declared in types_of(part):
                reveal_maps(declared)
    return Skeleton(proto, weights)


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
