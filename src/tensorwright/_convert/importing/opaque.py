"""Nodes that no rule covers: one op each, with what can be known of its results."""

from collections.abc import Mapping
from typing import Any

import onnx
import onnx_ir as ir

from tensorwright._base.errors import Error
from tensorwright._convert.importing.classical import classical_results
from tensorwright._graph import Output
from tensorwright._graph.output import build
from tensorwright._onnx.host_ops import ROWS, is_host_op, result_layouts
from tensorwright._onnx.nodes import find_schema
from tensorwright._onnx.protos import declaration_of, graphs_of, types_of
from tensorwright._onnx.type_protos import field_of
from tensorwright._primitives.declarations import declare, spec_of
from tensorwright._primitives.opaque import Opaque
from tensorwright._primitives.sizes import Dim
from tensorwright._primitives.spec import Spec
from tensorwright.dtypes import Variant
from tensorwright.dtypes._lookup import BY_ONNX_TYPE

_UNKNOWN = Spec(Variant, None)


def opaque_op(
    model: ir.Model, node: ir.Node, operands: Mapping[ir.Value, Output[Any]], reason: str
) -> tuple[Output[Any], ...]:
    """The op for `node`. `operands` has all that the node reads, its subgraphs' captures too."""
    specs = {value: output._spec for value, output in operands.items()}
    inputs = [specs[value] if value else None for value in node.inputs]
    results = _host_results(node, inputs) if is_host_op(node) else classical_results(node, inputs)
    if results is None:
        inferred = _inferred(model, node, specs)
        results = [inferred.get(value.name or "") or _declared(value) for value in node.outputs]
    primitive = Opaque(tuple(results[: len(node.outputs)]), node, tuple(operands), reason)
    return build(primitive, list(operands.values()))


def _host_results(node: ir.Node, inputs: list[Spec | None]) -> list[Spec]:
    rows = next((x.dims[0] for x in inputs if x and x.dims), None)
    return [
        Spec(BY_ONNX_TYPE[dtype], tuple(rows if dim == ROWS else dim for dim in dims))
        for dtype, dims in result_layouts(node)
    ]


def _declared(value: ir.Value) -> Spec:
    """The declared type, which engines check, without the declared shape, which they do not."""
    try:
        spec = spec_of(field_of("", declaration_of(value).type))
    except Error:
        return _UNKNOWN
    return spec if spec.dtype is Variant else spec._replace(dims=None)


def _inferred(model: ir.Model, node: ir.Node, specs: Mapping[ir.Value, Spec]) -> dict[str, Spec]:
    """ONNX's own inference on the node alone."""
    opset = node.version or model.opset_imports.get(node.domain, 1)
    if find_schema(node.domain, node.op_type, opset) is None or _has_unknown_type(specs):
        return {}
    graph = onnx.GraphProto(name="node", node=[ir.serde.serialize_node(node)])
    open_dims = (dim for spec in specs.values() for dim in spec.dims or ())
    sizes = {str(dim): dim for dim in open_dims if dim is not None}
    for value, spec in specs.items():
        if spec.value is not None and not spec.value.dtype.hasobject:
            graph.initializer.append(onnx.numpy_helper.from_array(spec.value, value.name))
        else:
            dims = spec.dims and tuple(
                d if isinstance(d, int | None) else str(d) for d in spec.dims
            )
            graph.input.add(name=value.name, type=declare(spec._replace(dims=dims)))
    opsets = [onnx.helper.make_opsetid(*entry) for entry in model.opset_imports.items()]
    proto = onnx.helper.make_model(graph, opset_imports=opsets)
    for body in list(graphs_of(proto))[1:]:
        for declared in types_of(body):
            if declared.HasField("tensor_type"):
                declared.tensor_type.ClearField("shape")
    try:
        infos = onnx.shape_inference.infer_shapes(proto).graph.value_info
        found = {info.name: spec_of(field_of(info.name, info.type)) for info in infos}
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, Error):
        return {}

    def trusted(dim: Dim) -> Dim:
        """Some of ONNX's rules compute with a symbol as if it were 0."""
        return sizes.get(dim) if isinstance(dim, str) else dim or None

    return {
        name: spec._replace(dims=spec.dims and tuple(map(trusted, spec.dims)))
        for name, spec in found.items()
    }


def _has_unknown_type(specs: Mapping[ir.Value, Spec]) -> bool:
    return any(spec.dtype is Variant and spec.container is None for spec in specs.values())
