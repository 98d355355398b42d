"""Cutting a graph into as few parts as can run one after another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import onnx_ir as ir

from tensorwright._onnx.nodes import opsets, overlap, reads

Place = TypeVar("Place")
_BEAM = 4


@dataclass(frozen=True)
class _Progress(Generic[Place]):
    """The last parts of a plan. Nodes are given by their positions."""

    parts: tuple[tuple[Place, list[int]], ...]
    waiting: list[int]
    """For each node, how many of its readers are not yet in a part."""
    ready: list[int]
    """The nodes that are in no part, and whose readers all are."""
    placed: int


def partition(places: Mapping[ir.Node, Sequence[Place]]) -> list[tuple[Place, list[ir.Node]]]:
    """Join nodes, given in order, into parts. A node leaves its best place only to save one."""
    nodes, choices = list(places), list(places.values())
    parts = _search(nodes, [each[:1] for each in choices])
    if len(parts) > 1 and any(len(each) > 1 for each in choices):
        parts = min(parts, _search(nodes, choices), key=len)
    return [(place, [nodes[index] for index in sorted(members)]) for place, members in parts]


def _search(
    nodes: Sequence[ir.Node], places: Sequence[Sequence[Place]]
) -> list[tuple[Place, list[int]]]:
    """A beam search that adds one part at a time, each as large as its place allows.

    It goes from the last part to the first, so that a node which only prepares a weight, and so
    could run at any time, lands in the part that reads its result.
    """
    first_places = {each[0] for each in places}
    if len(first_places) == 1 and opsets(nodes):
        return [(first_places.pop(), list(range(len(nodes))))]
    spans = [opsets([node]) for node in nodes]
    maker = {value: index for index, node in enumerate(nodes) for value in node.outputs}
    sources = [{maker[value] for value in reads(node) if value in maker} for node in nodes]
    waiting = [0] * len(nodes)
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
            if place not in places[index] or (members and not shared):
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
    while beam[0].placed < len(nodes):
        extended = [
            extend(progress, place)
            for progress in beam
            for place in dict.fromkeys(p for index in progress.ready for p in places[index])
        ]
        distinct = {frozenset(progress.ready): progress for progress in reversed(extended)}
        beam = sorted(distinct.values(), key=lambda progress: -progress.placed)[:_BEAM]
    return list(beam[0].parts)
