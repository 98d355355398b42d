"""An ONNX graph while it is being written: light records that become one message at the end.

Building onnx-ir's objects, or a message for each node, would cost several times as much.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import onnx
import onnx_ir as ir

from tensorwright._graph.graph import NamePool
from tensorwright._onnx.protos import LARGE_BYTES
from tensorwright._tensor.incoming import Array

Names: TypeAlias = tuple[str, ...]
Pairs: TypeAlias = tuple[tuple[str, Any], ...]
Node: TypeAlias = tuple[str, str, str, Names, Names, Pairs, Pairs]
"""Name, domain, operator, inputs, outputs, attributes and metadata.

An attribute is a Python value, an `AttributeProto` or a `DraftGraph`. These are plain tuples
because the garbage collector stops visiting those, which keeps a large export linear.
"""


@dataclass
class DraftGraph:
    """A graph, whose value names are unique in the whole model."""

    name: str
    nodes: list[Node] = field(default_factory=list)
    inputs: dict[str, onnx.TypeProto] = field(default_factory=dict)
    outputs: dict[str, onnx.TypeProto] = field(default_factory=dict)

    def computed(self) -> set[str]:
        """The names of the nodes' results."""
        return {name for _, _, _, _, outputs, _, _ in self.nodes for name in outputs}

    def prune(self, used: set[str]) -> None:
        """Drop the nodes that no output needs, and add the names that remain to `used`."""
        used.update(self.outputs)
        kept = []
        for node in reversed(self.nodes):
            _, _, _, inputs, outputs, attributes, _ = node
            if not used.isdisjoint(outputs):
                kept.append(node)
                used.update(filter(None, inputs))
                for _, attribute in attributes:
                    if isinstance(attribute, DraftGraph):
                        attribute.prune(used)
        self.nodes = kept[::-1]

    def write(self, proto: onnx.GraphProto, renamed: Mapping[str, str], domains: set[str]) -> None:
        """Fill in `proto`, giving some values other names, and note the domains in use."""
        proto.name = self.name
        for side, values in ((proto.input, self.inputs), (proto.output, self.outputs)):
            for name, declared in values.items():
                side.add(name=renamed.get(name, name), type=declared)
        add = proto.node.add
        for name, domain, op_type, inputs, outputs, attributes, metadata in self.nodes:
            node = add(
                name=name,
                op_type=op_type,
                input=[renamed.get(value, value) for value in inputs],
                output=[renamed.get(value, value) for value in outputs],
            )
            if domain:
                node.domain = domain
                domains.add(domain)
            for key, value in attributes:
                if isinstance(value, DraftGraph):
                    holder = node.attribute.add(name=key, type=onnx.AttributeProto.GRAPH)
                    value.write(holder.g, renamed, domains)
                elif isinstance(value, int):
                    node.attribute.add(name=key, type=onnx.AttributeProto.INT, i=int(value))
                elif isinstance(value, onnx.AttributeProto):
                    node.attribute.append(value)
                else:
                    node.attribute.append(onnx.helper.make_attribute(key, value))
            for key, text in metadata:
                node.metadata_props.add(key=key, value=text)


class Initializers:
    """The model's constants, each stored once: small ones by content, large ones by identity."""

    def __init__(self, names: NamePool) -> None:
        self._names = names
        self._found: dict[object, str] = {}
        self._kept_alive: list[object] = []
        self.small: dict[str, onnx.TensorProto] = {}
        self.large: dict[str, ir.TensorProtocol] = {}

    def of_array(self, array: Array) -> str:
        """The name of a constant with this content."""
        if array.dtype.hasobject:
            return self.of_proto(onnx.numpy_helper.from_array(array), "constant", {})
        if array.nbytes >= LARGE_BYTES:
            self._kept_alive.append(array)
            place = array.ctypes.data, array.dtype, array.shape, array.strides
            return self._add(place, "constant", self.large, ir.Tensor(array))
        content = array.dtype, array.shape, array.tobytes()
        return self._found.get(content) or self._add(
            content, "constant", self.small, onnx.numpy_helper.from_array(array)
        )

    def of_proto(self, tensor: onnx.TensorProto, name: str, hoisted: dict[bytes, Any]) -> str:
        """The name of a constant with this content. A large one becomes a weight in `hoisted`."""
        nameless = onnx.TensorProto()
        nameless.CopyFrom(tensor)
        nameless.ClearField("name")
        content = nameless.SerializeToString()
        if len(content) < LARGE_BYTES or tensor.data_type == onnx.TensorProto.STRING:
            return self._add(content, name, self.small, nameless)
        digest = hashlib.sha256(content).digest()
        return self.of_weight(
            hoisted.setdefault(digest, ir.serde.deserialize_tensor(nameless)), name
        )

    def of_weight(self, tensor: ir.TensorProtocol, name: str) -> str:
        """The name of this very tensor, which is not read."""
        return self._add(id(tensor), name, self.large, tensor)

    def _add(self, key: object, name: str, store: dict[str, Any], tensor: object) -> str:
        if key not in self._found:
            # Only the results of nodes have a colon, so these can never take one's name.
            self._found[key] = self._names.claim(name.replace(":", "_"))
            store[self._found[key]] = tensor
        return self._found[key]
