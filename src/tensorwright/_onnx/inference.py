"""Types and shapes for every value, found without reading the weights."""

from contextlib import suppress

import onnx
import onnx_ir as ir

from tensorwright._onnx.nodes import reads, subgraphs, walk
from tensorwright._onnx.opsets import check_equations
from tensorwright._onnx.protos import hide_maps
from tensorwright._onnx.skeleton import Skeleton
from tensorwright._onnx.windows import misleads_inference


def is_well_typed(model: ir.Model) -> bool:
    """Whether ONNX's strict inference finds no fault in the model."""
    try:
        onnx.shape_inference.infer_shapes(outline(model), check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return False
    return True


def outline(model: ir.Model) -> onnx.ModelProto:
    """The message to infer on. It has no input's default, which a call may override."""
    proto = Skeleton.of(model).with_weights_as_inputs()
    inputs, stored = {value.name for value in proto.graph.input}, proto.graph.initializer
    for position in reversed(range(len(stored))):
        if stored[position].name in inputs:
            del stored[position]
    return proto


def infer_types(model: ir.Model) -> None:
    """Set the type and the shape of every value for which they can be known."""
    _adopt(model.graph, _inferred(outline(model)))
    _forget_miscounted_sizes(model.graph)


def _forget_miscounted_sizes(graph: ir.Graph) -> None:
    """Take the sizes from the values that follow from a node whose shape rule is wrong."""
    doubted: set[ir.Value] = set()
    keeps_rank = True
    for node in graph:
        for body in subgraphs(node):
            _forget_miscounted_sizes(body)
        if any(map(misleads_inference, walk([node]))) or (doubted and doubted & {*reads(node)}):
            keeps_rank &= not (node.op_type == "ConvTranspose" and misleads_inference(node))
            for value in (value for inner in walk([node]) for value in inner.outputs):
                value.shape = (
                    ir.Shape([None] * len(value.shape)) if value.shape and keeps_rank else None
                )
                doubted.add(value)


def has_stale_shapes(model: ir.Model) -> bool:
    """Whether a computed value is declared to fix a size that an input leaves open.

    That is what remains when a model's inputs are made dynamic by hand.
    """
    declared = {v.name: v.shape for node in model.graph for v in node.outputs if v.uses()}
    has_open_size = any(value.shape and value.shape.is_dynamic() for value in model.graph.inputs)
    if not (has_open_size and any(declared.values())):
        return False
    proto = outline(model)
    dims = (dim for info in proto.graph.input for dim in info.type.tensor_type.shape.dim)
    open_dims = [dim for dim in dims if not dim.HasField("dim_value")]
    for number, dim in enumerate(open_dims):
        dim.dim_param = dim.dim_param or f"open size {number}"
    for info in (*proto.graph.value_info, *proto.graph.output):
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
    names, graph = {dim.dim_param for dim in open_dims}, _inferred(proto)
    return any(
        dim.dim_param in names and isinstance(size, int)
        for info in (*graph.value_info, *graph.output)
        for dim, size in zip(
            info.type.tensor_type.shape.dim, declared.get(info.name) or (), strict=False
        )
    )


def _inferred(proto: onnx.ModelProto) -> onnx.GraphProto:
    check_equations(proto)
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
    return proto.graph


def _adopt(graph: ir.Graph, inferred: onnx.GraphProto) -> None:
    found = {
        info.name: info.type for info in (*inferred.input, *inferred.value_info, *inferred.output)
    }
    for value in graph.initializers.values():
        if value.const_value is not None and not value.is_graph_input():
            value.type = ir.TensorType(value.const_value.dtype)
            value.shape = ir.Shape(value.const_value.shape.numpy())
    for value in graph.inputs:
        if value.type is None:
            _set_type(value, found.get(value.name or ""))
    for node, inferred_node in zip(graph, inferred.node, strict=True):
        for value in node.outputs:
            _set_type(value, found.get(value.name or ""))
        if bodies := subgraphs(node):
            held = (
                g for a in inferred_node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)
            )
            for body, inferred_body in zip(bodies, held, strict=True):
                _adopt(body, inferred_body)


def _set_type(value: ir.Value, found: onnx.TypeProto | None) -> None:
    if found is None:
        return
    if not found.HasField("tensor_type"):
        hide_maps(found)
        value.type = value.type or ir.serde.deserialize_type_proto_for_type(found)
        return
    tensor = found.tensor_type
    if tensor.elem_type:
        value.type = ir.TensorType(ir.DataType(tensor.elem_type))
    if tensor.HasField("shape"):
        value.shape = ir.Shape([_dimension(dim) for dim in tensor.shape.dim])


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value
    # Each run of inference numbers its unknowns from 0, so those names prove no equality.
    return None if dim.dim_param.startswith("unk__") else dim.dim_param or None
