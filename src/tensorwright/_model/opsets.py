"""Bringing a called model to the opset of the graph that it joins."""

from collections.abc import Iterator

import onnx
import onnx.inliner
import onnx.version_converter

from tensorwright._errors import ModelError
from tensorwright._model.protos import Skeleton, graphs_of
from tensorwright._primitives.opaque import Fragment

_OLDEST = 7


def imports_of(proto: onnx.ModelProto) -> dict[str, int]:
    """The version of each domain that the model or one of its functions imports."""
    entries = [entry for owner in (*proto.functions, proto) for entry in owner.opset_import]
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in entries}


def nodes_of(proto: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Every node, at any depth."""
    return (node for graph in graphs_of(proto) for node in graph.node)


def at_opset(fragment: Fragment, opset: int) -> onnx.ModelProto:
    """The fragment's message at `opset`, without local functions."""
    if opset not in fragment.at_opset:
        try:
            fragment.at_opset[opset] = _converted(fragment, opset)
        except ModelError:
            raise
        except Exception as error:  # The converter raises whatever its C++ did.
            reason = str(error).rpartition("failed: ")[2]
            raise ModelError(f"It cannot be converted to opset {opset}: {reason}") from error
    converted: onnx.ModelProto = fragment.at_opset[opset]
    return converted


def _converted(fragment: Fragment, opset: int) -> onnx.ModelProto:
    proto = Skeleton(fragment.proto, {}).copied_proto()
    imports, declared = imports_of(proto), {value.name for value in proto.graph.input}
    for name, tensor in fragment.weights.items():
        if name not in declared:
            value = onnx.helper.make_tensor_value_info(name, tensor.dtype, tensor.shape.numpy())
            proto.graph.input.append(value)
    if proto.functions:
        proto = onnx.inliner.inline_local_functions(proto)
    del proto.opset_import[:]
    proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in imports.items())
    source = imports.get("", opset)
    if source < _OLDEST:
        raise ModelError(f"It has opset {source}, and the oldest that can be called is {_OLDEST}.")
    for node in nodes_of(proto):
        node.domain = "" if node.domain == "ai.onnx" else node.domain
        if (node.domain, node.op_type, imports.get(node.domain)) == (
            "ai.onnx.ml",
            "LabelEncoder",
            1,
        ):
            _to_category_mapper(node)
    if source == opset:
        return proto
    originals = {node.output[0]: node for node in nodes_of(proto) if node.output}
    converted = onnx.version_converter.convert_version(proto, opset)
    for node in nodes_of(converted):
        if original := originals.get(node.output[0] if node.output else ""):
            del node.metadata_props[:]
            node.metadata_props.extend(original.metadata_props)
        if (node.domain, node.op_type) == ("", "Resize") and source < 11:
            _keep_old_sampling(node)
    return converted


def _to_category_mapper(node: onnx.NodeProto) -> None:
    """The first LabelEncoder, whose later versions are another operator, as its lasting twin."""
    node.op_type = "CategoryMapper"
    for attribute in list(node.attribute):
        if attribute.name == "classes_strings":
            attribute.name = "cats_strings"
            ids = onnx.helper.make_attribute("cats_int64s", range(len(attribute.strings)))
            node.attribute.append(ids)


def _keep_old_sampling(node: onnx.NodeProto) -> None:
    """Before opset 11 pixels were sampled at their corners, which the converter forgets."""
    sampling = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    kept = [attribute for attribute in node.attribute if attribute.name not in sampling]
    del node.attribute[:]
    node.attribute.extend(
        [*kept, *(onnx.helper.make_attribute(*item) for item in sampling.items())]
    )


def shared_version(domain: str, uses: set[tuple[str, int]]) -> int:
    """One version of a domain other than the default, under which every use keeps its meaning."""
    newest = max(version for _, version in uses)
    for op_type, version in sorted(uses):
        lasts = onnx.defs.has(op_type, newest, domain)
        if version != newest and (
            not lasts or onnx.defs.get_schema(op_type, newest, domain).deprecated
        ):
            raise ModelError(
                f"{op_type} is from version {version} of the domain {domain!r}, and another part "
                f"needs version {newest}. One file has one version: export the models alike."
            )
    return newest
