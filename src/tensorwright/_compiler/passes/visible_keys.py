"""Finding the keys that each query can see, so that attention skips those that its mask hides.

A sliding window then costs in proportion to its width, and a causal mask halves the work. The range
is computed from the mask's values in each call, once for all the layers that share the mask.

A skipped key must have had a weight of exactly 0, and must not have held a NaN that would have
spread. So keys are skipped only if the layer's values are finite and its scores are moderate.
"""

from dataclasses import replace

from tensorwright._compiler.graph.building import apply, number, reduced, size_value, sliced
from tensorwright._compiler.graph.nodes import (
    Attention,
    Iota,
    Map,
    Node,
    Number,
    Scores,
    known,
    plus,
    times,
)
from tensorwright._compiler.graph.traversal import Outputs, ordered, rewrite
from tensorwright._compiler.llvm.types import BOOL, INT64
from tensorwright._compiler.passes.simplify import simplify
from tensorwright._primitives import sizes

_LARGEST_SCORE = 1e7
_HIDING_GAP = 1e8
"""A key is hidden if its mask is this far below the highest one of its query."""
_FEWEST_KEYS = 128


def bound_visible_keys(outputs: Outputs) -> Outputs:
    bounded = rewrite(outputs, _with_bounds)
    # The layers' bounds are equal nodes, which this merges.
    return outputs if bounded == outputs else simplify(bounded)


def _with_bounds(node: Node) -> Node | None:
    if not isinstance(node, Attention):
        return None
    logits, values = node.operands
    count = logits.dim(-1)
    if (isinstance(count, int) and count < _FEWEST_KEYS) or not (found := _mask_of(logits)):
        return None
    scores, mask, slope = found
    if mask.shape != logits.shape[-2:] or len(mask.shape) < 2:
        return None
    floor = apply("Subtract", reduced("Max", mask, [-1]), number(_HIDING_GAP))
    is_hidden, positions = apply("Less", mask, floor, dtype=BOOL), Iota((), (count,), INT64)
    first = reduced("Min", apply("Where", is_hidden, size_value(count), positions), [-1])
    last = reduced("Max", apply("Where", is_hidden, number(0, INT64), positions), [-1])
    queries, keys = scores.operands
    is_safe = _is_moderate(queries, keys, values, slope)
    return replace(node, operands=(logits, values, first, last, is_safe))


def _mask_of(logits: Node) -> tuple[Node, Node, float] | None:
    """The scores, the logits for scores of 0, and how fast the logits can grow with the scores."""
    found: dict[Node, tuple[Node | None, float]] = {}  # `None` stands for a mask of zeros.
    scores = logits
    for node in ordered([logits], lambda x: not isinstance(x, Map)):
        if isinstance(node, Scores):
            scores, found[node] = node, (None, 1)
        elif isinstance(node, Map) and not found.keys().isdisjoint(node.operands):
            if (
                step := _without_scores(node, [found.get(x, (x, 0)) for x in node.operands])
            ) is None:
                return None
            found[node] = step
    mask, slope = found[logits]
    return None if mask is None else (scores, mask, slope)


def _without_scores(
    node: Map, operands: list[tuple[Node | None, float]]
) -> tuple[Node | None, float] | None:
    match node.function, operands:
        case "Add", [(x, slope), (y, other)]:
            return apply("Add", x, y) if x and y else x or y, slope + other
        case "Where", [(Node() as condition, 0), (x, slope), (y, other)]:
            return apply("Where", condition, x or number(0), y or number(0)), max(slope, other)
        case "Multiply", [(None, slope), (Number() as x, 0)] | [(Number() as x, 0), (None, slope)]:
            return None, slope * abs(x.value)
        case "Tanh", [(None, slope)]:
            return None, slope
    return None


def _is_moderate(queries: Node, keys: Node, values: Node, slope: float) -> Node:
    def peak(x: Node) -> Node:
        return reduced("Max", apply("Abs", x), x.axes)

    if (count := keys.dim(-2)) != queries.dim(-2):
        # A pass over a cache would cost a single query as much as it could save. So it then reads
        # no keys, whose peak of -inf fails the test.
        others = known(sizes.maximum(plus(queries.dim(-2), -1), 0))
        count = known(sizes.minimum(count, times(count, others)))
        keys, values = (sliced(x, -2, 0, count) for x in (keys, values))
    bound = apply("Multiply", peak(queries), peak(keys))
    bound = apply("Add", bound, apply("Multiply", peak(values), number(0)))  # NaN, if not finite.
    limit = _LARGEST_SCORE / (queries.width * max(slope, 1e-6))
    return apply("Less", bound, number(limit), dtype=BOOL)
