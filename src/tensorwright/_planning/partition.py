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
class Unit(Generic[Place]):
    """Nodes that stay together, and the places where they may run, best first."""

    nodes: tuple[ir.Node, ...]
    places: tuple[Place, ...]


@dataclass(frozen=True)
class _Progress(Generic[Place]):
    parts: tuple[tuple[Place, list[int]], ...]
    waiting: list[int]
    """For each unit, how many of its readers are not yet in a part."""
    ready: list[int]
    placed: int


def partition(units: Sequence[Unit[Place]]) -> list[tuple[Place, list[Unit[Place]]]]:
    """Group units, given in order, into parts. One leaves its best place only to save a part."""
    strict = _search([Unit(unit.nodes, unit.places[:1]) for unit in units])
    flexible = len(strict) > 1 and any(len(unit.places) > 1 for unit in units)
    parts = min(strict, _search(units), key=len) if flexible else strict
    return [(place, [units[index] for index in sorted(members)]) for place, members in parts]


def _search(units: Sequence[Unit[Place]]) -> list[tuple[Place, list[int]]]:
    """Fill parts from the last to the first, so that work on weights stays beside its reader."""
    first_places = {unit.places[0] for unit in units}
    if len(first_places) == 1 and opsets(node for unit in units for node in unit.nodes):
        return [(first_places.pop(), list(range(len(units))))]
    spans = [opsets(unit.nodes) for unit in units]
    sources = _sources(units)
    waiting = [0] * len(units)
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
            if place not in units[index].places or (members and not shared):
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
    while beam[0].placed < len(units):
        extended = [
            extend(progress, place)
            for progress in beam
            for place in dict.fromkeys(p for index in progress.ready for p in units[index].places)
        ]
        if not extended:
            raise ModelError("The graph's parts depend on one another in a circle.")
        distinct = {frozenset(progress.ready): progress for progress in reversed(extended)}
        beam = sorted(distinct.values(), key=lambda progress: -progress.placed)[:_BEAM]
    return list(beam[0].parts)


def _sources(units: Sequence[Unit[Place]]) -> list[set[int]]:
    """For each unit, the others whose results it reads."""
    maker = {
        value: index
        for index, unit in enumerate(units)
        for node in unit.nodes
        for value in node.outputs
    }
    return [
        {maker[value] for node in unit.nodes for value in reads(node) if value in maker} - {index}
        for index, unit in enumerate(units)
    ]
