"""If, Loop and Scan driven from Python, so that each body can have a plan of its own."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError
from tensorwright._engines.protocol import Executable, Feeds
from tensorwright._engines.values import detached
from tensorwright._onnx.extraction import extract
from tensorwright._onnx.nodes import (
    attribute,
    constant,
    describe,
    dims,
    is_constant,
    operator,
    reads,
)
from tensorwright._planning.program import Program

_Call: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]
"""Runs the body that an attribute holds on its own inputs."""


def is_control_flow(node: ir.Node) -> bool:
    """Whether `ControlFlow` can run the node. Scan had another meaning in opset 8."""
    name = operator(node)
    return name in ("If", "Loop") or (name == "Scan" and (node.version or 1) > 8)


class ControlFlow(Executable):
    """The executable of one control flow node."""

    def __init__(self, model: ir.Model, node: ir.Node, plan: Callable[[ir.Model], Program]) -> None:
        self._node = node
        self._constants: dict[str | None, Any] = {
            v.name: constant(v) for v in node.inputs if v and is_constant(v)
        }
        self._defaults = {
            value.name: value.const_value.numpy()
            for value in reads(node)
            if value.const_value is not None and value.is_graph_input()
        }
        self._models = {
            name: extract(model, list(held.value), held.value.outputs, held.value.inputs)
            for name, held in node.attributes.items()
            if held.type == ir.AttributeType.GRAPH
        }
        self.bodies = {name: plan(body) for name, body in self._models.items()}

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        node, outer = self._node, self._constants | self._defaults | feeds

        def call(body: str, arguments: Sequence[Any]) -> list[Any]:
            if cancellation is not None:
                cancellation.check()
            graph = self._models[body].graph
            names = [value.name or "" for value in graph.inputs]
            given = [*arguments, *(outer.get(name) for name in names[len(arguments) :])]
            fed = {name: v for name, v in zip(names, given, strict=True) if v is not None}
            wanted = [value.name or "" for value in graph.outputs]
            distinct = list(dict.fromkeys(wanted))
            results = dict(
                zip(distinct, self.bodies[body].run(fed, distinct, cancellation), strict=True)
            )
            return [results[name] for name in wanted]

        operands = [outer.get(value.name) if value else None for value in node.inputs]
        try:
            results = _DRIVERS[node.op_type](node, operands, call)
        except ValueError as error:
            raise RunError(f"{describe(node)} failed: {error}") from error
        by_name = dict(zip((value.name for value in node.outputs), results, strict=False))
        return [by_name[name] for name in outputs]

    def close(self) -> None:
        for body in self.bodies.values():
            body.close()


def _branch(node: ir.Node, operands: list[Any], call: _Call) -> list[Any]:
    return call("then_branch" if operands[0].item() else "else_branch", ())


def _loop(node: ir.Node, operands: list[Any], call: _Call) -> list[Any]:
    limit, condition, *state = [*operands, None, None][: max(len(operands), 2)]
    body = attribute(node, "body")
    counter_shape, condition_shape = ((1,) * len(dims(value) or ()) for value in body.inputs[:2])
    going, history = condition is None or condition.item(), []
    for iteration in count() if limit is None else range(limit.item()):
        if not going:
            break
        counter = np.full(counter_shape, iteration, np.int64)
        again, *results = call("body", [counter, np.ones(condition_shape, bool), *state])
        going, state = again.item(), results[: len(state)]
        history.append(results[len(state) :])
    scanned = body.outputs[1 + len(state) :]
    return [*map(detached, state), *_stacks(history, scanned)]


def _scan(node: ir.Node, operands: list[Any], call: _Call) -> list[Any]:
    held = len(operands) - attribute(node, "num_scan_inputs")
    state, scanned = operands[:held], attribute(node, "body").outputs[held:]

    def layout(side: str, number: int) -> list[tuple[int, int]]:
        axes = attribute(node, f"scan_{side}_axes", [0] * number)
        backwards = attribute(node, f"scan_{side}_directions", [0] * number)
        return [(axis, -1 if back else 1) for axis, back in zip(axes, backwards, strict=True)]

    inputs = zip(operands[held:], layout("input", len(operands) - held), strict=True)
    sequences = [np.moveaxis(array, axis, 0)[::step] for array, (axis, step) in inputs]
    if len({len(sequence) for sequence in sequences}) > 1:
        raise ValueError(f"its inputs have the lengths {[len(array) for array in sequences]}")
    history = []
    for position in range(len(sequences[0])):
        results = call("body", [*state, *(sequence[position, ...] for sequence in sequences)])
        state = results[:held]
        history.append(results[held:])
    stacks = zip(_stacks(history, scanned), layout("output", len(scanned)), strict=True)
    laid_out = [np.moveaxis(array[::step], 0, axis) for array, (axis, step) in stacks]
    return [detached(value) for value in (*state, *laid_out)]


def _stacks(history: list[list[Any]], declared: Sequence[ir.Value]) -> list[Any]:
    if history:
        return [np.stack(column) for column in zip(*history, strict=True)]
    return [
        np.empty(
            [0, *(size or 0 for size in dims(value) or ())], value.dtype and value.dtype.numpy()
        )
        for value in declared
    ]


_DRIVERS = {"If": _branch, "Loop": _loop, "Scan": _scan}
