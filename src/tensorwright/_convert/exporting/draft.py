"""An ONNX graph while it is being written: light records that become one message at the end.

Building onnx-ir's objects, or a message for each node, would cost several times as much.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import onnx

Names: TypeAlias = tuple[str, ...]
Pairs: TypeAlias = tuple[tuple[str, Any], ...]
Node: TypeAlias = tuple[str, str, str, Names, Names, Pairs, Pairs]
"""Name, domain, operator, inputs, outputs, attributes and metadata.

An attribute is a Python value, an `AttributeProto` or a `GraphRecord`. These are plain tuples
because the garbage collector stops visiting those, which keeps a large export linear.
"""


@dataclass
class GraphRecord:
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
                    if isinstance(attribute, GraphRecord):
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
                if isinstance(value, GraphRecord):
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
