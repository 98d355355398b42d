"""Bringing a model to another opset, such as that of the graph that calls it."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import onnx
import onnx.version_converter

from tensorwright._base.errors import ModelError
from tensorwright._onnx import marks
from tensorwright._onnx.protos import graphs_of
from tensorwright._onnx.skeleton import Skeleton

_OLDEST = 7
_TERM = rb"[A-Za-z]*+(?:\.\.\.[A-Za-z]*+)?"
_SET_ASIDE = "tensorwright.unconverted"
"""A domain that the converter does not know, and so leaves alone."""


def imports_of(proto: onnx.ModelProto) -> dict[str, int]:
    """The version of each domain that the model imports."""
    return {entry.domain: entry.version for entry in proto.opset_import}


def nodes_of(proto: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Every node, at any depth."""
    return (node for graph in graphs_of(proto) for node in graph.node)


def check_equations(proto: onnx.ModelProto) -> None:
    """Refuse a malformed Einsum equation, from which ONNX's shape inference may never return."""
    for node in nodes_of(proto):
        if (node.domain, node.op_type) == ("", "Einsum"):
            equation = b"".join(held.s for held in node.attribute).replace(b" ", b"")
            if not re.fullmatch(
                b",".join([_TERM] * len(node.input)) + b"(?:->%b)?" % _TERM, equation
            ):
                raise ModelError(
                    f"Einsum node {node.name!r} has {len(node.input)} operand(s) and the equation "
                    f"{equation.decode(errors='replace')!r:.80}. Expected one like 'ij,jk->ik'."
                )


def at_opset(fragment: Skeleton, opset: int) -> onnx.ModelProto:
    """The fragment's message at `opset`."""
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


def _converted(fragment: Skeleton, opset: int) -> onnx.ModelProto:
    proto = fragment.with_weights_as_inputs()
    imports = imports_of(proto)
    source = imports.get("", opset)
    if source < _OLDEST:
        raise ModelError(f"It has opset {source}, and the oldest that can be called is {_OLDEST}.")
    check_equations(proto)
    for domain in sorted({node.domain for node in nodes_of(proto)} - {"", *imports}):
        proto.opset_import.add(domain=domain, version=1)  # As ONNX Runtime assumes.
    for node in nodes_of(proto):
        if (node.domain, node.op_type, imports.get(node.domain)) == (
            "ai.onnx.ml",
            "LabelEncoder",
            1,
        ):
            _to_category_mapper(node)
    return proto if source == opset else convert(proto, opset)


def convert(proto: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """ONNX's converter, with the meanings and the marks that it loses put back."""
    source = imports_of(proto)[""]
    originals = {node.output[0]: node for node in nodes_of(proto) if node.output}
    converted = onnx.version_converter.convert_version(_ready(proto, opset), opset)
    imports = [entry for entry in converted.opset_import if entry.domain != _SET_ASIDE]
    del converted.opset_import[:]
    converted.opset_import.extend(imports)
    for graph in list(graphs_of(converted))[::-1]:  # Inner ones first, since nodes are copied.
        for node in graph.node:
            if original := originals.get(node.output[0] if node.output else ""):
                del node.metadata_props[:]
                node.metadata_props.extend(original.metadata_props)
        if source < 11 or any(node.domain == _SET_ASIDE for node in graph.node):
            _replace_nodes(graph, lambda node: _repaired(node, source))
    return converted


def _replace_nodes(graph: Any, replace: Callable[[onnx.NodeProto], list[onnx.NodeProto]]) -> None:
    nodes = [part for node in graph.node for part in replace(node)]
    del graph.node[:]
    graph.node.extend(nodes)


def _ready(proto: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """A copy without the nodes that the converter refuses, or converts wrongly."""
    source, ready = imports_of(proto)[""], onnx.ModelProto()
    ready.CopyFrom(proto)
    ready.opset_import.add(domain=_SET_ASIDE, version=1)
    for graph in list(graphs_of(ready))[::-1]:
        for node in graph.node:
            regroups = node.op_type == "GroupNormalization" and source < 21 <= opset
            # ONNX Runtime has operators of its own in the main domain, and some before their time.
            if not node.domain and (regroups or not onnx.defs.has(node.op_type, source, "")):
                node.domain = _SET_ASIDE
        if source < _OLDEST:
            _replace_nodes(graph, _with_numpy_broadcasting)
    return ready


def _with_numpy_broadcasting(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Before opset 7, `axis` said where the second operand's axes start. Now they end together."""
    given = {held.name: held.i for held in node.attribute}
    if node.op_type == "Gemm" or not given.get("broadcast") or "axis" not in given:
        return [node]
    make, (a, b), stem = onnx.helper.make_node, node.input, node.output[0]
    return [
        make("Unsqueeze", [b], [f"{stem}/wide"], axes=list(range(given["axis"])))
        if given["axis"]
        else make("Identity", [b], [f"{stem}/wide"]),
        make("Transpose", [a], [f"{stem}/a"]),
        make("Transpose", [f"{stem}/wide"], [f"{stem}/b"]),
        make(node.op_type, [f"{stem}/a", f"{stem}/b"], [f"{stem}/y"], domain=_SET_ASIDE),
        make("Transpose", [f"{stem}/y"], [stem], node.name),
    ]


def _repaired(node: onnx.NodeProto, source: int) -> list[onnx.NodeProto]:
    """The nodes that mean what `node` meant at opset `source`, where the converter changes that."""
    if node.domain == _SET_ASIDE:
        node.domain = ""
        return _scaled_by_channel(node) if node.op_type == "GroupNormalization" else [node]
    if (node.domain, node.op_type) == ("", "Resize") and source < 11:
        return _old_resize(node, may_shrink=source == 10)
    if (node.domain, node.op_type, source) == ("", "Scan", 8):
        return [_batched_scan(node)]
    return [node]


def _scaled_by_channel(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """GroupNormalization had a scale and a bias for each group, and now has for each channel."""
    make, stem = onnx.helper.make_node, f"{node.output[0]}/"
    [groups] = [held.i for held in node.attribute if held.name == "num_groups"]
    nodes = [
        make("Shape", node.input[:1], [stem + "channels"], start=1, end=2),
        make("Constant", [], [stem + "groups"], value_ints=[groups]),
        make("Constant", [], [stem + "zero"], value_int=0),
        make("Constant", [], [stem + "one"], value_int=1),
        make("Div", [stem + "channels", stem + "groups"], [stem + "width"]),
        make("Squeeze", [stem + "channels"], [stem + "count"]),
        make("Range", [stem + "zero", stem + "count", stem + "one"], [stem + "channel"]),
        make("Div", [stem + "channel", stem + "width"], [stem + "group"]),
    ]
    for position, name in ((1, "scale"), (2, "bias")):
        nodes.append(make("Gather", [node.input[position], stem + "group"], [stem + name]))
        node.input[position] = stem + name
    return [*nodes, node]


def _to_category_mapper(node: onnx.NodeProto) -> None:
    """The first LabelEncoder, whose later versions are another operator, as its lasting twin."""
    node.op_type = "CategoryMapper"
    for attribute in list(node.attribute):
        if attribute.name == "classes_strings":
            attribute.name = "cats_strings"
            ids = onnx.helper.make_attribute("cats_int64s", range(len(attribute.strings)))
            node.attribute.append(ids)


def _old_resize(node: onnx.NodeProto, *, may_shrink: bool) -> list[onnx.NodeProto]:
    """Pixels were sampled at their corners, and the nearest was the next one up when shrinking."""
    make, [result] = onnx.helper.make_node, node.output
    mode = next(
        (attribute.s for attribute in node.attribute if attribute.name == "mode"), b"nearest"
    )

    def resize(x: str, scales: str, y: str, rounding: str) -> onnx.NodeProto:
        sampling = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        return make("Resize", [x, "", scales], [y], node.name, None, None, mode=mode, **sampling)

    x, scales = node.input[0], node.input[2]
    if mode != b"nearest" or not may_shrink:
        return [resize(x, scales, result, "floor")]
    one, down, up, shrunk = (f"{result}/{part}" for part in ("one", "down", "up", "shrunk"))
    return [
        make("Constant", [], [one], value_float=1.0),
        make("Min", [scales, one], [down]),
        make("Max", [scales, one], [up]),
        resize(x, down, shrunk, "ceil"),
        resize(shrunk, up, result, "floor"),
    ]


def _batched_scan(node: onnx.NodeProto) -> onnx.NodeProto:
    """Opset 8's Scan had a batch axis. A second Scan walks along it."""
    [body] = [attribute.g for attribute in node.attribute if attribute.name == "body"]
    inner = onnx.NodeProto()
    inner.CopyFrom(node)
    sides: list[list[onnx.ValueInfoProto]] = []
    for names, values in ((inner.input, body.input), (inner.output, body.output)):
        names[:] = [f"{node.output[0]}/row {len(sides)}.{at}" for at in range(len(names))]
        types = (value.type.tensor_type.elem_type for value in values)
        sides.append(
            [
                onnx.helper.make_tensor_value_info(*pair, None)
                for pair in zip(names, types, strict=True)
            ]
        )
    rows = onnx.helper.make_graph([inner], "rows", sides[0], sides[1])
    count = len(node.input)
    return onnx.helper.make_node(
        "Scan", node.input, node.output, node.name, body=rows, num_scan_inputs=count
    )


def shared_version(domain: str, uses: set[tuple[str, int]]) -> int:
    """One version of a domain other than the default, under which every use keeps its meaning."""
    newest = max(version for _, version in uses)
    if domain == marks.HOST_DOMAIN:
        return newest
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
