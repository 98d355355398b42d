"""An ONNX graph, ready to be turned into lazy tensors for any input shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from tensorwright._base.errors import RunError
from tensorwright._compiler.llvm.types import DType
from tensorwright._compiler.loops.expressions import Buffer
from tensorwright._compiler.loops.lazy import Lazy
from tensorwright._engines.fused.operators import OPERATORS, NodeArguments, Operator
from tensorwright._onnx.nodes import constant, describe

_MOST_ELEMENTS = 1 << 56
_MOST_AXES = 64


class _Node(NamedTuple):
    label: str
    operator: Operator
    attributes: dict[str, Any]
    inputs: list[str | None]
    outputs: list[str]
    dtype: DType | None
    """What its results are declared to be."""


class FusedGraph:
    """A copy of what the graph says, so that the graph itself may change or go."""

    def __init__(self, graph: ir.Graph) -> None:
        read = [value for value in graph.inputs if value.uses() or value.is_graph_output()]
        self.inputs = {_name(x): x.dtype.numpy() for x in read if x.dtype is not None}
        self.defaults = {
            _name(value): value.const_value.numpy()
            for value in read
            if value.const_value is not None
        }
        self._constants: dict[str, NDArray[Any]] = {}
        self._steps: list[_Node] = []
        for value in (*(x for node in graph for x in node.inputs), *graph.outputs):
            if value is not None and (array := constant(value)) is not None:
                self._constants[_name(value)] = np.asarray(array, order="C")
        for node in graph:
            if node.op_type != "Constant":
                self._steps.append(
                    _Node(
                        describe(node),
                        OPERATORS[node.op_type],
                        {name: attribute.value for name, attribute in node.attributes.items()},
                        [None if value is None else _name(value) for value in node.inputs],
                        [_name(value) for value in node.outputs],
                        None if (dtype := node.outputs[0].dtype) is None else dtype.numpy(),
                    )
                )
        self.parameters = self._parameters() & self.inputs.keys()
        """The inputs whose values decide shapes or axes."""

    def trace(
        self,
        feeds: Mapping[str, Buffer],
        outputs: Sequence[str],
        read: Callable[[Lazy], NDArray[Any]],
    ) -> list[Lazy]:
        """Express `outputs` in terms of `feeds`, checking each node's shapes on the way."""
        values = {name: Lazy.of(buffer) for name, buffer in feeds.items()}
        for name, array in self._constants.items():
            single = array.size == 1
            values[name] = (
                Lazy.full(array.shape, array, array.dtype) if single else Lazy.known(array)
            )
        for step in self._steps_for(outputs):
            inputs = [None if name is None else values[name] for name in step.inputs]
            try:
                call = NodeArguments(step.label, inputs, step.attributes, len(step.outputs), read)
                lowered = step.operator.lower(call)
                results = [lowered] if isinstance(lowered, Lazy) else lowered
                _check(results[0], step.dtype)
            except RunError as error:
                raise RunError(f"{step.label}: {str(error).rstrip('.')}.") from None
            values.update(zip(step.outputs, results, strict=True))
        return [values[name] for name in outputs]

    def _steps_for(self, outputs: Sequence[str]) -> list[_Node]:
        needed: set[str | None] = set(outputs)
        steps = []
        for step in reversed(self._steps):
            if not needed.isdisjoint(step.outputs):
                steps.append(step)
                needed.update(step.inputs)
        return steps[::-1]

    def _parameters(self) -> set[str | None]:
        needed: set[str | None] = set()
        for step in reversed(self._steps):
            if step.operator.role != "shape" and not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
            needed.update(x for i, x in enumerate(step.inputs) if i in step.operator.parameters)
        return needed


def _check(tensor: Lazy, declared: DType | None) -> None:
    if tensor.dtype != declared:
        raise RunError(f"the result is {tensor.dtype}, but the model declares it as {declared}")
    # Kernels count in 64 bits, which must not overflow even for a tensor that is never stored.
    size = math.prod(size for size in tensor.shape if size)
    if size > _MOST_ELEMENTS or len(tensor.shape) > _MOST_AXES:
        raise RunError(f"a result of shape {list(tensor.shape)} is too large")


def _name(value: ir.Value) -> str:
    return value.name or ""
