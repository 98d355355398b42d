"""Reductions, running totals, softmax and ordering."""

import math
from collections.abc import Callable

from tensorwright._convert.importing.node import Node, Unsupported, Value, rule
from tensorwright._convert.importing.operands import (
    cut,
    fixed,
    on_axis,
    rank,
    reduce,
    scalar,
    size,
    widened,
)
from tensorwright._convert.importing.rules.movement import as_matrix
from tensorwright._graph.output import apply
from tensorwright._ops import nn
from tensorwright._ops.arguments import dims_of
from tensorwright._ops.creation import arange, shape
from tensorwright._ops.manipulation import flip, pad, reshape
from tensorwright._ops.selection import where
from tensorwright._ops.sorting import top_k
from tensorwright._ops.unary import exp, isfinite, log
from tensorwright._primitives.constraints import assume
from tensorwright._primitives.reductions import Cumulative
from tensorwright._primitives.spec import axes_of, axis_of
from tensorwright.dtypes import Boolean


def _extreme(kind: str, x: Value, axes: list[int], keepdims: bool) -> Value:
    if x.dtype is Boolean:
        return (
            reduce("Any", x, axes, keepdims)
            if kind == "Max"
            else ~reduce("Any", ~x, axes, keepdims)
        )
    if not all(assume(dims_of(x)[axis], ">=", 1) for axis in axes):
        # Of nothing, ONNX gives the type's far end, and NumPy raises.
        lowest, highest = (
            (x.dtype.min, x.dtype.max) if x.dtype.is_integer else (-math.inf, math.inf)
        )
        widths = [(0, int(axis in axes)) for axis in range(rank(x))]
        x = pad(x, widths, value=lowest if kind == "Max" else highest)
    return reduce(kind, x, axes, keepdims)


def _log_sum_exp(x: Value, axes: list[int], keepdims: bool) -> Value:
    largest = _extreme("Max", x, axes, True)
    shift = where(isfinite(largest), largest, 0)
    total = log(reduce("Sum", exp(x - shift), axes)) + shift
    return reduce("Sum", total, axes, keepdims)  # Of one element, only to drop the axes.


_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "ReduceL1": lambda x, *how: reduce("Sum", abs(x), *how),
    "ReduceL2": lambda x, *how: reduce("Norm", x, *how),
    "ReduceLogSum": lambda x, *how: log(reduce("Sum", widened(x), *how)),
    "ReduceLogSumExp": lambda x, *how: _log_sum_exp(widened(x), *how),
    "ReduceMax": lambda *how: _extreme("Max", *how),
    "ReduceMean": lambda *how: reduce("Mean", *how),
    "ReduceMin": lambda *how: _extreme("Min", *how),
    "ReduceProd": lambda *how: reduce("Prod", *how),
    "ReduceSum": lambda *how: reduce("Sum", *how),
    "ReduceSumSquare": lambda x, *how: reduce("Sum", widened(x) * widened(x), *how),
}


@rule(*_REDUCTIONS)
def reduction(node: Node, x: Value, axes: Value = None) -> Value:
    is_empty = axes is not None and axes._spec.dims == (0,)
    chosen = node["axes"] if axes is None or is_empty else fixed(axes, "axes")
    if not (node["noop_with_empty_axes"] or chosen):
        chosen = list(range(rank(x)))
    chosen = list(axes_of(chosen or (), x._spec.dims))
    return _REDUCTIONS[node.op_type](x, chosen, node["keepdims"]).cast(x.dtype)


@rule("ArgMax", "ArgMin")
def position(node: Node, x: Value) -> Value:
    axis, keepdims = node["axis"], node["keepdims"]
    if not node["select_last_index"]:
        return reduce(node.op_type, x, [axis], keepdims)
    return size(x, axis) - 1 - reduce(node.op_type, flip(x, axis=axis), [axis], keepdims)


@rule("CumSum", "CumProd")
def running_total(node: Node, x: Value, axis: Value) -> Value:
    at, is_sum = axis_of(fixed(scalar(axis), "axis"), dims_of(x)), node.op_type == "CumSum"
    x = flip(x, axis=at) if node["reverse"] else x
    if node["exclusive"]:
        widths = [(int(other == at), 0) for other in range(rank(x))]
        x = cut(pad(x, widths, value=0 if is_sum else 1), at, None, size(x, at))
    totals = apply(Cumulative("Sum" if is_sum else "Prod", at), x)
    return flip(totals, axis=at) if node["reverse"] else totals


def _hardmax(x: Value, axis: int) -> Value:
    places = on_axis(arange(size(x, axis)), axis, rank(x))
    return (reduce("ArgMax", x, [axis]) == places).cast(x.dtype)


@rule("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node, x: Value) -> Value:
    functions: dict[str, Callable[..., Value]] = {
        "Softmax": nn.softmax,
        "LogSoftmax": nn.log_softmax,
        "Hardmax": _hardmax,
    }
    function, axis = functions[node.op_type], node["axis"]
    if node.opset >= 13 or axis == -1 or axis_of(axis, dims_of(x)) == rank(x) - 1:
        return function(x, axis=axis)
    return reshape(function(as_matrix(x, axis), axis=1), shape(x))


@rule("TopK")
def largest(node: Node, x: Value, count: Value = None) -> Value:
    if not node.get("sorted", 1):
        raise Unsupported("the order of its results is left to the engine")
    k = node["k"] if count is None else scalar(count)
    return top_k(x, k, axis=node["axis"], largest=node.get("largest", 1))
