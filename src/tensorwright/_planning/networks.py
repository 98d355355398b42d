"""Which models the compiler takes, and what runs the rest of them.

A model goes to the compiler whole if it can. Otherwise the nodes that it refuses may all lie before
the first product, as a convolutional stem does, or after the last, as a sort does. Those become
stages on the other engines.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import onnx_ir as ir

from tensorwright._base.errors import ModelError
from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.nodes import Unsupported
from tensorwright._compiler.graph.translation import Translation
from tensorwright._compiler.graph.traversal import ordered
from tensorwright._compiler.kernels.formats import panel_width
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.network import Network, understand
from tensorwright._compiler.runtime.team import Team
from tensorwright._compiler.runtime.thread_pool import meanwhile
from tensorwright._convert.importing import ImportedGraph
from tensorwright._engines.fused.networks import (
    CompiledNetwork,
    NetworkExecutable,
    compile_routines,
)
from tensorwright._engines.protocol import Settings
from tensorwright._model.prepared import PreparedModel
from tensorwright._onnx.nodes import describe
from tensorwright._planning.program import Pipeline, Program, Step, operators_of
from tensorwright._planning.stages import Stages, cut_into_stages
from tensorwright._planning.suitability import LEAST_WEIGHTS
from tensorwright._planning.unusual_calls import WithUnusualCalls
from tensorwright._primitives import sizes
from tensorwright.dtypes import Variant

_MOST_PADDING_IN_PANELS = 1.5

Plain = Callable[[PreparedModel, Settings], Program]
"""Compiles a model on the other engines."""


class _Verdict(NamedTuple):
    """What the compiler makes of a model: a network, stages around one, or only a reason."""

    network: Network | None = None
    stages: Stages | None = None
    reason: str = ""


def compile_network(model: PreparedModel, settings: Settings, plain: Plain | None) -> Program:
    """The model on the compiler, or `ModelError`. With no `plain`, all of it must be compiled."""
    with meanwhile(partial(compile_routines, settings.precision)):
        verdict = model.shared("network", partial(_judge, model))
    if verdict.stages and plain:
        try:
            return _in_stages(verdict.stages, verdict.reason, settings, plain)
        except ModelError as error:
            raise ModelError(f"{verdict.reason}, and between such nodes {error}") from error
    if verdict.network is None:
        raise ModelError(verdict.reason)
    if plain and (reason := _why_slower(verdict.network, settings)):
        raise ModelError(reason)
    return _whole(model, verdict.network, settings, plain)


def _judge(model: PreparedModel) -> _Verdict:
    graph = usual_graph(model)
    if graph.mismatches:
        return _Verdict(reason=graph.mismatches[0])
    if any(x.dtype is Variant for x in graph.inputs.values()):
        return _Verdict(reason="it takes a sequence, a map or an optional")
    try:
        translation = Translation(graph)
        if not translation.refusals:
            return _Verdict(understand(translation))
    except Unsupported as error:
        return _Verdict(reason=str(error))
    refused = {
        graph.nodes[op]: why for op, why in translation.refusals.items() if op in graph.nodes
    }
    if not refused:
        return _Verdict(reason=f"for an input, {next(iter(translation.refusals.values()))}")
    first, why = next(iter(refused.items()))
    others = f" and {len(refused) - 1} more" if len(refused) > 1 else ""
    return _Verdict(
        None, cut_into_stages(model, graph, refused), f"for {describe(first)}{others}, {why}"
    )


def usual_graph(model: PreparedModel) -> ImportedGraph:
    """The graph for calls in which axes of one name have one size, and `a + b` is that sum.

    Each call is checked against this, so a declared shape still decides no value.
    """
    declared = {
        value.name or "": value.shape for value in model.original.graph.inputs if value.shape
    }
    names = {dim.value for shape in declared.values() for dim in shape if not isinstance(dim, int)}

    def meaning(dim: int | ir.SymbolicDim) -> sizes.Dim:
        if isinstance(dim, int) or dim.value is None:
            return dim if isinstance(dim, int) else None
        terms = re.split(r"\s*\+\s*", dim.value)
        return sizes.add(*terms) if names.issuperset(terms) else dim.value

    dims = {name: tuple(map(meaning, shape)) for name, shape in declared.items()}
    if all(isinstance(dim, int | str | None) for shape in dims.values() for dim in shape):
        graph, found = model.analysis.imported, dict[sizes.Dim, set[sizes.Dim]]()
        for name, shape in dims.items():
            for dim, size in zip(shape, graph.inputs[name]._spec.dims or (), strict=False):
                found.setdefault(dim, set()).add(size)
        if all(len(meanings) == 1 for dim, meanings in found.items() if dim is not None):
            return graph
    return model.analysis.import_with(dims, may_assume=True)


def _why_slower(network: Network, settings: Settings) -> str | None:
    processor = jit.host()
    if not (processor.has("avx2") or processor.is_arm):
        return "this CPU has neither AVX2 nor NEON"
    if network.census[nodes.MatMul]:
        return "it has a product of two computed tensors that is not attention"
    layers = [
        x.operands[1].shape for x in ordered(network.outputs.values()) if isinstance(x, nodes.Dense)
    ]
    shapes = [(k, n) for k, n in layers if isinstance(k, int) and isinstance(n, int)]
    weights, panel = sum(k * n for k, n in shapes), panel_width(processor)
    if weights and (network.census[nodes.Attention] or settings.precision != "float32"):
        return None
    if weights < LEAST_WEIGHTS:
        return "its dense layers are too small to gain"
    if sum(k * -(-n // panel) * panel for k, n in shapes) > weights * _MOST_PADDING_IN_PANELS:
        return "its dense layers are too narrow to gain"
    return None


def _whole(
    model: PreparedModel, network: Network, settings: Settings, plain: Plain | None
) -> Program:
    def build() -> CompiledNetwork:
        team = model.shared_while_used(("team", settings.threads), partial(Team, settings.threads))
        try:
            return CompiledNetwork(network, settings.precision, team)
        except Unsupported as error:
            raise ModelError(str(error)) from error

    compiled = model.shared_while_used(("compiled", settings.precision, settings.threads), build)
    graph = model.original.graph
    defaults = {
        x.name or "": x.const_value.numpy() for x in graph.inputs if x.const_value is not None
    }
    executable = WithUnusualCalls(
        NetworkExecutable(compiled, defaults, settings),
        model,
        plain and partial(plain, model, settings),
    )
    why = "it compiles the whole network to machine code" if plain else "it was asked for by name"
    step = Step(
        "fused", "cpu", executable, (), (), operators_of(graph), {"why": [why], **compiled.notes()}
    )
    return Pipeline([step], {}, whole=True)


def _in_stages(stages: Stages, reason: str, settings: Settings, plain: Plain) -> Program:
    shared, steps = replace(settings, shares_threads=True), []
    network = compile_network(stages.network, settings, plain)
    for stage in filter(None, stages):
        graph = stage.original.graph
        program = network if stage is stages.network else plain(stage, shared)
        engines = " and ".join(Counter(part.engine for part in program.parts))
        inputs, outputs = (
            tuple(x.name or "" for x in side) for side in (graph.inputs, graph.outputs)
        )
        notes = {} if program is network else {"why": [f"the compiler leaves it: {reason}"]}
        steps.append(
            Step(
                engines,
                "cpu",
                program,
                inputs,
                outputs,
                operators_of(graph),
                notes,
                {"plan": program},
            )
        )
    return Pipeline(steps, {})
