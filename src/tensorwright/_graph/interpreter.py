"""Running a graph on NumPy, op by op. It is the oracle for import rules and for the compiler."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorwright._base.errors import Error, InputError, RunError
from tensorwright._graph.op import Op, needed_ops
from tensorwright._graph.output import Output
from tensorwright._primitives.casts import Bitcast, Cast
from tensorwright._primitives.opaque import Call, Cond, HostCall, InnerValues, Opaque, WhileLoop
from tensorwright._primitives.primitive import Placeholder
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import BFloat16, Float16, Float32, Float64, Variant

RunOpaque: TypeAlias = Callable[[Op, list[Any]], Sequence[Any]]
_FLOATS = (Float16, BFloat16, Float32, Float64)


def interpret(
    outputs: Sequence[Output[Any]],
    feeds: Mapping[Output[Any], Any] | None = None,
    *,
    float64: bool = False,
    run_opaque: RunOpaque | None = None,
) -> list[Array]:
    """The values of `outputs`. They may be views of the feeds and of the graph's constants.

    Args:
        outputs: What to compute.
        feeds: Values for placeholders, or for any other outputs. Strings are `bytes`.
        float64: Compute and return every float as a float64. Constants that were folded while the
            graph was built keep their rounding.
        run_opaque: Computes an op that is ready-made ONNX, from its operands' values.

    >>> import tensorwright as tw
    >>> x = tw.placeholder(tw.Int64, ["n"])
    >>> interpret([tw.sum(x * x)], {x: [3, 4]})
    [array(25)]
    """
    interpreter = _Interpreter(float64, run_opaque)
    given = {id(x): interpreter.typed(x, value) for x, value in (feeds or {}).items()}
    with np.errstate(all="ignore"):
        return interpreter.run(outputs, given)


class _Interpreter:
    def __init__(self, float64: bool, run_opaque: RunOpaque | None) -> None:
        self._widened = _FLOATS if float64 else ()
        self._run_opaque = run_opaque

    def typed(self, output: Output[Any], value: Any) -> Any:
        dtype = output._spec.dtype
        if dtype is Variant:
            return value
        return np.asarray(value, np.float64 if dtype in self._widened else dtype.numpy)

    def run(self, outputs: Sequence[Output[Any]], given: Mapping[int, Any]) -> list[Any]:
        """Values are keyed by `id`, since `==` on outputs builds an op."""
        values = dict(given)

        def read(output: Output[Any]) -> Any:
            key = id(output)
            return values[key] if key in values else self.typed(output, output._spec.value)

        ops = needed_ops(outputs, lambda x: id(x) in given or x._spec.value is not None)
        readers = Counter([id(x) for op in ops for x in op._inputs] + [id(x) for x in outputs])
        for op in ops:
            results = self._compute(op, [read(x) for x in op._inputs])
            for output, result in zip(op._outputs, results, strict=True):
                values.setdefault(id(output), self.typed(output, result))
            for operand in map(id, op._inputs):
                readers[operand] -= 1
                if not readers[operand]:
                    values.pop(operand, None)
        return [read(output) for output in outputs]

    def _compute(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        primitive = op._primitive
        if type(primitive) in _NOT_COMPUTED:
            return self._delegate(op, operands)
        if self._widened:
            if isinstance(primitive, Bitcast) or getattr(primitive, "_reads_bits", False):
                pairs = zip(op._inputs, operands, strict=True)
                operands = [array.astype(x.dtype.numpy) for x, array in pairs]
            elif isinstance(primitive, Cast) and primitive.dtype in _FLOATS:
                primitive = Cast(Float64, False, primitive._source)
        try:
            return [primitive.compute(*operands)]
        except (Error, IndexError, ValueError) as error:
            raise RunError(f"{op.name} failed: {error}") from error

    def _delegate(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        primitive = op._primitive
        if isinstance(primitive, Placeholder):
            raise InputError(f"The placeholder {op.name!r} needs a value.")
        captured = dict(zip(map(id, op._inputs), operands, strict=True))
        if isinstance(primitive, Cond):
            branch = primitive._if_true if operands[0] else primitive._if_false
            return self.run(branch.results, captured)
        if isinstance(primitive, WhileLoop):
            body, rounds = primitive._body, 0
            goes_on, *state = operands[: len(op._outputs) + 1]
            while goes_on:
                arguments = [np.asarray(rounds), goes_on, *state]
                bound = dict(zip(map(id, body.parameters), arguments, strict=True))
                goes_on, *state = self.run(body.results, captured | bound)
                rounds += 1
            return state
        if self._run_opaque is None:
            raise RunError(f"{op.name} is ready-made ONNX, which only an engine can run.")
        return self._run_opaque(op, operands)


_NOT_COMPUTED = frozenset({Placeholder, Cond, WhileLoop, Call, InnerValues, HostCall, Opaque})
