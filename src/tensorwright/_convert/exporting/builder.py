"""The builder that lowerings write to, and the walk that lowers a graph's ops."""

from __future__ import annotations

import functools
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import onnx

from tensorwright._base.errors import ModelError, with_context
from tensorwright._convert.exporting.records import (
    DraftGraph,
    Initializers,
)
from tensorwright._graph import Op, Output
from tensorwright._graph.graph import NamePool
from tensorwright._graph.op import needed_ops, quoted
from tensorwright._onnx import marks
from tensorwright._onnx.fragment import Fragment
from tensorwright._onnx.opsets import at_opset, imports_of
from tensorwright._ops.control import Body
from tensorwright._primitives.casts import FIRST_OPSET
from tensorwright._primitives.declarations import declare
from tensorwright._primitives.elementwise import Elementwise
from tensorwright._primitives.lowering import Lowered, Value, lowered_constant, packed, unpacked
from tensorwright._primitives.spec import Spec
from tensorwright._tensor.incoming import Array


class OpsetTooOld(Exception):
    """The export must start again at a later opset."""

    def __init__(self, opset: int, feature: str) -> None:
        self.opset = opset
        self.feature = feature


class OnnxBuilder:
    """Collects the ONNX for one model."""

    def __init__(self, opset: int, is_fixed: bool, reserved: Sequence[str]) -> None:
        self.opset = opset
        self.graph = DraftGraph("main")
        self.origins: dict[str, str] = {}
        self.specs: dict[str, Spec] = {}
        """What we know of values whose shapes ONNX's own inference may not find."""
        self.domains: dict[str, set[tuple[str, int]]] = defaultdict(set)
        self.fragments: list[Fragment] = []
        self._is_fixed = is_fixed
        self._names = NamePool([*reserved, *(name.rpartition(":")[0] for name in reserved), ""])
        self.initializers = Initializers(self._names)
        self._values: dict[int, Lowered] = {}  # By id, since == on outputs builds an op.
        self._quote = functools.cache(quoted)
        self._owner = self._origin = ""
        self._metadata: dict[str, str] = {}

    def bind(self, output: Output[Any], name: str) -> None:
        """Make `output` an input of the graph that is being written."""
        self.require(FIRST_OPSET.get(output.dtype, 0), output.dtype.name)
        self.graph.inputs[name] = declare(output._spec)
        self._owner = output.op.name
        self._values[id(output)] = unpacked(self, name, output.dtype).shaped(output._spec.dims)

    def lower(self, outputs: Sequence[Output[Any]]) -> list[str]:
        """Write the ops that `outputs` need, and return the outputs' names."""
        values = self._values
        for op in needed_ops(outputs, lambda output: id(output) in values or output._is_folded):
            self._owner, self._origin = op._name, self._quote(op._origin)
            self._metadata = {marks.DEVICE: op._device} if op._device else {}
            try:
                results = op._primitive.emit(self, [self._value(x) for x in op._inputs])
            except ModelError as error:
                raise with_context(f"Cannot export {op.name}", error) from error.__cause__
            self._keep(op, results)
        self._metadata = {}
        for output in outputs:
            self.require(FIRST_OPSET.get(output.dtype, 0), output.dtype.name)
        return [packed(self._value(output)).name for output in outputs]

    def _keep(self, op: Op, results: Iterable[Lowered]) -> None:
        for output, result in zip(op._outputs, results, strict=True):
            self._values.setdefault(id(output), result.shaped(output._spec.dims))
            if type(op._primitive) is not Elementwise and isinstance(result, Value):
                self.specs[result._name] = output._spec

    def _value(self, output: Output[Any]) -> Lowered:
        value = self._values.get(id(output))
        if value is None:
            assert output._spec.value is not None
            return lowered_constant(self, output._spec.dtype, output._spec.value)
        return value

    def node(
        self,
        op_type: str,
        inputs: list[str],
        attributes: Mapping[str, Any],
        outputs: int = 1,
        label: str = "",
    ) -> list[str]:
        domain, _, op_type = op_type.rpartition(".")
        if domain:
            self.domains[domain].add((op_type, 1))
        metadata = self._metadata
        if "exact" in attributes:
            attributes = {key: value for key, value in attributes.items() if key != "exact"}
            metadata = {**metadata, marks.EXACT: "1"}
        name = self._names.claim(f"{self._owner} ({label})" if label else self._owner)
        results = [f"{name}:{index}" for index in range(outputs)]
        settings = tuple(attributes.items()), tuple(metadata.items())
        self.graph.nodes.append((name, domain, op_type, tuple(inputs), tuple(results), *settings))
        self.origins[name] = self._origin
        return results

    def constant(self, array: Array) -> str:
        return self.initializers.of_array(array)

    def require(self, opset: int, feature: str) -> None:
        if opset > self.opset:
            raise OpsetTooOld(opset, feature)

    def subgraph(self, body: Body) -> DraftGraph:
        outer = self.graph, self._values, self._owner, self._origin, self._metadata
        graph = self.graph = DraftGraph(self._names.claim(f"{self._owner}/body"))
        self._values = dict(self._values)
        for parameter in body.parameters:
            self.bind(parameter, self._names.claim(f"{graph.name}/state"))
        for name, result in zip(self.lower(body.results), body.results, strict=True):
            self._add_result(name, declare(result._spec))
        self.graph, self._values, self._owner, self._origin, self._metadata = outer
        return graph

    def _add_result(self, name: str, declared: onnx.TypeProto) -> None:
        """A subgraph's result must be its own, and not an outer value or another result."""
        self.graph.outputs[self.node("Identity", [name], {})[0]] = declared

    def inline(self, fragment: Fragment, inputs: Mapping[str, str]) -> list[str]:
        if not self._is_fixed:
            self.require(imports_of(fragment.proto).get("", 0), "a called model")
        self.fragments.append(fragment)
        proto, names = at_opset(fragment, self.opset), dict(inputs)
        for name, tensor in fragment.weights.items():
            names.setdefault(name, self.initializers.of_weight(tensor, f"{self._owner}/{name}"))
        defaults = {tensor.name for tensor in proto.graph.initializer}
        for value in proto.graph.input:
            if value.name not in names and value.name not in defaults:
                empty = {"type": value.type.optional_type.elem_type}
                [names[value.name]] = self.node("Optional", [], empty)
        self._copy_nodes(fragment, imports_of(proto), proto.graph, ChainMap(names))
        return [names[name] for name in dict.fromkeys(value.name for value in proto.graph.output)]

    def _copy_nodes(
        self,
        fragment: Fragment,
        imports: Mapping[str, int],
        graph: onnx.GraphProto,
        names: ChainMap[str, str],
    ) -> None:
        """Copy a graph's nodes under new names. Constants go to the main graph, to be shared."""

        def stored(tensor: onnx.TensorProto, name: str) -> str:
            return self.initializers.of_proto(tensor, f"{self._owner}/{name}", fragment.hoisted)

        local: MutableMapping[str, str] = names.maps[0]
        for tensor in graph.initializer:
            local.setdefault(tensor.name, stored(tensor, tensor.name))
        inherited = {**self._metadata, marks.LOADED: "1"} if fragment.is_loaded else self._metadata
        for node in graph.node:
            if (node.domain, node.op_type) == ("", "Constant") and node.attribute[0].HasField("t"):
                local[node.output[0]] = stored(node.attribute[0].t, node.output[0])
                continue
            name = self._names.claim(f"{self._owner}/{(node.name or node.op_type).lstrip('/')}")
            attributes = {
                attribute.name: self._copy_graph(fragment, imports, attribute.g, names)
                if attribute.HasField("g")
                else attribute
                for attribute in node.attribute
            }
            if missing := [value for value in node.input if value and value not in names]:
                raise ModelError(f"Its node {node.name!r} reads {missing[0]!r} before it exists.")
            inputs = tuple(value and names[value] for value in node.input)
            results = tuple(value and f"{name}:{at}" for at, value in enumerate(node.output))
            local.update(zip(node.output, results, strict=True))
            metadata = {**inherited, **{entry.key: entry.value for entry in node.metadata_props}}
            settings = tuple(attributes.items()), tuple(metadata.items())
            self.graph.nodes.append((name, node.domain, node.op_type, inputs, results, *settings))
            self.origins[name] = fragment.origins.get(node.name, self._origin)
            if node.domain:
                self.domains[node.domain].add((node.op_type, imports.get(node.domain, 1)))

    def _copy_graph(
        self,
        fragment: Fragment,
        imports: Mapping[str, int],
        source: onnx.GraphProto,
        outer_names: ChainMap[str, str],
    ) -> DraftGraph:
        outer, names = self.graph, outer_names.new_child()
        graph = self.graph = DraftGraph(self._names.claim(f"{self._owner}/body"))
        for value in source.input:
            names[value.name] = self._names.claim(f"{graph.name}/state")
            graph.inputs[names[value.name]] = _without_dim_names(value.type)
        self._copy_nodes(fragment, imports, source, names)
        for value in source.output:
            self._add_result(names[value.name], _without_dim_names(value.type))
        self.graph = outer
        return graph


def _without_dim_names(declared: onnx.TypeProto) -> onnx.TypeProto:
    """A called model's names for its sizes may mean other sizes in the graph that it joins."""
    anonymous = onnx.TypeProto()
    anonymous.CopyFrom(declared)
    for dim in anonymous.tensor_type.shape.dim:
        dim.ClearField("dim_param")
    return anonymous
