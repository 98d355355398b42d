"""Inputs that are read where they lie: strided arrays, and the caches of a decoder."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.building import sliced
from tensorwright._compiler.graph.nodes import SHORT_AXIS, Node, NotCompilable, Shape, times
from tensorwright._compiler.graph.traversal import ordered
from tensorwright._compiler.llvm.types import FLOAT32
from tensorwright._compiler.network import Network
from tensorwright._primitives.sizes import Size


class Placement(NamedTuple):
    """Where a row of an input lies, in elements. Each call gives every row's `symbols`."""

    symbols: tuple[str, ...]
    strides: Shape
    offset: Size = 0
    appends: frozenset[Node] = frozenset()
    """The `Concat`s that write their second operand right after the input's own elements."""


def strided(name: str, steps: Sequence[int]) -> Placement:
    """A short last stride is compiled in, so that whole vectors can be loaded."""
    fixed = steps[-1:] if 0 <= steps[-1] <= SHORT_AXIS else ()
    symbols = tuple(f"stride {axis} of {name}" for axis in range(len(steps) - len(fixed)))
    return Placement(symbols, (*symbols, *fixed))


def cache(network: Network, name: str) -> Placement:
    """Each row has an array of its own, `[slots, heads, capacity, width]`, counted from address 0.

    The network must append the same number of positions to every slot, or to none.
    """
    match network.input_shapes.get(name):
        case [rows, int() as slots, int() as heads, _, int() as width] if rows == network.batch:
            start, capacity = f"start of {name}", f"capacity of {name}"
        case _:
            raise NotCompilable(f"{name!r} is not [rows, slots, heads, positions, width]")
    if network.input_types[name] != FLOAT32:
        raise NotCompilable(f"{name!r} is not float32")
    appends = [x for x in ordered(network.roots.values()) if _slot_appended_to(x, name) is not None]
    filled = sorted(_slot_appended_to(x, name) or 0 for x in appends)
    if appends and (filled != list(range(slots)) or len({x.shape for x in appends}) > 1):
        raise NotCompilable(f"it does not append to each slot of {name!r} once, and alike")
    strides = times(heads, capacity, width), times(capacity, width), width, 1
    return Placement((start, capacity), strides, start, frozenset(appends))


def _slot_appended_to(node: Node, name: str) -> int | None:
    if not (isinstance(node, nodes.Concat) and node.axis == -2):
        return None
    past = node.operands[0]
    whole = nodes.base_of(past)
    if not (isinstance(whole, nodes.Input) and whole.name == name):
        return None
    slot = past.sources[-4].start if isinstance(past, nodes.View) and whole.dim(-4) != 1 else 0
    wanted = sliced(whole, -4, slot, 1)
    is_slot = (past.shape, past.attributes) == (wanted.shape, wanted.attributes)
    return slot if is_slot and isinstance(slot, int) else None
