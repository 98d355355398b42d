"""Functions of one tensor of bytes. They take only 256 values, which can be worked out beforehand.

So a dequantisation and a quantisation that undo each other are dropped, and a costly activation
between them becomes a table. Bytes are also pooled, moved and joined before they become floats.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorwright._compiler.graph import building, nodes
from tensorwright._compiler.graph.building import apply
from tensorwright._compiler.graph.nodes import Concat, Gather, Map, Node, Number, Pool
from tensorwright._compiler.graph.quantized import to_signed, to_unsigned
from tensorwright._compiler.graph.traversal import Outputs, ordered, rewrite
from tensorwright._compiler.llvm.types import INT8, UINT8
from tensorwright._onnx.operators import words

BYTES = (INT8, UINT8)
_CHEAP = words("""Cast Bitcast Xor Add Subtract Multiply Divide Round Clip Relu Minimum Maximum Less
    Where""")
_MOST_CHEAP_FUNCTIONS = 16
"""So many take about as long as a lookup does."""
_LONGEST_CHAIN = 8


def move_bytes(outputs: Outputs) -> Outputs:
    return rewrite(outputs, _moving_bytes)


def _moving_bytes(node: Node) -> Node | None:
    if isinstance(node, Pool) and node.kind == "Max":
        x = node.operands[0]
        values = _values(x, source) if (source := _chain_start(x)).dtype in BYTES else None
        is_increasing = values is not None and (values[1:] >= values[:-1]).all()
        return _under_chain(node) if is_increasing else None
    if not (isinstance(node, Map) and node.dtype in BYTES):
        return None
    start = _chain_start(node)
    if isinstance(start, Concat) and start.dtype not in BYTES:
        parts = (_restarted(node, start, part) for part in start.operands)
        operands = tuple(_moving_bytes(x) or x for x in parts)
        return replace(start, operands=operands, dtype=node.dtype)
    return _restarted(node, start, _moved_as_bytes(start))


def _moved_as_bytes(node: Node) -> Node:
    if not isinstance(node, nodes.View | nodes.Reshape | Gather) or node.dtype in BYTES:
        return node
    moved = replace(node, operands=(_moved_as_bytes(node.operands[0]), *node.operands[1:]))
    return _under_chain(moved) if _chain_start(moved.operands[0]).dtype in BYTES else node


def _under_chain(node: Node) -> Node:
    """A node that picks elements of a function of bytes, as that function of the picked bytes."""
    x, *others = node.operands
    source = _chain_start(x)
    return _restarted(x, source, replace(node, operands=(source, *others), dtype=source.dtype))


def _chain_start(node: Node) -> Node:
    """Where a chain of functions of one operand starts. It goes back as far as bytes."""
    for _ in range(_LONGEST_CHAIN):
        if not (isinstance(node, Map) and all(isinstance(x, Number) for x in node.operands[1:])):
            break
        if (node := node.operands[0]).dtype in BYTES:
            break
    return node


def _restarted(node: Node, old: Node, new: Node) -> Node:
    if node is old or old is new:
        return new if node is old else node
    assert isinstance(node, Map)
    first = _restarted(node.operands[0], old, new)
    return apply(node.function, first, *node.operands[1:], dtype=node.dtype)


def tabulate(outputs: Outputs) -> Outputs:
    origins: dict[Node, Node] = {}  # The earliest bytes that some later ones are a function of.

    def as_table(node: Node) -> Node | None:
        if not (isinstance(node, Map) and node.dtype in BYTES):
            return None
        read = ordered(node.operands, _is_leaf)
        leaves = {x for x in read if _is_leaf(x) and not isinstance(x, Number)}
        found = {origins.get(x, x) for x in leaves}
        if len(found) != 1 or (origin := found.pop()).dtype not in BYTES:
            return None
        source = leaves.pop() if len(leaves) == 1 else origin
        result = _cheapest(node, source)
        if result is not source:
            origins[result] = origin
        return result

    return rewrite(outputs, as_table)


def _is_leaf(node: Node) -> bool:
    return node.dtype in BYTES or not isinstance(node, Map)


def _cheapest(node: Node, source: Node) -> Node:
    if (values := _values(node, source)) is None:
        return node
    if node.dtype == source.dtype and (values == _all_bytes(source)).all():
        return source
    steps = (x for x in ordered([node], lambda x: x is source) if x.operands and x is not source)
    names = [getattr(x, "function", "") for x in steps]
    if len(names) <= _MOST_CHEAP_FUNCTIONS and _CHEAP.issuperset(names):
        return node
    # Attention computes its logits as it goes, and makes no lookups.
    behind = ordered([source], lambda x: not isinstance(x, Map))
    return node if any(isinstance(x, nodes.Scores) for x in behind) else _looked_up(values, source)


def _values(node: Node, source: Node) -> NDArray[Any] | None:
    """The node's value for each byte that `source` may hold, from the least up."""
    known = {source: _all_bytes(source)}
    for x in ordered([node], lambda x: x is source):
        if x is source:
            continue
        operands = [known[y] for y in x.operands]
        if isinstance(x, Gather):
            known[x] = operands[0][operands[1]]
        elif not isinstance(x, Map):
            known[x] = building.array_of(x)
        elif x.function == "Bitcast":
            known[x] = operands[0].view(x.dtype)
        elif (value := building.evaluate(x.function, x.dtype, operands)) is not None:
            known[x] = value
        else:
            return None
    return known[node]


def _looked_up(values: NDArray[Any], source: Node) -> Node:
    is_signed = values.dtype == INT8
    table = building.array_constant(values.view(UINT8) ^ 128 if is_signed else values)
    found = Gather((table, to_unsigned(source)), source.shape, UINT8, (None,))
    return to_signed(found) if is_signed else found


def _all_bytes(source: Node) -> NDArray[Any]:
    return (np.arange(256) + np.iinfo(source.dtype).min).astype(source.dtype)
