"""Giving a model's tree ensembles to the compiler."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from tensorwright._engines.fused.ensembles import (
    CompiledEnsemble,
    EnsembleExecutable,
    UnclearEnsemble,
)
from tensorwright._engines.protocol import Executable, Settings
from tensorwright._model.prepared import PreparedModel
from tensorwright._onnx.ensembles import copies_of, ensembles_in
from tensorwright._onnx.types import T, tensor_type
from tensorwright._planning.program import Pipeline, Program, Region, Step, operators_of

_FEATURE_TYPES = (T.FLOAT, T.DOUBLE, T.FLOAT16, T.INT32, T.INT64)


def whole_ensemble(model: PreparedModel, settings: Settings) -> Program | None:
    """A model that is one ensemble and no more. It needs no planning, which is slow on one."""
    graph = model.original.graph
    [node, *others] = ensembles_in(graph)
    [x], copies = node.inputs, copies_of(node)
    is_fed = x is not None and x.is_graph_input() and x.const_value is None
    if others or not is_fed or not copies.keys() >= {*graph.outputs}:
        return None
    if (compiled := _compiled(model, node, "whole")) is None:
        return None
    executable = EnsembleExecutable(compiled, node, settings)
    step = Step(
        "fused", "cpu", executable, (), (), operators_of(graph), {"why": [_reason(compiled)]}
    )
    return Pipeline([step], {}, whole=True)


def ensemble_regions(model: PreparedModel, graph: ir.Graph) -> list[Region]:
    """A region for each ensemble of `graph`, which is the model's, prepared."""
    regions = []
    for node in ensembles_in(graph):
        if compiled := _compiled(model, node, node.name):
            makers = {value.producer() for value in copies_of(node)}
            nodes = tuple(inner for inner in graph if inner in makers)
            regions.append(Region(nodes, _Ready(compiled, node), _reason(compiled)))
    return regions


def _compiled(model: PreparedModel, node: ir.Node, key: str | None) -> CompiledEnsemble | None:
    if tensor_type(node.inputs[0]) not in _FEATURE_TYPES:
        return None
    try:
        return model.shared(("ensemble", key), partial(CompiledEnsemble, node))
    except UnclearEnsemble:
        return None


def _reason(compiled: CompiledEnsemble) -> str:
    method = (
        "across the vector lanes" if compiled.scorer.has_small_trees else "by interleaved walks"
    )
    return f"machine code scores its {compiled.summary}, {method}"


@dataclass(eq=False)
class _Ready:
    """An engine for one region, whose ensemble is compiled already."""

    compiled: CompiledEnsemble
    node: ir.Node
    name: str = "fused"

    def compile(self, model: ir.Model, settings: Settings) -> Executable:
        return EnsembleExecutable(self.compiled, self.node, settings)
