"""From a model's bytes to checked IR."""

from pathlib import Path

import onnx
import onnx_ir as ir

from tensorwright._base.errors import Error, ModelError, root_cause
from tensorwright._base.mapping import release
from tensorwright._onnx.metadata import read_notes, write_notes
from tensorwright._onnx.normalizing import normalize_graphs, normalize_message
from tensorwright._onnx.protos import from_proto
from tensorwright._onnx.raw_data import split_weights
from tensorwright._onnx.weights import ExternalData, Fetch, from_buffer

_IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself. Run `git lfs pull`",
    b"<!doctype": "a web page, not a model. Download the raw file",
    b"<html": "a web page, not a model. Download the raw file",
    b"pk\x03\x04": "a zip archive, such as a PyTorch or Keras file. Export it to ONNX first",
    b"\x89hdf": "an HDF5 file, such as a Keras model. Export it to ONNX first",
}


def read(data: bytes | memoryview, path: Path | None, fetch: Fetch | None = None) -> ir.Model:
    """Read a model as the rest of the library expects it, with its data files beside `path`."""
    external = ExternalData(path, fetch)
    model = _checked_parse(data, external)
    release(data)
    try:
        external.attach(model)
        normalize_graphs(model)
        _unzip_maps(model)
    except Error:
        raise
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"It is damaged or unreadable: {error}") from error
    return model


def _checked_parse(data: bytes | memoryview, external: ExternalData) -> ir.Model:
    """Read a serialised model whose large weights stay views of `data`."""
    if not data:
        raise ModelError("It is empty.")
    for start, what in _IMPOSTORS.items():
        if bytes(data[:64]).lstrip().lower().startswith(start):
            raise ModelError(f"It is {what}.")
    try:
        return _parse(data, external)
    except ModelError:
        raise
    except Exception as error:  # onnx-ir and protobuf raise many kinds on damaged bytes.
        raise ModelError(f"It is not a valid ONNX model: {root_cause(error)}") from error


def _parse(data: bytes | memoryview, external: ExternalData) -> ir.Model:
    light, weights = split_weights(data)
    proto = onnx.ModelProto.FromString(light)
    if not proto.graph.output or not proto.opset_import:
        lack = "opset" if proto.graph.output else "graph with outputs"
        raise ValueError(f"it has no {lack}, so it is truncated or another kind of file")
    normalize_message(proto, external)
    model = from_proto(proto)
    _check_text(model)
    for position, buffer in weights.items():
        stub = proto.graph.initializer[position]
        tensor = from_buffer(buffer, ir.DataType(stub.data_type), list(stub.dims), stub.name)
        model.graph.initializers[stub.name].const_value = tensor
    return model


def _check_text(model: ir.Model) -> None:
    """protobuf hands over a string field that is not UTF-8 as bytes, which nothing else expects."""
    texts: list[object] = [model.producer_name, model.producer_version, model.domain]
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        texts += graph.opset_imports
        for part in (graph, *graph.subgraphs()):
            values = [*part.inputs, *part.outputs, *part.initializers.values()]
            for node in part:
                texts += [node.name, node.op_type, node.domain, *node.attributes]
                values += [value for value in (*node.inputs, *node.outputs) if value]
            texts += [part.name, *(value.name for value in values)]
            dims = (dim for value in values for dim in value.shape or ())
            texts += [dim.value for dim in dims if not isinstance(dim, int)]
    texts += [model.doc_string, *model.metadata_props, *model.metadata_props.values()]
    if any(isinstance(text, bytes) for text in texts):
        raise ValueError("a name in it is not UTF-8 text")


def _unzip_maps(model: ir.Model) -> None:
    """Turn scikit-learn's list of {label: score} outputs into [N, C] tensors with labels."""
    for output in model.graph.outputs:
        node = output.producer()
        if node is None or (node.domain, node.op_type) != ("ai.onnx.ml", "ZipMap") or output.uses():
            continue
        labels = [label for attribute in node.attributes.values() for label in attribute.value]
        node.domain, node.op_type, node.version = "", "Identity", None
        node.attributes.clear()
        if any(value.dtype == ir.DataType.DOUBLE for value in model.graph.inputs):
            node.op_type = "Cast"  # skl2onnx hands ZipMap float64 scores, and declares float32.
            node.attributes.add(ir.AttrInt64("to", int(ir.DataType.FLOAT)))
        model.graph.opset_imports.setdefault("", 13)
        output.type = ir.TensorType(ir.DataType.FLOAT)
        output.shape = ir.Shape([None, len(labels)])
        notes = read_notes(model.metadata_props)
        write_notes(model.metadata_props, {**notes, output.name or "": {"labels": labels}})
