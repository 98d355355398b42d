"""What a model's graph says about batching it."""

import math
from collections.abc import Collection, Iterator, Mapping

import onnx
import onnx_ir as ir

from tensorwright._onnx.operators import MATRIX_PRODUCTS
from tensorwright._onnx.skeleton import Skeleton

# Two unrelated sizes: an axis that has each in turn is the row axis, and no coincidence.
_PROBE_SIZES = (101, 103)
# ONNX infers little for these. Each gives a row for a row, of the same width or of its own.
_SAME_WIDTH = frozenset({"Imputer", "Normalizer", "Scaler"})
_OWN_WIDTH = frozenset(
    {"FeatureVectorizer"}
    | {
        f"{model}{task}"
        for model in ("Linear", "SVM", "TreeEnsemble")
        for task in ("Classifier", "Regressor")
    }
)


def outputs_following(model: ir.Model, inputs: Collection[str]) -> set[str]:
    """The outputs whose axis 0 inference ties to axis 0 of `inputs`."""
    proto = Skeleton.of(model).with_weights_as_inputs()
    graph = proto.graph
    following = {output.name for output in graph.output}
    graph.ClearField("output")
    for size in _PROBE_SIZES:
        graph.ClearField("value_info")
        for value in graph.input:
            if value.name in inputs and value.type.tensor_type.shape.dim:
                value.type.tensor_type.shape.dim[0].dim_value = size
        try:
            known = _infer(proto)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return set()
        following = {name for name in following if _dims(known.get(name))[:1] == [size]}
    return following


def _infer(proto: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """ONNX's inference, repeated while our rules for classical models add to it."""
    pending = [node for node in proto.graph.node if node.domain == "ai.onnx.ml"]
    tables = {tensor.name: tensor for tensor in proto.graph.initializer}
    while True:
        graph = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
        known = {value.name: value.type for value in (*graph.value_info, *graph.input)}
        found = [(node, list(_classical_outputs(node, known, tables))) for node in pending]
        if not any(outputs for _, outputs in found):
            return known
        pending = [node for node, outputs in found if not outputs]
        proto.graph.value_info.extend(value for _, outputs in found for value in outputs)


def _classical_outputs(
    node: onnx.NodeProto,
    known: Mapping[str, onnx.TypeProto],
    tables: Mapping[str, onnx.TensorProto],
) -> Iterator[onnx.ValueInfoProto]:
    """The shapes of a node's outputs, once the rows that it reads are known."""
    value = onnx.helper.make_tensor_value_info
    if node.op_type == "ArrayFeatureExtractor":  # How a classifier looks up its labels.
        table, indices = tables.get(node.input[0]), _dims(known.get(node.input[1]))
        if table and len(table.dims) == 1 and indices and all(indices):
            yield value(node.output[0], table.data_type, [1, math.prod(filter(None, indices))])
        return
    dims = _dims(known.get(node.input[0]))
    if node.op_type not in _SAME_WIDTH | _OWN_WIDTH or not any(dims[:1]):
        return
    rows = dims[0] if len(dims) > 1 else 1
    if node.op_type.endswith("Classifier"):
        textual = any(attribute.name == "classlabels_strings" for attribute in node.attribute)
        label = onnx.TensorProto.STRING if textual else onnx.TensorProto.INT64
        yield value(node.output[0], label, [rows])
    source = known[node.input[0]].tensor_type.elem_type
    element = source if node.op_type == "Imputer" else onnx.TensorProto.FLOAT
    yield value(
        node.output[-1], element, dims if node.op_type in _SAME_WIDTH else [rows, _width(node)]
    )


def _width(node: onnx.NodeProto) -> int | None:
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    if node.op_type.endswith("Regressor"):
        return int(attributes.get("targets", attributes.get("n_targets", 1)))
    return sum(attributes.get("inputdimensions", ())) or None


def _dims(declared: onnx.TypeProto | None) -> list[int | None]:
    return [dim.dim_value or None for dim in declared.tensor_type.shape.dim] if declared else []


def widest_product(model: ir.Model) -> int:
    """The longest side of any weight matrix, which is how wide the model's activations get."""
    weights = (
        value.const_value
        for node in model.graph
        if node.op_type in MATRIX_PRODUCTS
        for value in node.inputs
        if value is not None
    )
    return max((max(w.shape.numpy(), default=1) for w in weights if w is not None), default=1)
