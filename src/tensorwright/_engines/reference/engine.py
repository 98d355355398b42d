"""Running a model on NumPy, one node at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error, ModelError, RunError
from tensorwright._engines.protocol import Executable, Feeds, Safeguarded, Settings
from tensorwright._engines.reference.capabilities import is_evaluated, refusal
from tensorwright._engines.reference.interpreting import Interpreted
from tensorwright._engines.values import detached
from tensorwright._onnx.nodes import describe
from tensorwright._onnx.types import tensor_type
from tensorwright._onnx.writing import to_bytes


class Reference:
    """The `"reference"` engine."""

    name = "reference"
    refusal = staticmethod(refusal)

    def safeguarded(self, model: ir.Model, settings: Settings) -> Safeguarded:
        from tensorwright._engines.reference.corrections import CORRECTIONS

        interpreted = {node for node in model.graph if not is_evaluated(node)}
        return Safeguarded(_Evaluation(model, settings, CORRECTIONS, interpreted))

    def compile(self, model: ir.Model, settings: Settings) -> Executable:
        return _Evaluation(model, settings, [], set())


class _Evaluation:
    def __init__(
        self, model: ir.Model, settings: Settings, corrections: list[Any], interpreted: set[ir.Node]
    ) -> None:
        from onnx.reference import ReferenceEvaluator

        if settings.device != "cpu":
            raise ModelError(f"The reference engine runs on the CPU, not on {settings.device!r}.")
        try:
            proto = onnx.ModelProto.FromString(to_bytes(model))
            for position, node in reversed(list(enumerate(model.graph))):
                if node in interpreted:
                    del proto.graph.node[position]
            self.native: Any = ReferenceEvaluator(proto, new_ops=corrections)
        except Error:
            raise
        except Exception as error:
            raise ModelError(f"The reference engine cannot load the model: {error}") from error
        kernels = iter(self.native.rt_nodes_)
        self._steps: dict[ir.Node, Callable[[dict[str, Any]], None]] = {
            node: Interpreted(node)
            if node in interpreted
            else partial(_evaluate, node, next(kernels))
            for node in model.graph
        }

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        values = {"": None, **self.native.rt_inits_, **feeds}
        for node, step in self._steps.items():
            if cancellation is not None:
                cancellation.check()
            try:
                with np.errstate(all="ignore"):
                    step(values)
            except Exception as error:
                cause = error.__cause__ or error
                raise RunError(
                    f"The reference engine failed in {describe(node)}: {cause}"
                ) from error
        return [detached(values[name]) for name in outputs]

    def close(self) -> None:
        self.native, self._steps = None, {}


def _evaluate(node: ir.Node, kernel: Any, values: dict[str, Any]) -> None:
    operands = [values.get(name) for name in kernel.input]
    results = kernel.run(*operands, **({"context": values} if kernel.need_context() else {}))
    for output, result in zip(node.outputs, results, strict=False):
        if output.name:
            # Some kernels return NumPy's promoted type, or its fixed-width strings.
            dtype = tensor_type(output)
            values[output.name] = result if dtype is None else np.asarray(result, dtype.numpy())
