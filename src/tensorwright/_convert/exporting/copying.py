"""Copying the nodes of a called model into the graph that is being written."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from typing import TypeAlias

import onnx

from tensorwright._base.errors import ModelError
from tensorwright._convert.exporting.draft import GraphRecord
from tensorwright._convert.exporting.writer import NodeWriter
from tensorwright._onnx import marks
from tensorwright._onnx.opsets import at_opset, imports_of
from tensorwright._onnx.skeleton import Skeleton

_Names: TypeAlias = ChainMap[str, str]
"""Our name for each of the called model's values, with one map for each enclosing graph."""


class ModelCopy:
    """One call of a model. Its nodes get new names, and its constants join the main graph's."""

    def __init__(self, writer: NodeWriter, model: Skeleton) -> None:
        self._writer, self._model = writer, model
        self._proto = at_opset(model, writer.opset)
        self._imports = imports_of(self._proto)

    def write(self, inputs: Mapping[str, str]) -> dict[str, str]:
        """Copy the nodes, reading the values that `inputs` names, and name all their values."""
        writer, graph, names = self._writer, self._proto.graph, dict(inputs)
        for name, tensor in self._model.weights.items():
            if name not in names:
                names[name] = writer.initializers.of_weight(
                    tensor, f"{writer.owner}/{name}", self._model.hoisted
                )
        defaults = {tensor.name for tensor in graph.initializer}
        for value in graph.input:
            if value.name not in names and value.name not in defaults:
                empty = {"type": value.type.optional_type.elem_type}
                [names[value.name]] = writer.node("Optional", [], empty)
        self._copy_nodes(graph, ChainMap(names))
        return names

    def _copy_nodes(self, graph: onnx.GraphProto, names: _Names) -> None:
        local = names.maps[0]
        for tensor in graph.initializer:
            if tensor.name not in local:
                local[tensor.name] = self._constant(tensor, tensor.name)
        for node in graph.node:
            if (node.domain, node.op_type) == ("", "Constant") and node.attribute[0].HasField("t"):
                local[node.output[0]] = self._constant(node.attribute[0].t, node.output[0])
            else:
                local.update(zip(node.output, self._copy_node(node, names), strict=True))

    def _constant(self, tensor: onnx.TensorProto, name: str) -> str:
        writer = self._writer
        return writer.initializers.of_proto(tensor, f"{writer.owner}/{name}", self._model.hoisted)

    def _copy_node(self, node: onnx.NodeProto, names: _Names) -> tuple[str, ...]:
        writer = self._writer
        name = writer.names.claim(f"{writer.owner}/{(node.name or node.op_type).lstrip('/')}")
        attributes = tuple(
            (held.name, self._copy_graph(held.g, names) if held.HasField("g") else held)
            for held in node.attribute
        )
        if missing := [value for value in node.input if value and value not in names]:
            raise ModelError(f"Its node {node.name!r} reads {missing[0]!r} before it exists.")
        inputs = tuple(value and names[value] for value in node.input)
        results = tuple(value and f"{name}:{at}" for at, value in enumerate(node.output))
        metadata = dict(writer.metadata)
        if self._model.is_loaded:
            metadata[marks.LOADED] = "1"
        metadata.update((entry.key, entry.value) for entry in node.metadata_props)
        writer.graph.nodes.append(
            (name, node.domain, node.op_type, inputs, results, attributes, tuple(metadata.items()))
        )
        writer.origins[name] = self._model.origins.get(node.name, writer.origin)
        if node.domain:
            writer.domains[node.domain].add((node.op_type, self._imports.get(node.domain, 1)))
        return results

    def _copy_graph(self, source: onnx.GraphProto, outer_names: _Names) -> GraphRecord:
        writer, names = self._writer, outer_names.new_child()
        with writer.body() as graph:
            for value in source.input:
                names[value.name] = writer.names.claim(f"{graph.name}/state")
                graph.inputs[names[value.name]] = _without_dim_names(value.type)
            self._copy_nodes(source, names)
            for value in source.output:
                writer.add_result(names[value.name], _without_dim_names(value.type))
        return graph


def _without_dim_names(declared: onnx.TypeProto) -> onnx.TypeProto:
    """A called model's names for its sizes may mean other sizes in the graph that it joins."""
    anonymous = onnx.TypeProto()
    anonymous.CopyFrom(declared)
    for dim in anonymous.tensor_type.shape.dim:
        dim.ClearField("dim_param")
    return anonymous
