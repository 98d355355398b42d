"""Activation functions."""

import functools
import math
from collections.abc import Callable

from tensorwright._convert.importing.node import RULES, Node, Value, rule
from tensorwright._convert.importing.operands import widened
from tensorwright._graph.output import apply
from tensorwright._ops import nn
from tensorwright._ops.binary import logaddexp, maximum
from tensorwright._ops.selection import where
from tensorwright._ops.unary import clip, expm1, tanh
from tensorwright._primitives.elementwise import ERF
from tensorwright.dtypes import Float64


def leaky_relu(x: Value, alpha: Value) -> Value:
    return where(x < 0, x * alpha, x)


def elu(x: Value, alpha: float) -> Value:
    return where(x < 0, alpha * expm1(x), x)


def hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    return clip(alpha * x + beta, 0, 1)


def softplus(x: Value) -> Value:
    return logaddexp(x, 0)


def softsign(x: Value) -> Value:
    return x / (1 + abs(x))


def thresholded_relu(x: Value, alpha: float) -> Value:
    return where(x > alpha, x, 0)


def _shrink(x: Value, bias: float, limit: float) -> Value:
    return where(x < -limit, x + bias, where(x > limit, x - bias, 0))


_FUNCTIONS: dict[str, tuple[Callable[..., Value], str]] = {
    "Celu": (lambda x, alpha: where(x < 0, alpha * expm1(x / alpha), x), "alpha"),
    "Elu": (elu, "alpha"),
    "HardSigmoid": (hard_sigmoid, "alpha beta"),
    "HardSwish": (lambda x: x * hard_sigmoid(x, 1 / 6, 0.5), ""),
    "LeakyRelu": (leaky_relu, "alpha"),
    "Mish": (lambda x: x * tanh(softplus(x)), ""),
    "Selu": (lambda x, alpha, gamma: gamma * elu(x, alpha), "alpha gamma"),
    "Shrink": (_shrink, "bias lambd"),
    "Softplus": (softplus, ""),
    "Softsign": (softsign, ""),
    "Swish": (lambda x, alpha: x * nn.sigmoid(x * alpha), "alpha"),
    "ThresholdedRelu": (thresholded_relu, "alpha"),
}
"""Each function of one operand, with the attributes that it takes."""


def _activate(function: Callable[..., Value], attributes: str, node: Node, x: Value) -> Value:
    return function(widened(x), *(node[name] for name in attributes.split())).cast(x.dtype)


RULES.update({name: functools.partial(_activate, *entry) for name, entry in _FUNCTIONS.items()})


@rule("Relu")
def relu(node: Node, x: Value) -> Value:
    return maximum(x, 0) if x.dtype.is_integer else nn.relu(x)


@rule("PRelu")
def parametric_relu(node: Node, x: Value, slope: Value) -> Value:
    return leaky_relu(x, slope)


@rule("Gelu")
def gelu(node: Node, x: Value) -> Value:
    if x.dtype is not Float64:
        return nn.gelu(x, approximate=node["approximate"])
    if node["approximate"] == "none":
        return x * 0.5 * (apply(ERF, x * math.sqrt(0.5)) + 1)
    return x * 0.5 * (tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
