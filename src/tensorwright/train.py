"""Optimisers, which add the updates of a training step to the graph."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorwright._autodiff.gradients import gradients
from tensorwright._base.errors import DTypeError, InputError
from tensorwright._graph import Output, OutputIndexedSlices, Variable
from tensorwright._ops.arguments import as_output, of_rank
from tensorwright._ops.statistics import widened
from tensorwright._ops.unary import sqrt
from tensorwright._tensor import wrap
from tensorwright.dtypes import Float64, Int64

__all__ = ["SGD", "Adam"]

_Gradient = Output[Any] | OutputIndexedSlices[Any]


class _Optimizer(ABC):
    def __init__(self, learning_rate: float | Output[Any]) -> None:
        if isinstance(learning_rate, Output):
            self._rate = of_rank(learning_rate, 0, "learning_rate")
        else:
            self._rate = as_output(_within("learning_rate", learning_rate, math.inf), Float64)

    def minimize(self, loss: Output[Any], variables: Iterable[Variable[Any]]) -> None:
        """Make each call of the model take one step down the gradient of the sum of `loss`."""
        listed = _checked(variables)
        self.apply(gradients(loss, listed), listed)

    def apply(self, gradients: Sequence[_Gradient], variables: Iterable[Variable[Any]]) -> None:
        """Make each call take one step down these gradients, which may have been clipped."""
        listed = _checked(variables)
        if len(gradients) != len(listed):
            raise InputError(f"Got {len(gradients)} gradients for {len(listed)} variables.")
        self._update(list(zip(gradients, listed, strict=True)))

    @abstractmethod
    def _update(self, pairs: list[tuple[_Gradient, Variable[Any]]]) -> None: ...


class SGD(_Optimizer):
    """Gradient descent, as `torch.optim.SGD` does it.

    Without momentum, a step on a table that is read by rows touches only those rows.

    Args:
        learning_rate: A number, or a scalar output for a schedule.
        momentum: The share of the last step's direction to keep, from 0 up to 1.
    """

    def __init__(self, learning_rate: float | Output[Any], *, momentum: float = 0.0) -> None:
        super().__init__(learning_rate)
        self._momentum = _within("momentum", momentum, 1)

    def _update(self, pairs: list[tuple[_Gradient, Variable[Any]]]) -> None:
        for gradient, variable in pairs:
            rate = -self._rate.cast(variable.dtype)
            if self._momentum:
                velocity = _slot(variable, "momentum")
                gradient = velocity.assign(
                    velocity * self._momentum + widened(gradient.to_output())
                )
                gradient = gradient.cast(variable.dtype)
            if isinstance(gradient, OutputIndexedSlices):
                variable.assign_add(OutputIndexedSlices(gradient.indices, gradient.values * rate))
            else:
                variable.assign_add(gradient * rate)


class Adam(_Optimizer):
    """Adam with decoupled weight decay, as `torch.optim.AdamW` does it.

    Args:
        learning_rate: A number, or a scalar output for a schedule.
        betas: How slowly the running means of the gradient and of its square forget.
        epsilon: Added to the root of the second mean.
        weight_decay: Each step shrinks a variable by this times the learning rate.
    """

    def __init__(
        self,
        learning_rate: float | Output[Any] = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate)
        self._betas = _within("betas[0]", betas[0], 1), _within("betas[1]", betas[1], 1)
        self._epsilon = _within("epsilon", epsilon, math.inf)
        self._decay = _within("weight_decay", weight_decay, math.inf)

    def _update(self, pairs: list[tuple[_Gradient, Variable[Any]]]) -> None:
        steps = Variable(0, Int64, f"{pairs[0][1].name}/adam_steps")
        steps._is_slot = True
        count, rate = steps.assign_add(1).cast(Float64), self._rate.cast(Float64)
        # The slots hold decaying sums. What turns those into means is folded into two scalars.
        first_weight, second_weight = ((1 - beta**count) / (1 - beta) for beta in self._betas)
        root = sqrt(second_weight)
        scalars = rate * root / first_weight, root * self._epsilon, 1 - rate * self._decay
        typed: dict[object, list[Output[Any]]] = {}
        for gradient, variable in pairs:
            g = widened(gradient.to_output())
            if g.dtype not in typed:
                typed[g.dtype] = [scalar.cast(g.dtype) for scalar in scalars]
            size, epsilon, kept = typed[g.dtype]
            total, squares = _slot(variable, "adam_m"), _slot(variable, "adam_v")
            first = total.assign(total * self._betas[0] + g)
            second = squares.assign(squares * self._betas[1] + g * g)
            start = widened(variable) * kept if self._decay else widened(variable)
            variable.assign((start - first * size / (sqrt(second) + epsilon)).cast(variable.dtype))


def _slot(variable: Variable[Any], role: str) -> Variable[Any]:
    """State of the variable's shape. It has 32 bits or more, since a square would underflow 16."""
    dtype = widened(variable).dtype
    zeros = wrap(dtype, np.zeros(variable._stored._initial.shape, dtype.numpy))
    slot = Variable(zeros, name=f"{variable.name}/{role}")
    slot._is_slot = True
    return slot


def _checked(variables: Iterable[Variable[Any]]) -> list[Variable[Any]]:
    listed: list[Any] = [variables] if isinstance(variables, Output) else list(variables)
    for variable in listed:
        if not isinstance(variable, Variable):
            raise DTypeError(f"An optimiser updates a tw.Variable; got {variable!r:.60}.")
    if not listed or len(set(listed)) < len(listed):
        raise InputError("An optimiser needs one variable or more, each listed once.")
    return listed


def _within(name: str, number: float, limit: float) -> float:
    if not (isinstance(number, int | float | np.floating) and 0 <= number < limit):
        raise InputError(f"Expected {name} to be at least 0 and below {limit}; got {number!r}.")
    return float(number)
