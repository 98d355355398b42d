"""Steps from raw scores, `[rows, targets]`, to predictions or probabilities."""

from typing import Any

import numpy as np

from tensorwright._onnx.types import T
from tensorwright._sources.trees.columns import Ops


def exp(ops: Ops, x: Any) -> Any:
    return ops("Exp", x)


def sigmoid(ops: Ops, x: Any) -> Any:
    return ops("Sigmoid", x)


def softmax(ops: Ops, x: Any) -> Any:
    return ops("Softmax", x, axis=1)


def softplus(ops: Ops, x: Any) -> Any:
    """`log(1 + exp(x))`. ONNX Runtime has no Softplus in float64."""
    power = ops("Exp", x)
    exact = ops("Log", ops("Add", power, 1.0))
    return ops(
        "Where", ops("Less", x, -20.0), power, ops("Where", ops("Greater", x, 40.0), x, exact)
    )


def signed_square(ops: Ops, x: Any) -> Any:
    return ops("Mul", x, ops("Abs", x))


def is_positive(ops: Ops, x: Any) -> Any:
    return ops("Cast", ops("Greater", x, 0.0), to=T.DOUBLE)


def normalized(ops: Ops, x: Any) -> Any:
    """Each row over its sum. A row of zeros gives equal shares."""
    is_empty = ops("Equal", ops("ReduceSum", x, np.array([1])), 0.0)
    x = ops("Where", is_empty, 1.0, x)
    return ops("Div", x, ops("ReduceSum", x, np.array([1])))


def ascending(ops: Ops, x: Any, width: int) -> Any:
    """Each row of `width` scores, sorted by exchanging neighbours."""
    scores = [ops("Gather", x, np.array([at]), axis=1) for at in range(width)]
    for turn in range(width):
        for at in range(turn % 2, width - 1, 2):
            pair = scores[at : at + 2]
            scores[at : at + 2] = ops("Min", *pair), ops("Max", *pair)
    return ops("Concat", *scores, axis=1)


def accumulated(ops: Ops, x: Any, width: int, least_gap: float) -> Any:
    """The first score, and then each next one above the last by the softplus of its own."""
    gaps = ops("Add", softplus(ops, x), least_gap)
    scores = [ops("Gather", x, np.array([0]), axis=1)]
    for at in range(1, width):
        scores.append(ops("Add", scores[-1], ops("Gather", gaps, np.array([at]), axis=1)))
    return ops("Concat", *scores, axis=1)


def mean_and_variance(ops: Ops, x: Any) -> Any:
    """From a mean and the logarithm of a standard deviation."""
    return ops("Where", np.array([True, False]), x, ops("Exp", ops("Mul", x, 2.0)))
