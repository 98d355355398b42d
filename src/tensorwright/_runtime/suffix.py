"""Running a model's suffix: the steps that combine a text's windows behind its network."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorwright._base.errors import Error, ModelError, RunError
from tensorwright._model import Model
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor.incoming import Array

if TYPE_CHECKING:
    from tensorwright._graph import Op


class _Step(NamedTuple):
    """One op. Values go by their names in the imported graph."""

    name: str
    compute: Callable[..., Any]
    is_combiner: bool
    operands: list[str]
    results: dict[str, np.dtype[Any]]


class Suffix:
    """Its work is small, so NumPy does it. It can be pickled, and threads may share one."""

    def __init__(self, model: Model) -> None:
        from tensorwright._graph.op import needed_ops

        graph = model._analysis.imported
        nodes = {op: graph.nodes[op] for op in graph.opaque_ops()}
        self.operators = ", ".join(node.op_type for node in nodes.values())
        self._inputs = {name: (x.name, x.dtype.numpy) for name, x in graph.inputs.items()}
        self._outputs = {name: x.name for name, x in graph.outputs.items()}
        fed = {x.name for x in graph.inputs.values()}
        ops = needed_ops(
            graph.outputs.values(), lambda x: x.name in fed or x._spec.value is not None
        )
        read = [*(x for op in ops for x in op._inputs), *graph.outputs.values()]
        self._constants = {
            x.name: np.asarray(x._spec.value, x.dtype.numpy)
            for x in read
            if x._spec.value is not None
        }
        self._steps = [_step(op, model, nodes.get(op)) for op in ops]

    @np.errstate(all="ignore")
    def run(self, arrays: Arrays, outputs: Sequence[str]) -> list[Array]:
        """`arrays` has the call's texts, and the results of the prefix and of the network."""
        values = self._constants.copy()
        for given, (name, dtype) in self._inputs.items():
            values[name] = np.asarray(arrays[given], dtype)
        for name, compute, is_combiner, operands, results in self._steps:
            try:
                found = compute(*(values[x] for x in operands))
            except (Error, IndexError, ValueError) as error:
                if is_combiner:
                    raise
                raise RunError(f"{name} failed: {error}") from error
            pairs = zip(results.items(), found if is_combiner else [found], strict=True)
            values.update((x, np.asarray(array, dtype)) for (x, dtype), array in pairs)
        return [values[self._outputs[name]] for name in outputs]


def _step(op: Op, model: Model, node: Any) -> _Step:
    from tensorwright._engines.host.combining import Combiner
    from tensorwright._engines.host.engine import operator_for
    from tensorwright._primitives.opaque import Cond, WhileLoop

    combiner = node and operator_for(model._ir, node)
    if isinstance(op._primitive, Cond | WhileLoop) or not isinstance(combiner, Combiner | None):
        raise ModelError(f"{op.type} cannot follow the step that combines a text's windows.")
    return _Step(
        op.name,
        combiner.run if combiner else op._primitive.compute,
        combiner is not None,
        [x.name for x in op._inputs],
        {x.name: x.dtype.numpy for x in op._outputs},
    )
