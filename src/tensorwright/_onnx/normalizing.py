"""One spelling for what ONNX files may write in several ways, which engines read differently."""

import numpy as np
import onnx
import onnx_ir as ir

from tensorwright._onnx.nodes import subgraphs
from tensorwright._onnx.protos import graphs_of, types_of
from tensorwright._onnx.weights import ExternalData

# Before this IR version, every initializer had to be listed as an input too.
_FIRST_IR_WITH_DEFAULTS = 4


def normalize_message(proto: onnx.ModelProto, external: ExternalData) -> None:
    """Settle what onnx-ir would lose or misread."""
    _merge_imports(proto)
    for function in proto.functions:
        _merge_imports(function)
    for graph in graphs_of(proto):
        _densify(graph, external)
        for declared in types_of(graph):
            _clear_negative_sizes(declared)


def normalize_graphs(model: ir.Model) -> None:
    """Sort the nodes, make an old model's initializers constant, and let none hide another."""
    bodies = list(model.graph.subgraphs())
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        if not _is_sorted(graph, set()):
            graph.sort()
    if model.ir_version < _FIRST_IR_WITH_DEFAULTS:
        model.ir_version = _FIRST_IR_WITH_DEFAULTS
        for graph in (model.graph, *bodies):
            for value in [value for value in graph.inputs if value.const_value is not None]:
                graph.inputs.remove(value)
    if any(body.initializers for body in bodies):
        _rename_shadowing_initializers(model.graph, bodies)


def _is_sorted(graph: ir.Graph, done: set[ir.Node | None]) -> bool:
    done.add(None)
    for node in graph:
        if any(value and value.producer() not in done for value in node.inputs):
            return False
        if not all(_is_sorted(body, done) for body in subgraphs(node)):
            return False
        done.add(node)
    return True


def _rename_shadowing_initializers(main: ir.Graph, bodies: list[ir.Graph]) -> None:
    taken = _names(main)
    everywhere = taken.union(*map(_names, bodies))
    for body in bodies:
        for name in [name for name in body.initializers if name in taken]:
            fresh = name
            while fresh in everywhere:
                fresh += "_"
            body.initializers[name].name = fresh
            everywhere.add(fresh)
        taken |= _names(body)


def _names(graph: ir.Graph) -> set[str | None]:
    values = (*graph.inputs, *(value for node in graph for value in node.outputs))
    return {*graph.initializers, *(value.name for value in values)}


def _merge_imports(importer: onnx.ModelProto | onnx.FunctionProto) -> None:
    """The default domain has two names, and the highest version that is imported holds."""
    versions: dict[str, int] = {}
    for entry in importer.opset_import:
        domain = "" if entry.domain == "ai.onnx" else entry.domain
        versions[domain] = max(entry.version, versions.get(domain, entry.version))
    del importer.opset_import[:]
    importer.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in versions.items())


def _clear_negative_sizes(declared: onnx.TypeProto) -> None:
    """Some exporters write an unknown size as -1, and shape inference would compute with it."""
    match declared.WhichOneof("value"):
        case "tensor_type":
            for dim in declared.tensor_type.shape.dim:
                if dim.dim_value < 0:
                    dim.ClearField("dim_value")
        case "sequence_type" | "optional_type" as kind:
            _clear_negative_sizes(getattr(declared, kind).elem_type)


def _densify(graph: onnx.GraphProto | onnx.FunctionProto, external: ExternalData) -> None:
    if isinstance(graph, onnx.GraphProto):
        graph.initializer.extend(_dense(sparse, external) for sparse in graph.sparse_initializer)
        graph.ClearField("sparse_initializer")
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("sparse_tensor"):
            dense = _dense(node.attribute[0].sparse_tensor, external)
            node.attribute[0].CopyFrom(onnx.helper.make_attribute("value", dense))


def _dense(sparse: onnx.SparseTensorProto, external: ExternalData) -> onnx.TensorProto:
    values, indices = (
        external.lazy(held).numpy()
        if isinstance(held := ir.serde.deserialize_tensor(part), ir.ExternalTensor)
        else onnx.numpy_helper.to_array(part)
        for part in (sparse.values, sparse.indices)
    )
    dense = np.full(sparse.dims, "" if values.dtype.hasobject else 0, values.dtype)
    places = tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, dense.shape)
    dense[places] = values
    return onnx.numpy_helper.from_array(dense, sparse.values.name)
