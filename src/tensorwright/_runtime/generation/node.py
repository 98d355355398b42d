"""A decoding node as plain data, which the start-up cache can keep."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorwright._model import Model
from tensorwright._onnx.nodes import describe

if TYPE_CHECKING:
    import onnx_ir as ir

    from tensorwright._tensor.incoming import Array


class _Attribute(NamedTuple):
    value: Any


class DecodingNode(NamedTuple):
    """`attribute` reads it as it reads a node. Its graphs come from `network_of`."""

    op_type: str
    name: str
    description: str
    attributes: Mapping[str, _Attribute]
    defaults: Mapping[str, Array]
    """Those of the model's optional inputs, and the node's constant operands."""


def decoding_node_of(model: Model) -> DecodingNode | None:
    """The one node of a model that runs a decoder in a loop."""
    return model._kept("decoding node", lambda: _plain(model._ir))


def network_of(model: Model, name: str) -> Model | None:
    """One of that node's graphs, as a model that shares its weights."""

    def extracted() -> Model | None:
        import onnx_ir as ir

        from tensorwright._onnx.extraction import extract

        held = model._ir.graph[0].attributes.get(name)
        if held is None or not isinstance(graph := held.value, ir.Graph):
            return None
        return Model(extract(model._ir, list(graph), graph.outputs, graph.inputs))

    return model._part(name, extracted)


def _plain(model: ir.Model) -> DecodingNode | None:
    from tensorwright._engines.host.engine import check_version, stored_arrays
    from tensorwright._onnx.host_ops import decoding_node

    if (node := decoding_node(model.graph)) is None:
        return None
    check_version(model)
    plain = ("INT", "FLOAT", "STRING")
    attributes = {
        name: _Attribute(held.value)
        for name, held in node.attributes.items()
        if held.type.name.removesuffix("S") in plain
    }
    names = {value.name for value in (*model.graph.inputs, *node.inputs) if value}
    defaults = stored_arrays(model.graph, names)
    return DecodingNode(node.op_type, node.name or "", describe(node), attributes, defaults)
