"""`Workbench`: the graph that is being assembled, with its weights and its named values."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import onnx_ir as ir

from tensorwright._model import Model
from tensorwright._model.placeholders import placeholders_of
from tensorwright._onnx.metadata import write_notes
from tensorwright._ops.creation import placeholder
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import Float32

Value: TypeAlias = Any
"""An output. Its type is known only as a repository is read, so it is checked as ops are built."""


class Workbench:
    """Weights and inner values keep the names that users know, for `weights` and `extract`."""

    def __init__(self) -> None:
        self._weights: dict[str, Array] = {}
        self._inner: dict[str, Value] = {}

    def weight(self, name: str, array: Array) -> Value:
        """A weight. Until the export it is an input, so that nothing copies it or folds it."""
        self._weights[name] = array
        return placeholder(Float32, array.shape, name)

    def named(self, name: str, value: Value) -> Value:
        """`value`, which will have this name in the model."""
        self._inner[name] = value
        return value

    def export(self, task: str, outputs: Mapping[str, Value], labels: Sequence[str] = ()) -> Model:
        """The finished model. `labels` are the classes of its `probabilities`."""
        inner = {n: x for n, x in self._inner.items() if all(x is not y for y in outputs.values())}
        named = {**outputs, **inner}
        model = Model._exported(placeholders_of(named.values()), named, None, None)._ir
        graph = model.graph
        for _ in inner:
            graph.outputs.pop()
        for value in [x for x in graph.inputs if x.name in self._weights]:
            graph.inputs.remove(value)
            value.const_value = ir.Tensor(self._weights[value.name or ""], name=value.name)
            graph.register_initializer(value)
        notes = {"probabilities": {"labels": list(labels)}} if labels else {}
        write_notes(model.metadata_props, notes, task)
        return Model(model)
