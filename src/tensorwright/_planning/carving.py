"""Putting one node in the place of each region, so that the planner sees only what is left."""

from collections.abc import Sequence

import onnx_ir as ir

from tensorwright._onnx.editing import fresh_name
from tensorwright._onnx.preparation import drop_unused
from tensorwright._planning.program import Claim

_DOMAIN = "tensorwright.regions"


def is_region(node: ir.Node) -> bool:
    """Whether the node stands for a region."""
    return node.domain == _DOMAIN


def carve(graph: ir.Graph, claims: Sequence[Claim]) -> dict[ir.Node, Claim]:
    """Edit a prepared graph. Returns the new node of each claim that the outputs still need."""
    values = {x.name: x for x in (*graph.inputs, *(x for node in graph for x in node.outputs))}
    results: dict[Claim, list[ir.Value]] = {}
    for claim in claims:
        results[claim] = []
        for name in sorted(claim.offers & values.keys()):
            old = values[name]
            values[name] = new = ir.Value(name=name, type=old.type, shape=old.shape)
            old.name = fresh_name(name)  # Its node may stay, for the sake of another result.
            old.replace_all_uses_with(new, replace_graph_outputs=True)
            results[claim].append(new)
    nodes = {
        ir.Node(_DOMAIN, "Region", [values[x] for x in claim.inputs], outputs=made): claim
        for claim, made in results.items()
    }
    graph.extend(nodes)
    graph.sort()
    drop_unused(graph)
    return {node: claim for node, claim in nodes.items() if node.graph is graph}
