"""Rewriting the nodes that an engine refuses into ones that it takes."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from tensorwright._engines.protocol import Engine
from tensorwright._onnx import marks
from tensorwright._onnx.editing import Editor
from tensorwright._onnx.node_rewrites import (
    Rewrite,
    conversions,
    converted,
    expanded,
    in_float64,
    rewrites,
)
from tensorwright._onnx.nodes import dims, is_constant, operator, opsets, subgraphs, walk
from tensorwright._onnx.types import is_legal
from tensorwright._planning.carving import is_region
from tensorwright._planning.control_flow import is_control_flow
from tensorwright._planning.decomposition import decomposed, summed_in_blocks

REWRITE = "tensorwright.rewrite"
"""The key in a node's `meta` that says how it came to be."""
_DEEPEST = 4


def adapted(model: ir.Model, engines: Sequence[Engine]) -> ir.Model:
    """Edit `model` so that each node suits the first of `engines` that can be made to take it."""
    for node in list(walk(model.graph)):
        # Only If, Loop and Scan have their bodies planned, so SequenceMap and the like become one.
        if subgraphs(node) and not is_control_flow(node) and (body := expanded(model, node)):
            _splice(node, "expanded to its definition", body)
    pending = [node for node in walk(model.graph) if not is_region(node)]
    for engine in engines:
        refused = [*filter(engine.refusal, pending)]
        pending = [node for node in refused if not _rewrite(model, node, engine, _DEEPEST)]
    if engines and not opsets(model.graph):
        _unify_opsets(model, engines[0])
    return model


def _rewrite(model: ir.Model, node: ir.Node, engine: Engine, depth: int) -> bool:
    """Replace the node by ones that `engine` takes, through at most `depth` rewrites in a row."""
    if is_control_flow(node) or not depth:
        return False

    def succeeds(rewrite: Rewrite, further: int) -> bool:
        how, fragment = rewrite
        refused = [*filter(engine.refusal, walk(fragment.graph))]
        if suits := all(_rewrite(fragment, inner, engine, further) for inner in refused):
            _splice(node, how, fragment)
        return suits

    def worth_trying(opset: int) -> bool:
        # ONNX's converter is slow, and most refusals hold in every opset.
        written, before = node.version, engine.refusal(node)
        node.version = opset
        after = engine.refusal(node)
        node.version = written
        return after != before

    tried = []
    for conversion in conversions(model, node, worth_trying):
        if succeeds(conversion, 0):
            return True
        tried.append(conversion)
    if any(succeeds(rewrite, depth - 1) for rewrite in _rewrites(model, node)):
        return True
    # The other nodes follow a converted one to its opset, so a conversion that helps only together
    # with a further rewrite is the last resort.
    return depth > 1 and any(succeeds(conversion, 1) for conversion in tried)


def _rewrites(model: ir.Model, node: ir.Node) -> Iterator[Rewrite]:
    if (extreme := node.metadata_props.get(marks.EXTREME)) == marks.LONG_SUM:
        if fragment := in_float64(model, node):
            yield Rewrite("computed in float64", fragment)
        if fragment := summed_in_blocks(node):
            yield Rewrite("summed in blocks", fragment)
        return
    yield from rewrites(model, node)
    # No standard defines ONNX Runtime's own operators, but it takes this one at usual sizes.
    if (is_legal(node) or (extreme and node.domain)) and (fragment := decomposed(node)):
        yield Rewrite("decomposed into simpler operators", fragment)


def _splice(node: ir.Node, how: str, fragment: ir.Model) -> None:
    for added in fragment.graph:
        added.meta[REWRITE] = node.meta.get(REWRITE) or f"{operator(node)} {how}"
    node.metadata_props.pop(marks.EXTREME, None)  # The new nodes inherit the rest.
    Editor(node).splice(fragment.graph)


def _unify_opsets(model: ir.Model, engine: Engine) -> None:
    """Bring the other nodes to the opset that some were converted to, to keep them in one part."""
    nodes = [node for node in walk(model.graph) if not node.domain]
    refused = set(filter(engine.refusal, nodes))
    spans = [opsets([node]) for node in nodes if node not in refused and not subgraphs(node)]
    written = model.opset_imports[""]
    lowest = min((span.stop - 1 for span in spans), default=written)
    target = lowest if lowest < written else max((span.start for span in spans), default=written)
    unchanged: set[str] = set()  # The kinds of node that the slow converter only relabels.
    for node in nodes:
        if is_control_flow(node):
            if min(target, node.version or 1) >= 11:  # Later versions only take more types.
                node.version = target
        elif node in refused or target in opsets([node]):
            continue
        elif (kind := _kind(node)) in unchanged:
            node.version = target
        elif (new := converted(model, node, target)) and not any(map(engine.refusal, new.graph)):
            if len(new.graph) == 1 and _kind(new.graph[0], node.version) == kind:
                unchanged.add(kind)
            _splice(node, f"converted to opset {target}", new)


def _kind(node: ir.Node, version: int | None = None) -> str:
    """All that a conversion or a refusal can depend on, short of weights."""
    values = [v and (v.type, dims(v), is_constant(v)) for v in (*node.inputs, *node.outputs)]
    return repr((node.op_type, version or node.version, dict(node.attributes), values))
