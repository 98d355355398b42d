"""`Workbench`: the graph that is being assembled, with its weights and its named values."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from tensorwright._graph import Output
from tensorwright._model import Model
from tensorwright._model.placeholders import placeholders_of
from tensorwright._onnx.metadata import write_notes
from tensorwright._ops.creation import placeholder
from tensorwright._tensor import tensor
from tensorwright.dtypes import Float32

OutputT = TypeVar("OutputT", bound=Output[Any])


class Workbench:
    """Weights and inner values keep the names that users know, for `weights` and `extract`."""

    def __init__(self) -> None:
        self._stored: dict[str, ir.TensorProtocol] = {}
        self._weights: dict[str, Output[Float32]] = {}
        self._inner: dict[str, Output[Any]] = {}
        self._networks: dict[str, Mapping[str, Output[Any]]] = {}
        self._notes: dict[str, dict[str, Any]] = defaultdict(dict)

    def weight(self, name: str, tensor: ir.TensorProtocol) -> Output[Float32]:
        """A weight. Until the export it is an input, so that nothing copies it or folds it."""
        if name not in self._weights:
            self._stored[name] = tensor
            self._weights[name] = placeholder(Float32, tensor.shape.numpy(), name)
        return self._weights[name]

    def optional(self, name: str, default: str | np.generic) -> Output[Any]:
        """An input with a value for each row, which is `default` in a call that leaves it out."""
        if isinstance(default, str):
            self._stored[name] = ir.StringTensor([default.encode()], shape=ir.Shape([1]), name=name)
        else:
            self._stored[name] = ir.Tensor(np.array([default]), name=name)
        return placeholder(tensor(default).dtype, ["n"], name)

    def setting(self, name: str, default: str | np.generic) -> Output[Any]:
        """An optional input for which one value may serve all rows."""
        self.note(name, broadcasts=True)
        return self.optional(name, default)

    def network(self, name: str, outputs: Mapping[str, Output[Any]]) -> None:
        """A network that the model's one node runs in a loop, and holds as this attribute."""
        self._networks[name] = outputs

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
        model = _exported(outputs, {} if self._networks else self._inner)
        graph = model.graph
        for value in [x for x in graph.inputs if x.name in self._stored]:
            if value.name in self._weights:
                graph.inputs.remove(value)
            value.const_value = self._stored[value.name or ""]
            graph.register_initializer(value)
        for name, results in self._networks.items():
            [node] = graph
            node.attributes[name] = ir.AttrGraph(name, self._nested(graph, _exported(results, {})))
        write_notes(model.metadata_props, self._notes, task)
        return Model(model)

    def _nested(self, outer: ir.Graph, network: ir.Model) -> ir.Graph:
        """A network's graph, which reads its weights from the main graph."""
        graph = network.graph
        for value in [x for x in graph.inputs if x.name in self._weights]:
            name = value.name or ""
            if name not in outer.initializers:
                stored = ir.Value(name=name, type=value.type, shape=value.shape)
                stored.const_value = self._stored[name]
                outer.register_initializer(stored)
            value.replace_all_uses_with(outer.initializers[name])
            graph.inputs.remove(value)
        return graph


def _exported(outputs: Mapping[str, Output[Any]], names: Mapping[str, Output[Any]]) -> ir.Model:
    """The model of `outputs`, in which other values have these `names`."""
    inner = {name: x for name, x in names.items() if all(x is not y for y in outputs.values())}
    named = {**outputs, **inner}
    model = Model._exported(placeholders_of(named.values()), named, None, None)._ir
    for _ in inner:
        model.graph.outputs.pop()
    return model
