"""Giving a model's tree ensembles to the compiler."""

from __future__ import annotations

import onnx_ir as ir

from tensorwright._engines.fused.forests import forest_regions
from tensorwright._engines.protocol import Settings
from tensorwright._model.prepared import PreparedModel
from tensorwright._planning.program import Pipeline, Program, Region, Step, operators_of


def whole_ensemble(model: PreparedModel, settings: Settings) -> Program | None:
    """A model that is one forest and no more. It needs no planning, which is slow on one."""
    graph = model.original.graph
    found = model.shared("whole forest", lambda: [x for x in forest_regions(graph) if x.is_whole])
    if not found:
        return None
    executable, why = found[0].compile(model.original, settings), {"why": [found[0].reason]}
    step = Step("fused", "cpu", executable, (), (), operators_of(graph), why)
    return Pipeline([step], {}, whole=True)


def ensemble_regions(model: PreparedModel, graph: ir.Graph) -> list[Region]:
    """A region for each ensemble of `graph`, which is the model's, prepared."""
    found = model.shared(("forests", graph), lambda: forest_regions(graph))
    return [Region(region.nodes, region, region.reason) for region in found]
