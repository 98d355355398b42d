"""Running one node on our own interpreter, by its import rule."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from tensorwright._base.errors import RunError
from tensorwright._onnx.extraction import alone
from tensorwright._onnx.nodes import is_constant, subgraphs
from tensorwright._onnx.types import T, tensor_type
from tensorwright._tensor.incoming import decode_strings

if TYPE_CHECKING:
    from tensorwright._convert.importing import ImportedGraph

_MOST_SETTINGS = 16
"""An operand after the first with so few elements may hold axes or sizes, which rules must know."""
_SHAPES_KEPT = 64


def import_refusal(node: ir.Node, *, may_wait: bool) -> str | None:
    """Why no rule covers the node, if none does.

    With `may_wait`, accept nodes whose ranks or axes are known only at run time.
    """
    from tensorwright._convert.importing import import_model
    from tensorwright._convert.importing.node import RULES

    values = [value for value in (*node.inputs, *node.outputs) if value and value.name]
    if node.op_type not in RULES or subgraphs(node) or node.domain:
        return "it has no import rule"
    if not all(tensor_type(value) for value in values):
        return "its import rule takes only tensors"
    if not (opaque := import_model(alone(node), may_assume=False).opaque_ops()):
        return None
    reason: str = vars(opaque[0]._primitive)["reason"]
    is_vague = any(value.shape is None for value in node.inputs if value) or "only a run" in reason
    return None if may_wait and (is_vague or "is not known" in reason) else reason


class Interpreted:
    """A node's kernel. It is imported for each new set of shapes and settings."""

    def __init__(self, node: ir.Node) -> None:
        self._model = alone(node)
        self._names = [value.name or "" for value in self._model.graph.inputs]
        self._graph = functools.lru_cache(_SHAPES_KEPT)(self._imported)
        self._first = (
            node.inputs[0].name if node.inputs[0] and not is_constant(node.inputs[0]) else None
        )

    def __call__(self, values: dict[str, Any]) -> None:
        """Add the node's results to `values`, which holds its operands."""
        from tensorwright._graph.interpreter import interpret

        arrays = {name: np.asarray(values[name]) for name in self._names}
        graph = self._graph(*(self._key(name, array) for name, array in arrays.items()))
        feeds = {x: _as_bytes(arrays[name]) for name, x in graph.inputs.items()}
        results = interpret(list(graph.outputs.values()), feeds)
        values.update(zip(graph.outputs, map(_as_text, results), strict=True))

    def _key(self, name: str, array: Any) -> tuple[tuple[int, ...], bytes | None]:
        is_setting = name != self._first and array.size <= _MOST_SETTINGS and array.ndim < 2
        return array.shape, array.tobytes() if is_setting and array.dtype.kind in "if" else None

    def _imported(self, *keys: tuple[Sequence[int], bytes | None]) -> ImportedGraph:
        from tensorwright._convert.importing import import_model

        model = self._model.clone()
        for value, (shape, content) in zip(list(model.graph.inputs), keys, strict=True):
            value.shape = ir.Shape(shape)
            if content is not None:
                dtype = (value.dtype or T.INT64).numpy()
                value.const_value = ir.Tensor(np.frombuffer(content, dtype).reshape(shape))
                model.graph.inputs.remove(value)
        graph = import_model(model, may_assume=False)
        if opaque := graph.opaque_ops():
            raise RunError(vars(opaque[0]._primitive)["reason"])
        return graph


def _as_bytes(array: Any) -> Any:
    return np.frompyfunc(str.encode, 1, 1)(array) if array.dtype.hasobject else array


def _as_text(array: Any) -> Any:
    return decode_strings(array) if array.dtype.hasobject else array
