"""Variables in ONNX. Each is an initializer, and one that is updated is also an input."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import onnx
import onnx_ir as ir

from tensorwright._base.errors import InputError
from tensorwright._graph import Output, Variable
from tensorwright._graph.graph import NamePool
from tensorwright._graph.op import needed_ops
from tensorwright._graph.variable import Update
from tensorwright._onnx.metadata import VariableNote
from tensorwright._onnx.raw_data import LARGE_BYTES
from tensorwright._onnx.skeleton import Skeleton

Named = Mapping[str, Output[Any]]
Updates = Mapping[Variable[Any], Update]


class ExportedVariables:
    """The inputs and outputs that one export has beside the user's."""

    def __init__(self, inputs: Named, outputs: Named, updates: Updates) -> None:
        self.inputs: dict[str, Variable[Any]] = {}
        self.outputs: dict[str, Output[Any]] = {}
        self.notes: dict[str, VariableNote] = {}
        results = [*outputs.values(), *updates, *(update.next for update in updates.values())]
        given = set(inputs.values())
        for op in needed_ops(results, lambda x: x in given or x._is_folded):
            if op._outputs and isinstance(variable := op._outputs[0], Variable):
                if variable.name in inputs or variable.name in self.inputs:
                    raise InputError(
                        f"A variable and another variable or an input are both called "
                        f"{variable.name!r}. Rename one, and give a variable to one optimiser only."
                    )
                self.inputs[variable.name] = variable
        names = NamePool([*inputs, *outputs, *self.inputs])
        for variable, update in updates.items():
            own = {names.claim(f"{variable.name}.next"): update.next}
            for part, x in zip(("rows", "delta"), update.rows or (), strict=False):
                own[names.claim(f"{variable.name}.{part}")] = x
            self.outputs |= own
            after, rows, delta, *_ = *own, "", ""
            self.notes[variable.name] = VariableNote(after, rows, delta, variable._is_slot)

    def stored_in(self, skeleton: Skeleton) -> Skeleton:
        """The model that was just written, with each variable's value."""
        graph, weights = skeleton.proto.graph, dict(skeleton.weights)
        for at, value in reversed(list(enumerate(graph.input))):
            if value.name in self.inputs and value.name not in self.notes:
                del graph.input[at]
        for name, variable in self.inputs.items():
            array = variable._stored._initial
            if array.nbytes < LARGE_BYTES:
                graph.initializer.append(onnx.numpy_helper.from_array(array, name))
            else:
                weights[name] = ir.Tensor(array, name=name)
        return dataclasses.replace(skeleton, weights=weights)
