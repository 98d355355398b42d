"""Planning the arena: buffers whose lives do not overlap share memory.

Sizes are not known until a call, but most are a number times one *extent*, such as the count of
tokens. Buffers of one extent are laid out in units of it, in a region of their own.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from tensorwright._compiler.llvm.types import CACHE_LINE

B = TypeVar("B", bound=Hashable)


class Need(NamedTuple):
    """A buffer takes `units` bytes for each unit of `extent`."""

    extent: Hashable
    units: int


def plan_memory(
    uses: Sequence[Sequence[B]], needs: Mapping[B, Need]
) -> tuple[dict[B, int], dict[Hashable, int]]:
    """Each buffer's offset and each region's size, from the buffers that each step uses."""
    last_use = {buffer: step for step, used in enumerate(uses) for buffer in used}
    offsets: dict[B, int] = {}
    regions: dict[Hashable, int] = {}
    live: list[B] = []
    for step, used in enumerate(uses):
        for buffer in (x for x in used if x in needs and x not in offsets):
            extent, units = needs[buffer]
            taken = sorted((offsets[x], needs[x].units) for x in live if needs[x].extent == extent)
            offsets[buffer] = _first_gap(taken, units)
            regions[extent] = max(regions.get(extent, 0), offsets[buffer] + units)
            live.append(buffer)
        live = [buffer for buffer in live if last_use[buffer] > step]
    return offsets, regions


def _first_gap(taken: list[tuple[int, int]], units: int) -> int:
    alignment, start = CACHE_LINE if units >= CACHE_LINE else 8, 0
    for offset, size in taken:
        if start + units <= offset:
            break
        start = max(start, -(-(offset + size) // alignment) * alignment)
    return start
