"""Compile a model with its fused regions, and keep them from slowing small calls down."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import onnx_ir as ir

from tensorwright._engines.fused import FusedEngine
from tensorwright._engines.protocol import Settings
from tensorwright._onnx.nodes import dims, is_heavy
from tensorwright._planning.fusion.networks import network_nodes, producers
from tensorwright._planning.fusion.regions import (
    LEAST_WORK,
    Candidate,
    fixed_size,
    paying_candidates,
    stages,
)
from tensorwright._planning.fusion.two_plans import TwoPlans, fused_or_plain
from tensorwright._planning.program import Program, Region

_MOST_BYTES_HELD_TWICE = 1 << 24
_LEAST_SHARE_OF_WEIGHTS = 1 / 1000
"""Less work than this for each weight saves too little to pay for waking the network's threads."""
_REASON = "compiled loops do this arithmetic without storing each node's result"

Build = Callable[[Sequence[Region]], Program]
"""Compiles a model, with each region as a part of its own."""


def compile_with_regions(model: ir.Model, settings: Settings, build: Build) -> Program:
    """Plan `model`, giving the fused engine what it runs faster."""
    graph = model.graph
    stored = [x for value in graph.initializers.values() if (x := value.const_value) is not None]
    light = sum(tensor.nbytes for tensor in stored) <= _MOST_BYTES_HELD_TWICE
    found = paying_candidates(graph) if settings.device == "cpu" else []
    if found and not light:
        found = _worth_a_cut(graph, found, sum(tensor.size for tensor in stored))
    if not found:
        return build(())
    with_regions = partial(build, [_region(stage) for stage in stages(found)])
    if not any(each.pays and each.work_per_position >= LEAST_WORK for each in found):
        if light and (least_sizes := _least_sizes(graph, found)):
            return TwoPlans(build(()), with_regions, least_sizes)
        if light or not any(map(is_heavy, graph)):
            return build(())
    # Every call is long enough to hide a cut, so one plan does.
    return fused_or_plain(with_regions, partial(build, ()))


def _worth_a_cut(graph: ir.Graph, found: Sequence[Candidate], weights: int) -> list[Candidate]:
    """What follows a network grows with the network's own work, so a small share stays small."""
    network = network_nodes(graph)
    return [
        each
        for each in found
        if each.work_per_position >= min(weights * _LEAST_SHARE_OF_WEIGHTS, LEAST_WORK)
        or all(network.isdisjoint(producers(node)) for node in each.nodes)
    ]


def _least_sizes(graph: ir.Graph, found: Sequence[Candidate]) -> dict[str, int]:
    """For each dynamic input, how many elements it has in the smallest call worth fusing."""
    positions = LEAST_WORK / max(1, *(each.work_per_position for each in found))
    return {
        value.name or "": math.ceil(positions * fixed_size(sizes))
        for value in graph.inputs
        if isinstance(value.type, ir.TensorType)
        and ((sizes := dims(value)) is None or (None in sizes and 0 not in sizes))
    }


def _region(stage: Sequence[Candidate]) -> Region:
    return Region(tuple(node for each in stage for node in each.nodes), FusedEngine(), _REASON)
