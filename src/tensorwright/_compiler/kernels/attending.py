"""What attention's two methods share: that for many queries, and that for a single one."""

from __future__ import annotations

from dataclasses import dataclass

from tensorwright._compiler.graph.nodes import Attention, Scores
from tensorwright._compiler.kernels.frame import Coordinates, Row
from tensorwright._compiler.kernels.kernel import Kernel
from tensorwright._compiler.kernels.layouts import Layout
from tensorwright._compiler.llvm.assembly import Register, select


@dataclass(frozen=True, eq=False)
class Attending(Kernel):
    """The expression gives the logits. The layouts have adjacent features."""

    node: Attention
    scores: Scores
    queries: Layout
    keys: Layout
    values: Layout
    bounds: tuple[Layout, ...]
    """Those of the node's last three operands, if it has them."""

    def tokens_of(
        self, row: Row, layout: Layout, heads: Coordinates, group: int, first: Register
    ) -> tuple[Register, Register]:
        """Where a head's token `first` is, and the bytes from one token to the next."""
        shared = {axis: x / group if axis == -3 else x for axis, x in heads.items()}
        return row.address(layout, {**shared, -2: first}), row.stride(layout, -2)

    def without_nan(self, x: Register) -> Register:
        return select(x.is_nan(), 0, x) if self.node.zeroes == "every NaN" else x

    def scale_for(self, total: Register) -> Register:
        """What makes weights with this total add up to 1."""
        scale = total.like(1) / total
        if self.node.zeroes == "nothing":
            return scale
        return self.without_nan(select(total.equals(0), 0, scale))
