"""Operators that combine the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from tensorwright._base.errors import RunError
from tensorwright._compiler.llvm.types import FLOATS, DType
from tensorwright._compiler.loops.expressions import identity
from tensorwright._compiler.loops.lazy import Lazy, apply
from tensorwright._engines.fused.operators.elementwise import where, widened
from tensorwright._engines.fused.operators.registry import (
    NUMBERS,
    NodeArguments,
    checked_axes,
    operator,
)

Formula = Callable[[Lazy, Sequence[int]], Lazy]


def _reduce(op: str, x: Lazy, axes: Sequence[int]) -> Lazy:
    """Combine along `axes`, each of which keeps one element."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if not axes:
        return x
    if not x.size:
        return Lazy.full(shape, identity(op, x.dtype), x.dtype)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    rows = x.transposed([*kept, *sorted(axes)])
    length = math.prod(rows.shape[len(kept) :])
    return rows.reshaped((*rows.shape[: len(kept)], length)).reduced(op).reshaped(shape)


def _sum(x: Lazy, axes: Sequence[int]) -> Lazy:
    return _reduce("add", x, axes)


def _mean(x: Lazy, axes: Sequence[int]) -> Lazy:
    count = math.prod(x.shape[axis] for axis in axes)
    return _sum(x, axes) / Lazy.known(np.array(count, x.dtype))


def _l1(x: Lazy, axes: Sequence[int]) -> Lazy:
    return _sum(apply("abs", x), axes)


def _l2(x: Lazy, axes: Sequence[int]) -> Lazy:
    return apply("sqrt", _sum(x * x, axes))


def _reduction(name: str, types: Collection[DType], formula: Formula) -> None:
    attributes = ["axes", "keepdims", "noop_with_empty_axes"]

    @operator(name, "reduction", types, attributes=attributes, parameters=[1])
    def lower(call: NodeArguments) -> Lazy:
        shape = call.x.shape
        axes = checked_axes(call.integers(1, "axes"), len(shape))
        if not axes and not call.attributes.get("noop_with_empty_axes"):
            axes = list(range(len(shape)))
        result = formula(widened(call.x), axes).cast(call.x.dtype)
        if call.attributes.get("keepdims", 1):
            return result
        return result.reshaped(tuple(size for axis, size in enumerate(shape) if axis not in axes))


_reduction("ReduceSum", NUMBERS, _sum)
_reduction("ReduceMax", NUMBERS, lambda x, axes: _reduce("max", x, axes))
_reduction("ReduceMin", NUMBERS, lambda x, axes: _reduce("min", x, axes))
_reduction("ReduceSumSquare", NUMBERS, lambda x, axes: _sum(x * x, axes))
_reduction("ReduceL1", NUMBERS, _l1)
_reduction("ReduceL2", FLOATS, _l2)
_reduction("ReduceMean", FLOATS, _mean)


def _below_peak(call: NodeArguments) -> tuple[Lazy, list[int]]:
    x, axes = widened(call.x), [call.axis(-1)]
    return x - _reduce("max", x, axes), axes


@operator("Softmax", "reduction", FLOATS, since=13, attributes=["axis"])
def _softmax(call: NodeArguments) -> Lazy:
    x, axes = _below_peak(call)
    weights = apply("exp", x)
    return (weights * apply("div", 1, _sum(weights, axes))).cast(call.x.dtype)


@operator("LogSoftmax", "reduction", FLOATS, since=13, attributes=["axis"])
def _log_softmax(call: NodeArguments) -> Lazy:
    x, axes = _below_peak(call)
    return (x - apply("log", _sum(apply("exp", x), axes))).cast(call.x.dtype)


@operator("LpNormalization", "reduction", FLOATS, attributes=["axis", "p"])
def _lp_normalization(call: NodeArguments) -> Lazy:
    x, order = widened(call.x), call.attributes.get("p", 2)
    if order not in (1, 2):
        raise RunError(f"expected p to be 1 or 2, got {order}")
    norm = (_l1 if order == 1 else _l2)(x, [call.axis(-1)])
    return where(apply("eq", norm, 0), 0, x / norm).cast(call.x.dtype)
