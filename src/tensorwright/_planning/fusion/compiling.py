"""Compile a model with its fused regions, and keep them from slowing small calls down."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import onnx_ir as ir

from tensorwright._engines.fused import FusedEngine
from tensorwright._engines.protocol import Executable, Settings
from tensorwright._onnx.nodes import dims, is_heavy
from tensorwright._planning.fusion.regions import (
    LEAST_WORK,
    Candidate,
    fixed_size,
    paying_candidates,
    stages,
)
from tensorwright._planning.fusion.switch import Switch, TwoPlans, fused_or_plain
from tensorwright._planning.program import Program, Region

_MOST_BYTES_HELD_TWICE = 1 << 24
_REASON = "compiled loops do this arithmetic without storing each node's result"

Build = Callable[[Sequence[Region]], Program]
"""Compiles a model, with each region as a part of its own."""


def compile_with_regions(
    model: ir.Model, settings: Settings, planner: Callable[[ir.Model, Settings], Build]
) -> Program:
    """Plan `model`, giving the fused engine what it runs faster."""
    graph, build = model.graph, planner(model, settings)
    found = paying_candidates(graph) if settings.device == "cpu" else []
    if not found:
        return build(())
    stored = (value.const_value for value in graph.initializers.values())
    light = sum(tensor.nbytes for tensor in stored if tensor is not None) <= _MOST_BYTES_HELD_TWICE
    if not _always_large(found):
        if light and (least_sizes := _least_sizes(graph, found)):
            regions = [_region(stage) for stage in stages(found)]
            return TwoPlans(build(()), partial(build, regions), least_sizes)
        if light or not any(map(is_heavy, graph)):
            return build(())
    # Every call is long enough to hide a cut, so one plan does, and each region chooses by itself.
    regions = [
        _region(stage) if _always_large(stage) else _region_for_large_calls(stage, planner)
        for stage in stages(found)
    ]
    return fused_or_plain(partial(build, regions), partial(build, ()))


def _always_large(found: Sequence[Candidate]) -> bool:
    return any(each.pays and each.work_per_position >= LEAST_WORK for each in found)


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


def _region_for_large_calls(
    stage: Sequence[Candidate], planner: Callable[[ir.Model, Settings], Build]
) -> Region:
    reason = f"{_REASON}; a native engine stands in when the tensors are small"
    return replace(_region(stage), engine=_FusedWhenLarge(stage, planner), reason=reason)


@dataclass(eq=False)
class _FusedWhenLarge:
    stage: Sequence[Candidate]
    planner: Callable[[ir.Model, Settings], Build]
    name: str = FusedEngine.name

    def compile(self, model: ir.Model, settings: Settings) -> Executable:
        # Small tensors gain nothing from threads, whose spinning would slow the other parts.
        plain = self.planner(model, replace(settings, threads=1, streams=1))(())
        fused = partial(FusedEngine().compile, model, settings)
        return Switch[Executable](plain, fused, _least_sizes(model.graph, self.stage))
