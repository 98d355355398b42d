"""Gradients of reductions and running totals."""

import math
from collections.abc import Callable
from typing import Any

from tensorwright._graph.output import apply
from tensorwright._ops import statistics
from tensorwright._ops.arguments import as_output, dims_of, length
from tensorwright._ops.creation import shape
from tensorwright._ops.manipulation import expand_dims, flip
from tensorwright._ops.selection import where
from tensorwright._ops.unary import isnan
from tensorwright._primitives.movement import Expand
from tensorwright._primitives.reductions import Cumulative, Reduce
from tensorwright._primitives.spec import axes_of
from tensorwright.dtypes import Int64


def _reduce(primitive: Reduce, at: int, g: Any, y: Any, x: Any) -> Any:
    axes = None if primitive.axes is None else axes_of(primitive.axes, dims_of(x))
    if axes and not primitive.keepdims:
        g, y = expand_dims(g, axes), expand_dims(y, axes)

    def total(terms: Any) -> Any:
        return statistics.sum(terms, axis=axes, keepdims=True)

    match primitive.name:
        case "Sum":
            return apply(Expand(), g, shape(x))
        case "Mean":
            wide = statistics.widened(g)
            sizes = [length(x, a) for a in (range(len(dims_of(x))) if axes is None else axes)]
            share = wide / as_output(math.prod(sizes)).cast(wide.dtype)
            return apply(Expand(), share.cast(g.dtype), shape(x))
        case "Norm":
            return x * (g / where(y == 0, 1, y))
        case "Prod":
            # Dividing y by x would fail at zeros, so those are counted apart.
            is_zero = x == 0
            factors, zero = where(is_zero, 1, x), where(is_zero, x, 0)
            others = total(is_zero.cast(Int64)) - is_zero.cast(Int64)
            rest = where(others == 0, 1, where(others == 1, total(zero) - zero, 0))
            return g * statistics.prod(factors, axis=axes, keepdims=True) / factors * rest
    is_extreme = ((x == y) | isnan(x)).cast(g.dtype)
    return is_extreme * (g / total(is_extreme))


def _cumulative(primitive: Cumulative, at: int, g: Any, y: Any, x: Any) -> Any:
    axis = primitive.axis

    def from_here_on(terms: Any) -> Any:
        return flip(statistics.cumulative_sum(flip(terms, axis=axis), axis=axis), axis=axis)

    if primitive._kind == "Sum":
        return from_here_on(g)
    is_zero = x == 0
    is_first_zero = is_zero & (statistics.cumulative_sum(is_zero, axis=axis, dtype=Int64) == 1)
    at_first_zero = from_here_on(g * apply(primitive, where(is_first_zero, 1, x)))
    return where(is_first_zero, at_first_zero, from_here_on(g * y) / where(is_zero, 1, x))


RULES: dict[object, Callable[..., Any]] = {Reduce: _reduce, Cumulative: _cumulative}
