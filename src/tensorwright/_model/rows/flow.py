"""`Flow`: how one value depends on the rows of a batch."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from tensorwright._graph import Op
from tensorwright._model.rows.axes import Place
from tensorwright._primitives.sizes import Dim


class Reach(IntEnum):
    """How far a value's elements look beyond their own row. A result has its operands' furthest."""

    OWN = 0
    """Each depends on its own row alone."""
    HIDDEN = 1
    """It passed an operator that we cannot see into."""
    UNCLEAR = 2
    """Neither that nor the opposite is proved."""
    DISPLACED = 3
    """It is another row's value, or depends on the row's position or on the number of rows."""
    MIXED = 4
    """It is computed from several rows."""


class Flow(NamedTuple):
    """A value that is the same in every batch has no flow."""

    reach: Reach
    cause: Op | None = None
    """The op that gave it this reach."""
    place: Place | None = None
    stride: Dim = None
    """For row numbers: each element is `row * stride`, plus any offset."""
    offset: Reach | None = None
    """`OWN` if an offset is under the stride, and `HIDDEN` if the inputs' sizes decide that."""

    def at_least(self, reach: Reach, cause: Op) -> Flow:
        """The flow after an op that reaches this far."""
        return self if self.reach >= reach else Flow(reach, cause, self.place)

    def at_most(self, reach: Reach) -> Flow:
        """The flow of a value that only has a bearing on another, such as on its size."""
        return Flow(min(self.reach, reach), self.cause)

    def at(self, place: Place | None) -> Flow:
        """The flow once the rows lie elsewhere."""
        return Flow(self.reach, self.cause, place)


def joined(flows: Iterable[Flow | None], op: Op, clash: Reach = Reach.MIXED) -> Flow | None:
    """The flow of a result from what each operand gives it.

    Rows on two axes, as in `x @ x.T`, pair each row with every other. That has the reach `clash`.
    """
    present = [flow for flow in flows if flow is not None]
    if len(present) < 2:
        return present[0].at(present[0].place) if present else None
    furthest = max(present, key=lambda flow: flow.reach)
    places = {flow.place for flow in present if flow.place is not None}
    if len(places) < 2:
        return furthest.at(next(iter(places), None))
    if len(axes := {place.axis for place in places}) > 1:
        return furthest.at_least(clash, op).at(None)
    return furthest.at_least(Reach.UNCLEAR, op).at(Place(axes.pop(), None))
