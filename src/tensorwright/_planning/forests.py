"""The compiler's claims on a model's tree ensembles, and on a classifier's labels."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from tensorwright._engines.fused.forests import ForestRegion, forest_regions, label_regions
from tensorwright._engines.protocol import Executable, Settings
from tensorwright._model.prepared import PreparedModel
from tensorwright._onnx.ensembles import ensembles_in
from tensorwright._onnx.extraction import fed_to
from tensorwright._planning.program import Claim, Notes, operators_of


def forest_claims(model: PreparedModel) -> tuple[Claim, ...]:
    """A claim for each forest. It pays in every call."""
    # Preparing a model is slow on large forests, and is needed only to learn their inputs' types.
    source = model.original
    if any(x.inputs[0] and x.inputs[0].dtype is None for x in ensembles_in(source.graph)):
        source = model.prepared
    return tuple(map(_claim, forest_regions(source.graph)))


def label_claims(graph: ir.Graph) -> list[Claim]:
    """A claim for each lookup of a label. It pays where a network would leave nothing else."""
    return list(map(_claim, label_regions(graph)))


def _claim(forest: ForestRegion) -> Claim:
    def build(outputs: Sequence[str], settings: Settings) -> tuple[Executable, Notes]:
        return forest.compile(settings), {"compiled": [forest.reason]}

    nodes = [node for node in forest.graph if node in forest.members]
    inputs = tuple(x.name or "" for x in fed_to(nodes))
    offers = frozenset(x.name for node in nodes for x in node.outputs if x.name)
    return Claim(operators_of(forest.graph, forest.members), inputs, offers, build)
