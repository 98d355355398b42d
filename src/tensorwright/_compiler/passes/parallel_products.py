"""Merging dense layers that read the same input, such as attention's three projections."""

from collections import defaultdict

import numpy as np

from tensorwright._base.mapping import release
from tensorwright._compiler.graph import building
from tensorwright._compiler.graph.block_weights import BlockWeights
from tensorwright._compiler.graph.nodes import Dense, Map, Node, plus, resized
from tensorwright._compiler.graph.traversal import Outputs, ordered, rebuild, users_of
from tensorwright._compiler.llvm.types import FLOAT32
from tensorwright._compiler.passes.simplify import simplified


def merge_parallel_products(outputs: Outputs) -> Outputs:
    """A layer that an element-wise function follows stays alone, to take that as its epilogue."""
    everything = ordered(outputs.values())
    users = users_of(everything)
    siblings: dict[Node, list[Node]] = defaultdict(list)
    for node in everything:
        if _has_float_weights(node) and not any(isinstance(user, Map) for user in users[node]):
            siblings[node.operands[0]].append(node)
    merged: dict[Node, Node] = {}

    def make(original: Node, node: Node) -> Node:
        layers = siblings.get(original.operands[0], []) if isinstance(node, Dense) else []
        if len(layers) < 2 or original not in layers:
            return node if node is original else simplified(node)
        if layers[0] not in merged:
            merged[layers[0]] = _merged(node.operands[0], layers)
        start = plus(*(layer.dim(-1) for layer in layers[: layers.index(original)]))
        return building.sliced(merged[layers[0]], -1, start, node.dim(-1))

    return rebuild(outputs, make)


def _has_float_weights(node: Node) -> bool:
    """Joining a file's integers would widen them."""
    is_float = isinstance(node, Dense) and node.dtype == FLOAT32
    return is_float and not isinstance(node.operands[1], BlockWeights)


def _merged(x: Node, layers: list[Node]) -> Node:
    widths = tuple(layer.width for layer in layers)

    def joined(position: int) -> Node:
        parts = [layer.operands[position] for layer in layers]
        leading = building.fixed_shape(parts[0].shape[:-1])
        key = building.content_key("merged", widths, *parts)

        def read() -> np.ndarray:
            arrays = list(map(building.array_of, parts))
            pairs = zip(arrays, widths, strict=True)
            whole = np.concatenate([np.broadcast_to(a, (*leading, n)) for a, n in pairs], axis=-1)
            for array in arrays:
                release(array)
            return whole

        return building.constant((*leading, sum(widths)), x.dtype, read, key)

    return Dense((x, joined(1), joined(2)), resized(layers[0].shape, -1, sum(widths)), x.dtype)
