"""Cutting a graph into as few parts as can run one after another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import onnx_ir as ir

from tensorwright._base.errors import ModelError
from tensorwright._onnx.nodes import opsets, overlap, reads

Place = TypeVar("Place")
_BEAM = 4


@dataclass(frozen=True)
class NodeGroup(Generic[Place]):
    """Nodes that stay together, and the places where they may run, best first."""

    nodes: tuple[ir.Node, ...]
    places: tuple[Place, ...]


@dataclass(frozen=True)
class _Progress(Generic[Place]):
    """The last parts of a plan."""

    parts: tuple[tuple[Place, list[int]], ...]
    waiting: list[int]
    """For each group, how many of its readers are not yet in a part."""
    ready: list[int]
    """The groups that are in no part, and whose readers all are."""
    placed: int


def partition(groups: Sequence[NodeGroup[Place]]) -> list[tuple[Place, list[NodeGroup[Place]]]]:
    """Join groups, given in order, into parts. A group leaves its best place only to save one."""
    strict = _search([NodeGroup(group.nodes, group.places[:1]) for group in groups])
    flexible = len(strict) > 1 and any(len(group.places) > 1 for group in groups)
    parts = min(strict, _search(groups), key=len) if flexible else strict
    return [(place, [groups[index] for index in sorted(members)]) for place, members in parts]


def _search(groups: Sequence[NodeGroup[Place]]) -> list[tuple[Place, list[int]]]:
    """A beam search that adds one part at a time, each as large as its place allows.

    It goes from the last part to the first, so that a node which only prepares a weight, and so
    could run at any time, lands in the part that reads its result.
    """
    first_places = {group.places[0] for group in groups}
    if len(first_places) == 1 and opsets(node for group in groups for node in group.nodes):
        return [(first_places.pop(), list(range(len(groups))))]
    spans = [opsets(group.nodes) for group in groups]
    sources = _sources(groups)
    waiting = [0] * len(groups)
    for read in sources:
        for source in read:
            waiting[source] += 1

    def extend(progress: _Progress[Place], place: Place) -> _Progress[Place]:
        waiting, stack = progress.waiting.copy(), progress.ready.copy()
        members: list[int] = []
        left, span = [], overlap([])
        while stack:
            index = stack.pop()
            shared = overlap([span, spans[index]])
            if place not in groups[index].places or (members and not shared):
                left.append(index)
                continue
            members.append(index)
            span = shared
            for source in sources[index]:
                waiting[source] -= 1
                if not waiting[source]:
                    stack.append(source)
        parts = ((place, members), *progress.parts)
        return _Progress(parts, waiting, left, progress.placed + len(members))

    ready = [index for index, count in enumerate(waiting) if not count]
    beam: list[_Progress[Place]] = [_Progress((), waiting, ready, 0)]
    while beam[0].placed < len(groups):
        extended = [
            extend(progress, place)
            for progress in beam
            for place in dict.fromkeys(p for index in progress.ready for p in groups[index].places)
        ]
        if not extended:
            raise ModelError("The graph's parts depend on one another in a circle.")
        distinct = {frozenset(progress.ready): progress for progress in reversed(extended)}
        beam = sorted(distinct.values(), key=lambda progress: -progress.placed)[:_BEAM]
    return list(beam[0].parts)


def _sources(groups: Sequence[NodeGroup[Place]]) -> list[set[int]]:
    """For each group, the others whose results it reads."""
    maker = {
        value: index
        for index, group in enumerate(groups)
        for node in group.nodes
        for value in node.outputs
    }
    return [
        {maker[value] for node in group.nodes for value in reads(node) if value in maker} - {index}
        for index, group in enumerate(groups)
    ]
