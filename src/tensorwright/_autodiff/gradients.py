"""`gradients` and `stop_gradient`."""

# A variable is also an output, which mypy reports as an overlap. The first overload is right.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, overload

from tensorwright._autodiff.backward import backward
from tensorwright._autodiff.replay import Replay
from tensorwright._base.errors import DTypeError
from tensorwright._graph import Output, OutputIndexedSlices, Variable
from tensorwright._graph.kinds import ElementT, FloatData, FloatT
from tensorwright._graph.op import quoted
from tensorwright._graph.output import as_operands
from tensorwright._ops.arguments import arguments_of, combine
from tensorwright._ops.creation import shape, zeros_like
from tensorwright._ops.manipulation import broadcast_to, with_dims
from tensorwright._primitives.elementwise import STOP_GRADIENT


@overload
def gradients(
    y: Output[Any], xs: Variable[FloatT], cotangent: Output[Any] | FloatData | None = None
) -> Output[FloatT] | OutputIndexedSlices[FloatT]: ...
@overload
def gradients(
    y: Output[Any], xs: Output[FloatT], cotangent: Output[Any] | FloatData | None = None
) -> Output[FloatT]: ...
@overload
def gradients(
    y: Output[Any], xs: Sequence[Variable[FloatT]], cotangent: Output[Any] | FloatData | None = None
) -> list[Output[FloatT] | OutputIndexedSlices[FloatT]]: ...
@overload
def gradients(
    y: Output[Any], xs: Sequence[Output[Any]], cotangent: Output[Any] | FloatData | None = None
) -> list[Output[Any]]: ...
def gradients(y: Output[Any], xs: Any, cotangent: object = None) -> Any:
    """The gradient of the sum of `y` with respect to each of `xs`, or to one output.

    It has the shape of its `x`, and is zero if `y` does not depend on that. For a variable that is
    read only by rows, it is an `OutputIndexedSlices`. `cotangent` weighs the elements of `y`.
    """
    is_one = isinstance(xs, Output) or not isinstance(xs, Iterable)
    sources = [xs] if is_one else list(xs)
    for x in (y, *sources):
        _check_float(x)
    y, weight = as_operands("gradients", [y, 1 if cotangent is None else cotangent])
    with arguments_of("gradients", y, weight):
        seed = with_dims(broadcast_to(weight, shape(y)), y)
    found = backward({y: seed}, sources, Replay.none())
    results = [found[x] if x in found else zeros_like(x) for x in sources]
    results = [
        result if isinstance(x, Variable) else with_dims(result.to_output(), x)
        for x, result in zip(sources, results, strict=True)
    ]
    return results[0] if is_one else results


def _check_float(x: object) -> None:
    if not isinstance(x, Output):
        raise DTypeError(f"gradients takes outputs; got {x!r:.60}.")
    if not x.dtype.is_floating_point:
        raise DTypeError(
            f"Only real floats have gradients, but {x.op.name} is {x._spec}. "
            f"It was built at {quoted(x.op._origin)}"
        )


def stop_gradient(x: Output[ElementT], /) -> Output[ElementT]:
    """`x`, which gradients treat as a constant."""
    return combine(STOP_GRADIENT, x)
