"""Adding nodes to a graph, in place of or ahead of one that is there."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorwright._onnx.nodes import reads, subgraphs, walk

_serial = itertools.count()


def fresh_name(hint: str | None) -> str:
    """A name that no other value or node has, and that starts with `hint`."""
    return f"{hint}~{next(_serial)}"


class Editor:
    """Writes nodes just ahead of `node`. Their names start with its name, for errors to quote."""

    def __init__(self, node: ir.Node) -> None:
        assert node.graph is not None
        self.node = node
        self._graph = node.graph

    def __call__(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """Add a node of one output."""
        added = ir.node(op_type, inputs, attributes, version=self.node.version)
        self.add(added)
        return added.outputs[0]

    def add(self, added: ir.Node) -> None:
        """Add a node under fresh names, with the metadata of the one that is being edited."""
        added.name = fresh_name(self.node.name)
        added.metadata_props.update(self.node.metadata_props)
        named = [value for value in added.outputs if value.name != ""]
        omitted = [value for value in added.outputs if value.name == ""]
        for value in named:
            value.name = fresh_name("value")
        self._graph.insert_before(self.node, added)
        for value in omitted:
            value.name = ""

    def constant(self, content: Any, dtype: ir.DataType | None = ir.DataType.INT64) -> ir.Value:
        """Add a constant."""
        assert dtype is not None
        return self("Constant", value=ir.Tensor(np.array(content, dtype.numpy())))

    def stored(self, array: Any) -> ir.Value:
        """Add a weight. Unlike a constant, it is not written into the graph's message."""
        value = ir.val(fresh_name("weight"), const_value=ir.Tensor(array))
        value.type, value.shape = (
            ir.TensorType(ir.DataType.from_numpy(array.dtype)),
            ir.Shape(array.shape),
        )
        self._graph.register_initializer(value)
        return value

    def cast(self, value: ir.Value, dtype: ir.DataType | None) -> ir.Value:
        """Add a cast, unless `value` is known to have that type."""
        assert dtype is not None
        if value.dtype == dtype:
            return value
        result = self("Cast", value, to=int(dtype))
        result.type, result.shape = ir.TensorType(dtype), value.shape
        return result

    def again(self, *inputs: ir.Value | None, op_type: str | None = None) -> Sequence[ir.Value]:
        """Add a copy of the node with other leading inputs, or another operator."""
        node = self.node
        copy = ir.Node(
            node.domain,
            op_type or node.op_type,
            [*inputs, *node.inputs[len(inputs) :]],
            list(node.attributes.values()),
            outputs=[ir.Value(name=old.name) for old in node.outputs],
            version=node.version,
        )
        self.add(copy)
        return copy.outputs

    def replace(self, *results: ir.Value) -> None:
        """Remove the node. `results`, which this editor made, take over its outputs' names."""
        for old, new in zip(self.node.outputs, results, strict=True):
            new.name, new.type, new.shape = old.name, old.type, old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        self._graph.remove(self.node, safe=True)

    def splice(self, fragment: ir.Graph) -> None:
        """Replace the node by the nodes of a graph with the same input and output names."""
        outer = {value.name: value for value in reads(self.node)}
        results = {value.name: value for value in fragment.outputs}
        fragment.outputs.clear()
        for value in dict.fromkeys([*fragment.inputs, *fragment.initializers.values()]):
            source = outer.get(value.name)
            if source is None:
                source = self("Constant", value=value.const_value)
                source.type, source.shape = value.type, value.shape
            value.replace_all_uses_with(source)
        for added in list(fragment):
            fragment.remove(added)
            self.add(added)
            for body in (body for holder in walk([added]) for body in subgraphs(holder)):
                # Its names were chosen with no thought for the graph that it now sits in.
                for inner in body:
                    inner.name = fresh_name(self.node.name)
                for value in (*body.inputs, *(value for inner in body for value in inner.outputs)):
                    value.name = value.name and fresh_name("value")
        self.replace(*(results.get(old.name) or ir.Value() for old in self.node.outputs))
