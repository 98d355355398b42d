"""The builder that lowerings write to, and the walk that lowers a graph's ops."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensorwright._base.errors import ModelError, with_context
from tensorwright._convert.exporting.copying import ModelCopy
from tensorwright._convert.exporting.draft import GraphRecord
from tensorwright._convert.exporting.shape_hints import ShapeHints
from tensorwright._convert.exporting.writer import NodeWriter
from tensorwright._convert.group_marks import literal, write_mark
from tensorwright._graph import Op, Output
from tensorwright._graph.op import needed_ops, quoted
from tensorwright._onnx import marks
from tensorwright._onnx.opsets import imports_of
from tensorwright._onnx.skeleton import Skeleton
from tensorwright._ops.control import Body
from tensorwright._primitives.casts import FIRST_OPSET
from tensorwright._primitives.declarations import declare
from tensorwright._primitives.elementwise import STOP_GRADIENT, Elementwise
from tensorwright._primitives.layers import Resize
from tensorwright._primitives.lowering import (
    Lowered,
    Pair,
    Value,
    lowered_constant,
    packed,
    unpacked,
)
from tensorwright._primitives.opaque import Call, ManyResults
from tensorwright._primitives.primitive import Primitive
from tensorwright._primitives.spec import Spec
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import Resource


class OpsetTooOld(Exception):
    """The export must start again at a later opset."""

    def __init__(self, opset: int, feature: str) -> None:
        self.opset = opset
        self.feature = feature


class OnnxBuilder(NodeWriter):
    """Lowers ops to the nodes of one model. With `is_fixed`, called models convert to `opset`."""

    def __init__(self, opset: int, is_fixed: bool, reserved: Sequence[str]) -> None:
        super().__init__(opset, reserved)
        self.specs: dict[str, Spec] = {}
        """What we know of values whose shapes ONNX's own inference may not find."""
        self.called_models: list[Skeleton] = []
        self._is_fixed = is_fixed
        self._values: dict[int, Lowered] = {}  # By id, since == on outputs builds an op.
        self._inlined: dict[object, Mapping[str, str]] = {}
        self._hints = ShapeHints()
        self._quote = functools.cache(quoted)

    def bind(self, output: Output[Any], name: str) -> None:
        """Make `output` an input of the graph that is being written."""
        self.require(FIRST_OPSET.get(output.dtype, 0), output.dtype.name)
        self.graph.inputs[name] = declare(output._spec)
        self.owner = output.op.name
        self._values[id(output)] = unpacked(self, name, output.dtype).shaped(output._spec.dims)
        self._hints.note_names(self._values[id(output)])

    def lower(self, outputs: Sequence[Output[Any]]) -> list[str]:
        """Write the ops that `outputs` need, and return the outputs' names."""
        values = self._values
        for op in needed_ops(outputs, lambda output: id(output) in values or output._is_folded):
            self.owner, self.origin = op._name, self._quote(op._origin)
            self.metadata = {marks.DEVICE: op._device} if op._device else {}
            operands, first = [self._value(x) for x in op._inputs], len(self.graph.nodes)
            try:
                results = op._primitive.emit(self, operands)
            except ModelError as error:
                raise with_context(f"Cannot export {op.name}", error) from error.__cause__
            is_ambiguous = type(op._primitive) is Resize or op._primitive is STOP_GRADIENT
            if len(self.graph.nodes) > first + 1 or is_ambiguous:
                self._mark_group(op._primitive, first, operands, results)
            self._keep(op, results)
        self.metadata = {}
        for output in outputs:
            self.require(FIRST_OPSET.get(output.dtype, 0), output.dtype.name)
        return [packed(self._value(output)).name for output in outputs]

    def _mark_group(
        self, primitive: Primitive, first: int, operands: list[Any], results: Sequence[Any]
    ) -> None:
        """Note on the last of the nodes from `first` on that they are one primitive."""
        nodes = self.graph.nodes
        if Pair in map(type, [*operands, *results]) or isinstance(primitive, ManyResults):
            return
        paths: dict[str, list[int]] = {results[0]._name: []}
        for _, _, _, inputs, outputs, _, _ in reversed(nodes[first:]):
            for path in [paths[name] for name in outputs if name in paths]:
                for position, name in enumerate(inputs):
                    paths.setdefault(name, [*path, position])
        found = [paths.get(operand._name) or literal(operand) for operand in operands]
        if all(found) and (mark := write_mark(primitive, found)):
            nodes[-1] = (*nodes[-1][:6], (*nodes[-1][6], (marks.PRIMITIVE, mark)))

    def _keep(self, op: Op, results: Iterable[Lowered]) -> None:
        for output, result in zip(op._outputs, results, strict=True):
            result = self._hints.checked(result, output) if output._is_hinted else result
            self._values.setdefault(id(output), result.shaped(output._spec.dims))
            # An engine would believe a declared hint, and fold away its check.
            is_fact = not (output._is_hinted or op._follows_hint)
            if is_fact and type(op._primitive) is not Elementwise and isinstance(result, Value):
                self.specs[result._name] = output._spec

    def _value(self, output: Output[Any]) -> Lowered:
        value = self._values.get(id(output))
        if value is None:
            assert output._spec.value is not None
            if output.dtype is Resource:
                raise ModelError("A variable's handle cannot be saved. Use the variable itself.")
            return lowered_constant(self, output._spec.dtype, output._spec.value)
        return value

    def constant(self, array: Array) -> str:
        return self.initializers.of_array(array)

    def require(self, opset: int, feature: str) -> None:
        if opset > self.opset:
            raise OpsetTooOld(opset, feature)

    def subgraph(self, body: Body) -> GraphRecord:
        outer = self._values, self._inlined, self._hints
        self._values, self._inlined = dict(self._values), dict(self._inlined)
        self._hints = self._hints.copy()
        with self.body() as graph:
            for parameter in body.parameters:
                self.bind(parameter, name := self.names.claim(f"{graph.name}/state"))
                if parameter._is_hinted:
                    graph.inputs[name] = declare(parameter._spec._replace(dims=None))
                    state = self._values[id(parameter)]
                    self._values[id(parameter)] = self._hints.checked(state, parameter)
            for name, result in zip(self.lower(body.results), body.results, strict=True):
                self.add_result(name, declare(result._spec))
        self._values, self._inlined, self._hints = outer
        return graph

    def inline(self, call: Call, inputs: Mapping[str, str]) -> Mapping[str, str]:
        key, fragment = (call, *inputs.values()), call._fragment
        if key not in self._inlined:
            if not self._is_fixed:
                self.require(imports_of(fragment.proto).get("", 0), "a called model")
            self.called_models.append(fragment)
            self._inlined[key] = ModelCopy(self, fragment).write(inputs)
        return self._inlined[key]
