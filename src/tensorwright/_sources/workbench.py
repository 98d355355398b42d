"""`Workbench`: the graph that is being assembled, with its weights and its named values."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeVar

import onnx_ir as ir

from tensorwright._graph import Output
from tensorwright._model import Model
from tensorwright._model.placeholders import placeholders_of
from tensorwright._onnx.metadata import write_notes
from tensorwright._ops.creation import placeholder
from tensorwright.dtypes import Float32, String

OutputT = TypeVar("OutputT", bound=Output[Any])


class Workbench:
    """Weights and inner values keep the names that users know, for `weights` and `extract`."""

    def __init__(self) -> None:
        self._stored: dict[str, ir.TensorProtocol] = {}
        self._weights: dict[str, Output[Float32]] = {}
        self._inner: dict[str, Output[Any]] = {}
        self._notes: dict[str, dict[str, Any]] = defaultdict(dict)

    def weight(self, name: str, tensor: ir.TensorProtocol) -> Output[Float32]:
        """A weight. Until the export it is an input, so that nothing copies it or folds it."""
        if name not in self._weights:
            self._stored[name] = tensor
            self._weights[name] = placeholder(Float32, tensor.shape.numpy(), name)
        return self._weights[name]

    def optional_text(self, name: str) -> Output[String]:
        """An input that is the empty string for each row of a call that leaves it out."""
        self._stored[name] = ir.StringTensor([b""], shape=ir.Shape([1]), name=name)
        return placeholder(String, ["n"], name)

    def named(self, name: str, value: OutputT) -> OutputT:
        """`value`, which will have this name in the model."""
        self._inner[name] = value
        return value

    def note(self, name: str, **facts: object) -> None:
        """State what ONNX cannot of an input or an output, in the words of `Field`."""
        self._notes[name] |= facts
        if count := facts.get("count"):
            self.note(str(count))

    def export(self, task: str, outputs: Mapping[str, Output[Any]]) -> Model:
        """The finished model."""
        inner = {n: x for n, x in self._inner.items() if all(x is not y for y in outputs.values())}
        named = {**outputs, **inner}
        model = Model._exported(placeholders_of(named.values()), named, None, None)._ir
        graph = model.graph
        for _ in inner:
            graph.outputs.pop()
        for value in [x for x in graph.inputs if x.name in self._stored]:
            if value.name in self._weights:
                graph.inputs.remove(value)
            value.const_value = self._stored[value.name or ""]
            graph.register_initializer(value)
        write_notes(model.metadata_props, self._notes, task)
        return Model(model)
