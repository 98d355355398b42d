"""The private copy of a model that the planner works on."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import onnx_ir as ir

from tensorwright._base.errors import ModelError
from tensorwright._base.extras import import_engine
from tensorwright._base.shape import Dim
from tensorwright._onnx.declarations import forget_declared_shapes, rename_input_dims
from tensorwright._onnx.editing import fresh_name
from tensorwright._onnx.host_ops import declare_results, is_host_op
from tensorwright._onnx.inference import infer_types
from tensorwright._onnx.inlining import inlined_copy
from tensorwright._onnx.marks import OPSET
from tensorwright._onnx.nodes import (
    attribute,
    is_constant,
    newest_known_opset,
    reads,
    schema,
    subgraphs,
    walk,
)
from tensorwright._onnx.types import pair

_NEWEST_IR = 14


def prepare(model: ir.Model, input_dims: Mapping[str, tuple[Dim, ...]] | None = None) -> ir.Model:
    """A copy that shares the tensors, with no functions, and every node named and typed.

    Its shapes are all inferred from the inputs', which `input_dims` may rename.
    """
    prepared = inlined_copy(model)
    if prepared.opset_imports.setdefault("", OPSET) > newest_known_opset():
        raise ModelError(
            f"The model uses opset {prepared.opset_imports['']}, and the installed onnx package "
            f"defines up to {newest_known_opset()}. Upgrade it, or export the model for an "
            "older opset."
        )
    for node in walk(prepared.graph):
        prepared.opset_imports.setdefault(node.domain, 1)  # As ONNX Runtime does.
    prepared.ir_version = min(prepared.ir_version, _NEWEST_IR)
    _store_constants(prepared.graph)
    drop_unused(prepared.graph)
    label(prepared)
    _rename_repeated_values(prepared.graph)
    forget_declared_shapes(prepared)
    if input_dims:
        rename_input_dims(prepared, input_dims)
    for node in filter(is_host_op, walk(prepared.graph)):
        declare_results(node)
    infer_types(prepared)
    for node in walk(prepared.graph):
        if any(value.type is None for value in node.outputs):
            _type_by_schema(node)
    return prepared


def label(model: ir.Model) -> None:
    """Give each node the opset that it is written in, and a name of its own."""
    taken: set[str] = set()
    for position, node in enumerate(walk(model.graph)):
        node.version = model.opset_imports.get(node.domain)
        if not node.name or node.name in taken:
            node.name = f"{node.name or node.op_type}~{position}n"
        taken.add(node.name)


def _rename_repeated_values(graph: ir.Graph) -> None:
    """Bodies may reuse a name, but ONNX's inference carries what it knows of one to the other."""
    bodies = [body for node in walk(graph) for body in subgraphs(node)]
    taken: set[str | None] = set()
    for part in [graph, *bodies] if bodies else []:
        for value in (*part.inputs, *(value for node in part for value in node.outputs)):
            if value.name and value.name in taken:
                value.name = fresh_name(value.name)
            taken.add(value.name)


def _store_constants(graph: ir.Graph) -> None:
    """Make initializers of Constant nodes, so that they belong to no part and are not copied.

    onnx-ir's pass for this would rename tensors that the user's model shares, and so its digest.
    """
    for node in list(graph):
        if node.op_type != "Constant":
            continue
        old = node.outputs[0]
        if not is_constant(old) or old.is_graph_output():
            continue
        tensor: Any = attribute(node, "value") or ir.convenience.get_const_tensor(old)
        own: ir.TensorProtocol
        if tensor.dtype == ir.DataType.STRING:
            own = ir.StringTensor(tensor.string_data(), shape=tensor.shape)
        else:
            own = ir.LazyTensor(lambda tensor=tensor: tensor, tensor.dtype, tensor.shape)  # type: ignore[misc]
        stored = ir.Value(name=old.name, const_value=own)
        old.replace_all_uses_with(stored)
        graph.remove(node)
        graph.initializers.add(stored)


def drop_unused(graph: ir.Graph) -> None:
    """Remove the nodes that no output needs.

    onnx-ir's pass for this keeps whatever a removed branch or loop captured.
    """
    needed = set(graph.outputs)
    for node in reversed(graph):
        if needed.isdisjoint(node.outputs):
            for inner in list(walk([node])):
                for position in range(len(inner.inputs)):
                    inner.replace_input_with(position, None)
            graph.remove(node)
        else:
            for body in subgraphs(node):
                drop_unused(body)
            needed.update(reads(node))


def _type_by_schema(node: ir.Node) -> None:
    """Carry types through an operator of ONNX Runtime's, where ONNX's inference stops."""
    standard = schema(node)
    if standard is not None:
        inputs = [parameter.type_str for parameter in standard.inputs if parameter.is_homogeneous]
        outputs = [parameter.type_str for parameter in standard.outputs]
        choices = {c.type_param_str: c.allowed_type_strs for c in standard.type_constraints}
        if len(inputs) != len(standard.inputs):
            return
    elif (own := _onnxruntime_schemas().get((node.domain, node.op_type))) is not None:
        inputs, outputs = ([p.typeStr for p in side] for side in (own.inputs, own.outputs))
        choices = {c.type_param_str: c.allowed_type_strs for c in own.type_constraints}
    else:
        return
    bound = {variable: value.type for variable, value in pair(inputs, node.inputs) if value.type}
    for variable, value in pair(outputs, node.outputs):
        allowed = choices.get(variable, [variable])
        if value.type is not None:
            continue
        if variable in bound:
            value.type = bound[variable]
        elif node.op_type == "Cast":
            value.type = ir.TensorType(ir.DataType(attribute(node, "to")))
        elif len(allowed) == 1 and allowed[0].startswith("tensor("):
            value.type = ir.TensorType(ir.DataType[allowed[0][7:-1].upper()])


@cache
def _onnxruntime_schemas() -> dict[tuple[str, str], Any]:
    listed = import_engine("onnxruntime.capi._pybind_state").get_all_operator_schema()
    return {(found.domain, found.name): found for found in listed}
