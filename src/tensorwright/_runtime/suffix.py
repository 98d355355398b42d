"""Running a model's suffix: the steps that combine a text's windows behind its network."""

from collections.abc import Sequence
from typing import Any

from tensorwright._engines.host.combining import Combiner
from tensorwright._engines.host.engine import operator_for
from tensorwright._graph import Op
from tensorwright._graph.interpreter import interpret
from tensorwright._model import Model
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor.incoming import Array


class Suffix:
    """Its work is small, so the interpreter runs it. Any number of threads may share one."""

    def __init__(self, model: Model) -> None:
        self._graph = graph = model._analysis.imported
        nodes = {op: graph.nodes[op] for op in graph.opaque_ops()}
        self._combiners = {op: operator_for(model._ir, node) for op, node in nodes.items()}
        self.operators = ", ".join(node.op_type for node in nodes.values())

    def run(self, arrays: Arrays, outputs: Sequence[str]) -> list[Array]:
        """`arrays` has the call's texts, and the results of the prefix and of the network."""
        feeds = {value: arrays[name] for name, value in self._graph.inputs.items()}
        wanted = [self._graph.outputs[name] for name in outputs]
        return interpret(wanted, feeds, run_opaque=self._combine)

    def _combine(self, op: Op, operands: list[Any]) -> list[Array]:
        operator = self._combiners[op]
        assert isinstance(operator, Combiner)
        return operator.run(*operands)
