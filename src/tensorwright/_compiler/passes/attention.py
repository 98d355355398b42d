"""Recognising attention: `softmax(f(q @ k)) @ v`, for any element-wise `f`.

Scales, masks, biases and soft caps are all just `f`, which the kernel computes score by score.
"""

import math

from tensorwright._compiler.graph import building
from tensorwright._compiler.graph.building import apply, number, split_operands, transposed
from tensorwright._compiler.graph.nodes import (
    Attention,
    Map,
    MatMul,
    Node,
    Number,
    Reduce,
    Reshape,
    Scores,
    Softmax,
    Source,
    View,
    Zeroes,
)
from tensorwright._compiler.graph.traversal import with_operands

WIDEST_HEAD = 256
_DEEPEST = 8


def as_attention(node: Node) -> Node | None:
    if not isinstance(node, MatMul) or not _is_head_width(node.dim(-1)):
        return None
    (weights, zeroes), values = _without_guard(node.operands[0]), node.operands[1]
    if not isinstance(weights, Softmax):
        return None
    [logits] = weights.operands
    products = _products(logits, logits.shape, _DEEPEST)
    if len(products) != 1 or not _is_head_width(products[0].operands[0].dim(-1)):
        return None
    logits = _replaced(logits, products[0], _scores(products[0]), _DEEPEST)
    values, group = _ungrouped(values)
    return Attention((logits, values), node.shape, node.dtype, group, zeroes)


def _without_guard(weights: Node) -> tuple[Node, Zeroes]:
    """The weights before a `where` that replaces a fully masked query's NaN by 0."""
    match weights.operands if isinstance(weights, Map) and weights.function == "Where" else ():
        case [Map(function="IsNan", operands=[tested]), Number(value=0), kept] if tested is kept:
            return kept, "every NaN"
        case [
            Reduce(kind="Max", reduced=(-1,), operands=[test]),
            Softmax() as kept,
            Number(value=0),
        ]:
            for tested, hidden in split_operands(test, "NotEqual"):
                if (tested,) == kept.operands and getattr(hidden, "value", None) == -math.inf:
                    return kept, "masked queries"
    return weights, "nothing"


def _is_head_width(size: object) -> bool:
    return isinstance(size, int) and 0 < size <= WIDEST_HEAD


def _products(node: Node, shape: object, depth: int) -> list[Node]:
    """The products that an element-wise expression reads at its full shape."""
    if isinstance(node, MatMul):
        return [node] if node.shape == shape else []
    operands = node.operands if depth and isinstance(node, Map) else ()
    return list({found: None for x in operands for found in _products(x, shape, depth - 1)})


def _replaced(node: Node, old: Node, new: Node, depth: int) -> Node:
    if node is old:
        return new
    if not (depth and isinstance(node, Map)):
        return node
    operands = tuple(_replaced(x, old, new, depth - 1) for x in node.operands)
    if operands != node.operands and node.function == "Divide":
        scaled, factor = _unscaled(with_operands(node, operands))
        if factor != 1:
            return apply("Multiply", scaled, number(factor))
    return with_operands(node, operands)


def _scores(product: Node) -> Node:
    """Scales on the queries and the keys move to the scores, which saves storing either again."""
    (queries, first), (keys, second) = map(_unscaled, product.operands)
    keys, third = _unscaled(transposed(keys))
    keys, group = _ungrouped(keys)
    scores, scale = (
        Scores((queries, keys), product.shape, product.dtype, group),
        first * second * third,
    )
    return scores if scale == 1 else apply("Multiply", scores, number(scale))


def _unscaled(node: Node) -> tuple[Node, float]:
    """The node without a constant factor, and the factor. An extreme one stays where it is."""
    candidates = [
        (x, y.value) for x, y in split_operands(node, "Multiply") if isinstance(y, Number)
    ]
    match node:
        case Map(function="Divide", operands=[x, Number(value=divisor)]) if divisor:
            candidates.append((x, 1 / divisor))
    return next(((x, factor) for x, factor in candidates if 1e-4 < abs(factor) < 1e4), (node, 1))


def _ungrouped(node: Node) -> tuple[Node, int]:
    """The heads behind ones that were each repeated, and how often."""
    match node:
        case Reshape(operands=[View() as wide]) if wide.shape[-2:] == node.shape[-2:]:
            group, distinct = wide.dim(-3), building.unbroadcast(wide)
            is_repeat = distinct.dim(-3) == 1 and distinct.shape[-2:] == node.shape[-2:]
            if is_repeat and isinstance(group, int) and wide.shape[:-4] == node.shape[:-3]:
                shape = (*distinct.shape[:-3], *node.shape[-2:])
                sources = [Source(axis + (axis < -3)) for axis in distinct.axes]
                return building.view(distinct, shape, sources), group
    return node, 1
