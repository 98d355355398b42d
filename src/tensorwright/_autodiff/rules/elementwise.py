"""Gradients of element-wise functions. At ties and kinks they are PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorwright._autodiff.cotangents import summed_to
from tensorwright._graph.output import apply
from tensorwright._ops.nn import sigmoid
from tensorwright._ops.selection import where
from tensorwright._ops.unary import cos, cosh, exp, log, sign, sin, sinh, sqrt, tanh, trunc
from tensorwright._primitives import elementwise as e
from tensorwright._primitives.casts import Cast

_Partial = Callable[..., Any] | None
_ROOT_2_OVER_PI, _GELU_CUBE = math.sqrt(2 / math.pi), 0.044715


def _same(g: Any, *values: Any) -> Any:
    return g


def _larger(g: Any, own: Any, other: Any) -> Any:
    return where(own < other, 0, where(own == other, g / 2, g))


def _base(g: Any, y: Any, a: Any, b: Any) -> Any:
    if b._spec.value is not None and b.rank == 0 and b._spec.value == 2:
        return g * (a + a)
    return g * b * a ** where(b == 0, 1, b - 1)


def _exponent(g: Any, y: Any, a: Any, b: Any) -> Any:
    return g * y * log(where((a == 0) & (b >= 0), 1, a))


def _gelu(g: Any, y: Any, x: Any) -> Any:
    below = apply(e.ERF, x * math.sqrt(0.5)) * 0.5 + 0.5
    return g * (below + x * exp(x * x * -0.5) * (_ROOT_2_OVER_PI / 2))


def _gelu_tanh(g: Any, y: Any, x: Any) -> Any:
    t = tanh(_ROOT_2_OVER_PI * x * (1 + _GELU_CUBE * x * x))
    slope = _ROOT_2_OVER_PI * (1 + 3 * _GELU_CUBE * x * x)
    return g * 0.5 * (1 + t + x * (1 - t * t) * slope)


def _over_squares(g: Any, a: Any, b: Any) -> Any:
    squares = a * a + b * b
    return g / where(squares == 0, 1, squares)


_PARTIALS: dict[object, tuple[_Partial, ...]] = {
    e.ADD: (_same, _same),
    e.SUBTRACT: (_same, lambda g, y, a, b: -g),
    e.MULTIPLY: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    e.DIVIDE: (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b),
    e.REMAINDER: (_same, lambda g, y, a, b: -g * (a // b)),
    e.FMOD: (_same, lambda g, y, a, b: -g * trunc(a / b)),
    e.POW: (_base, _exponent),
    e.MAXIMUM: (lambda g, y, a, b: _larger(g, a, b), lambda g, y, a, b: _larger(g, b, a)),
    e.MINIMUM: (lambda g, y, a, b: _larger(g, b, a), lambda g, y, a, b: _larger(g, a, b)),
    e.CLIP: (
        lambda g, y, x, low, high: where((x >= low) & (x <= high), g, 0),
        lambda g, y, x, low, high: where((x < low) & (low < high), g, 0),
        lambda g, y, x, low, high: where((x > high) | (high < low), g, 0),
    ),
    e.LOGADDEXP: (lambda g, y, a, b: g * sigmoid(a - b), lambda g, y, a, b: g * sigmoid(b - a)),
    e.ATAN2: (
        lambda g, y, a, b: _over_squares(g * b, a, b),
        lambda g, y, a, b: _over_squares(-g * a, a, b),
    ),
    e.HYPOT: (lambda g, y, a, b: g * a / y, lambda g, y, a, b: g * b / y),
    e.COPYSIGN: (lambda g, y, a, b: g * sign(a) * sign(y), None),
    e.NEXTAFTER: (_same, None),
    e.Where: (
        None,
        lambda g, y, test, a, b: where(test, g, 0),
        lambda g, y, test, a, b: where(test, 0, g),
    ),
    Cast: (lambda g, y, x: g.cast(x.dtype),),
    e.NEGATIVE: (lambda g, y, x: -g,),
    e.ABS: (lambda g, y, x: g * sign(x),),
    e.SQRT: (lambda g, y, x: g / (y + y),),
    e.EXP: (lambda g, y, x: g * y,),
    e.EXPM1: (lambda g, y, x: g * exp(x),),
    e.LOG: (lambda g, y, x: g / x,),
    e.LOG1P: (lambda g, y, x: g / (x + 1),),
    e.LOG2: (lambda g, y, x: g / (x * math.log(2)),),
    e.LOG10: (lambda g, y, x: g / (x * math.log(10)),),
    e.SIN: (lambda g, y, x: g * cos(x),),
    e.COS: (lambda g, y, x: -g * sin(x),),
    e.TAN: (lambda g, y, x: g * (1 + y * y),),
    e.ASIN: (lambda g, y, x: g / sqrt((1 - x) * (1 + x)),),
    e.ACOS: (lambda g, y, x: -g / sqrt((1 - x) * (1 + x)),),
    e.ATAN: (lambda g, y, x: g / (1 + x * x),),
    e.SINH: (lambda g, y, x: g * cosh(x),),
    e.COSH: (lambda g, y, x: g * sinh(x),),
    e.TANH: (lambda g, y, x: g * (1 - y * y),),
    e.ASINH: (lambda g, y, x: g / sqrt(x * x + 1),),
    e.ACOSH: (lambda g, y, x: g / sqrt((x - 1) * (x + 1)),),
    e.ATANH: (lambda g, y, x: g / ((1 - x) * (1 + x)),),
    e.RELU: (lambda g, y, x: where(y <= 0, 0, g),),
    e.SIGMOID: (lambda g, y, x: g * y * (1 - y),),
    e.ERF: (lambda g, y, x: g * exp(-x * x) * (2 / math.sqrt(math.pi)),),
    e.GELU: (_gelu,),
    e.GELU_TANH: (_gelu_tanh,),
    **dict.fromkeys([e.POSITIVE, e.REAL, e.CONJ], (_same,)),
    **dict.fromkeys([e.SIGN, e.CEIL, e.FLOOR, e.TRUNC, e.ROUND, e.IMAG, e.STOP_GRADIENT], (None,)),
    **dict.fromkeys([e.FLOOR_DIVIDE, e.TRUNCATE_DIVIDE], (None, None)),
}
"""For each operand, its cotangent in the result's shape, or `None` where that is zero."""


def _rule(primitive: Any, at: int, g: Any, y: Any, *operands: Any) -> Any:
    partial = (_PARTIALS.get(primitive) or _PARTIALS[type(primitive)])[at]
    return partial and summed_to(partial(g, y, *operands), operands[at], *operands)


RULES = dict.fromkeys(_PARTIALS, _rule)
