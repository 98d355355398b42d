"""The rule that translates each kind of primitive. Others are in `lookups` and `sliding`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorwright._compiler.graph import building, lookups, nodes, sliding
from tensorwright._compiler.graph.building import (
    apply,
    broadcast,
    converted,
    joined,
    number,
    permuted,
    reduced,
    reshaped,
    transposed,
)
from tensorwright._compiler.graph.functions import FUNCTIONS
from tensorwright._compiler.graph.nodes import Node, NotCompilable, plus, resized, times
from tensorwright._compiler.graph.operation import Operation, is_known, sizes_of
from tensorwright._compiler.llvm.types import BOOL, FLOAT32, FLOAT64, HALVES, INT64
from tensorwright._graph import Op, Output
from tensorwright._primitives import casts, elementwise, indexing, layers, movement, reductions

_DIVISIONS = ("FloorDivide", "Remainder", "TruncateDivide", "Fmod")
_MOST_ELEMENTS = 1 << 56
"""Kernels count bytes in 64 bits, even those of a tensor that is never stored."""


def translate(call: Operation) -> Node:
    """The node for an op's result, or `NotCompilable`."""
    kind = type(call.primitive)
    if kind not in _RULES or (_RULES[kind] is _map and call.primitive.name not in FUNCTIONS):
        raise NotCompilable(f"{call.primitive.name} is not compiled")
    shapes = [call.shape, *map(call.operand_shape, range(len(call.operands)))]
    for dim in (dim for shape in shapes for dim in shape):
        call.require(dim)
    if math.prod(dim for dim in call.shape if isinstance(dim, int) and dim) > _MOST_ELEMENTS:
        raise NotCompilable(f"a result of shape {list(call.shape)} is too large")
    if 0 in call.shape:
        return broadcast(number(0, call.dtype), call.shape)
    node = _RULES[kind](call)
    if node.shape != nodes.trimmed(call.shape):
        raise NotCompilable("its operands' sizes may not fit together")
    return node


def data_operands(op: Op) -> Sequence[Output[Any]]:
    """The operands, less those that only give a shape, which the result's own shape repeats."""
    if isinstance(op._primitive, movement.Range):
        return ()
    is_shaped = isinstance(op._primitive, movement.Reshape | movement.Expand)
    return op._inputs[:1] if is_shaped else op._inputs


def can_fail(op: Op) -> bool:
    """Whether some values of its operands are an error."""
    checks = (indexing.Index, indexing.TakeAlong, indexing.Scatter, movement.Check)
    divides = op._primitive.name in (*_DIVISIONS, "Pow") and op._outputs[0].dtype.is_integer
    takes_data = not all(map(is_known, op._inputs[1:]))
    return takes_data and (divides or isinstance(op._primitive, checks))


def _map(call: Operation) -> Node:
    name, last = call.primitive.name, building.unbroadcast(call.operands[-1])
    if getattr(call.primitive, "truncate", False):
        raise NotCompilable("a cast that truncates is not compiled")
    if name == "Bitcast" and last.dtype.itemsize != call.dtype.itemsize:
        raise NotCompilable("a bitcast to another width is not compiled")
    if call.dtype.kind in "iu" and name in (*_DIVISIONS, "Pow"):
        test, reason = "Equal", "integer division by zero"
        if name == "Pow":
            test, reason = "Less", "an integer exponent is negative"
        failed = apply(test, last, number(0, last.dtype), dtype=BOOL)
        if isinstance(last, nodes.Number):
            failed = number(last.value < 0 if name == "Pow" else last.value == 0, BOOL)
        call.fail_where(failed, reason)
    return apply(name, *call.operands, dtype=call.dtype)


def _reshape(call: Operation) -> Node:
    excess = plus(times(*call.shape), times(-1, *call.operands[0].shape))
    call.require(excess)
    call.require(times(excess, -1))
    return reshaped(call.operands[0], call.shape)


def _transpose(call: Operation) -> Node:
    return permuted(call.operands[0], list(map(call.from_end, call.primitive.axes)))


def _check(call: Operation) -> Node:
    (x, failed), condition = call.operands, call.op._inputs[1]
    if not is_known(condition):
        call.fail_where(failed, call.primitive.reason)
        return x
    for truth in sizes_of(condition):
        call.require(times(int(truth) if isinstance(truth, int) else truth, -1))
    return x


def _pad(call: Operation) -> Node:
    (x, _, fill), widths, rank = call.operands, sizes_of(call.op._inputs[1]), len(call.shape)
    for width in widths:
        if isinstance(width, int) and width < 0:
            raise NotCompilable("a negative padding is not compiled")
        call.require(width)
    for at, axis in enumerate(range(-rank, 0)):
        before, after = (broadcast(fill, resized(x.shape, axis, n)) for n in widths[at::rank])
        x = joined([before, x, after], axis)
    return x


def _reduce(call: Operation) -> Node:
    [x], kind, given = call.operands, call.primitive._kind, call.primitive.axes
    axes = list(map(call.from_end, range(len(call.operand_shape(0))) if given is None else given))
    if kind in ("Max", "Min", "ArgMax", "ArgMin"):
        for axis in axes:
            call.require_within(0, x.dim(axis))
    if kind.startswith("Arg"):
        return reshaped(_first_extreme(kind.removeprefix("Arg"), x, *axes), call.shape)
    if kind == "Norm":
        wide = converted(x, FLOAT64)  # Its squares may overflow.
        result = apply("Sqrt", reduced("Sum", apply("Multiply", wide, wide), axes))
    else:
        result = reduced("Max" if kind == "Any" else kind, x, axes)
    return reshaped(converted(result, call.dtype), call.shape)


def _first_extreme(kind: str, x: Node, axis: int) -> Node:
    """The least position that holds the largest or smallest element, or a NaN."""
    is_extreme = apply("Equal", x, reduced(kind, x, [axis]), dtype=BOOL)
    is_found = apply("Or", is_extreme, apply("IsNan", x, dtype=BOOL))
    places = reshaped(nodes.Iota((), (x.dim(axis),), INT64), (x.dim(axis), *[1] * (-1 - axis)))
    beyond = number(np.iinfo(INT64).max, INT64)
    return reduced("Min", apply("Where", is_found, places, beyond, dtype=INT64), [axis])


def _cumulative(call: Operation) -> Node:
    if call.primitive._kind != "Sum":
        raise NotCompilable("a running product is not compiled")
    x = transposed(call.operands[0], axis := call.from_end(call.primitive.axis))
    return transposed(nodes.CumulativeSum((x,), x.shape, x.dtype), axis)


def _softmax(call: Operation) -> Node:
    [x], axis = call.operands, call.from_end(call.primitive.axis)
    if axis == -1 and not call.primitive.log:
        return nodes.Softmax((x,), x.shape, x.dtype)
    return building.softmax(x, axis, log=call.primitive.log)


def _layer_norm(call: Operation) -> Node:
    shape, axis = call.shape, call.from_end(call.primitive.axis)
    x, *parameters = (converted(operand, FLOAT32) for operand in call.operands)
    x = reshaped(x, (*shape[:axis], times(*shape[axis:])))
    result = reshaped(nodes.Norm((x,), x.shape, FLOAT32, True, call.primitive.epsilon), shape)
    for function, weights in zip(("Multiply", "Add"), parameters, strict=False):
        result = apply(function, result, weights)
    return converted(result, call.dtype)


def _product(call: Operation, a: Node, b: Node) -> Node:
    if a.dtype not in (FLOAT32, *HALVES):
        raise NotCompilable(f"a product of {a.dtype} matrices is not compiled")
    if a.dim(-1) != b.dim(-2):
        raise NotCompilable("its operands' sizes may not fit together")
    shape = (*building.broadcast_shape(a.shape[:-2], b.shape[:-2]), a.dim(-2), b.dim(-1))
    if a.dim(-1) in (0, 1):
        return apply("Multiply", a, b) if a.dim(-1) else broadcast(number(0, a.dtype), shape)
    call.require_within(0, a.dim(-1))
    return nodes.MatMul((a, b), shape, a.dtype)


def _matmul(call: Operation) -> Node:
    a, b = call.operands
    b = reshaped(b, (b.dim(-1), 1)) if len(call.operand_shape(1)) == 1 else b
    return reshaped(_product(call, a, b), call.shape)


def _einsum(call: Operation) -> Node:
    given, result = call.primitive.equation.split("->")
    terms = given.split(",")
    is_product = len(terms) == 2 and set(terms[0]) ^ set(terms[1]) <= set(result)
    if not is_product or any(len(set(term)) < len(term) for term in terms):
        raise NotCompilable("an Einsum that is not a product of two tensors is not compiled")
    left, right = terms
    stack = [x for x in result if x in left and x in right]
    inner = [x for x in left if x not in result]
    rows, columns = ([x for x in result if x not in other] for other in (right, left))

    def arranged(at: int, *groups: list[str]) -> Node:
        order = [terms[at].index(x) - len(terms[at]) for group in groups for x in group]
        dims = dict(zip(terms[at], call.operand_shape(at), strict=True))
        merged = [times(*(dims[x] for x in group)) for group in groups]
        return reshaped(permuted(call.operands[at], order), merged)

    each = [[x] for x in stack]
    a, b = arranged(0, *each, rows, inner), arranged(1, *each, inner, columns)
    letters = stack + rows + columns
    split = reshaped(_product(call, a, b), [call.shape[result.index(x)] for x in letters])
    return permuted(split, [letters.index(x) - len(letters) for x in result])


_RULES: dict[type, Callable[[Operation], Node]] = {
    elementwise.Elementwise: _map,
    elementwise.Where: _map,
    casts.Cast: _map,
    casts.Bitcast: _map,
    movement.Reshape: _reshape,
    movement.Squeeze: _reshape,
    movement.Transpose: _transpose,
    movement.Expand: lambda call: broadcast(call.operands[0], call.shape),
    movement.Range: lambda call: nodes.Iota((), call.shape, INT64),
    movement.Concat: lambda call: joined(call.operands, call.from_end(call.primitive.axis)),
    movement.Check: _check,
    movement.Pad: _pad,
    indexing.Index: lookups.index,
    indexing.TakeAlong: lookups.take_along,
    reductions.Reduce: _reduce,
    reductions.Cumulative: _cumulative,
    layers.Softmax: _softmax,
    layers.LayerNorm: _layer_norm,
    layers.MatMul: _matmul,
    layers.Einsum: _einsum,
    layers.Conv: sliding.convolution,
    layers.Pool: sliding.pool,
}
