"""Stand-alone models made of some of a model's nodes."""

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from tensorwright._onnx import marks
from tensorwright._onnx.nodes import is_constant, opsets, reads, walk

_IR_VERSION = 10


def extract(
    model: ir.Model,
    nodes: Sequence[ir.Node],
    outputs: Sequence[ir.Value] | None = None,
    inputs: Sequence[ir.Value] = (),
) -> ir.Model:
    """Copy `nodes`, which are in order and of one graph, into a model that shares their tensors.

    Its inputs are `inputs` and then whatever else the nodes read, constants aside. Its outputs are
    `outputs`, or else the results that anything else uses.
    """
    if outputs is None:
        outputs = used_outside(nodes)
    produced = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys([*inputs, *(value for node in nodes for value in reads(node)), *outputs])
    outer = [value for value in read if value not in produced]
    stored = [value for value in outer if is_constant(value) and value.producer() is None]
    constant_nodes = [node for value in outer if is_constant(value) and (node := value.producer())]
    fed = [value for value in outer if not is_constant(value)]
    imports = {**model.opset_imports, **_main_opset(nodes)}
    if all(node.domain != marks.HOST_DOMAIN for node in walk(nodes)):
        imports.pop(marks.HOST_DOMAIN, None)  # Without it, the part is plain ONNX.
    view = ir.GraphView(
        fed,
        outputs,
        nodes=[*constant_nodes, *nodes],
        initializers=[*stored, *(value for value in fed if value.const_value is not None)],
        opset_imports=imports,
        name=model.graph.name or "main",
    )
    return ir.Model(view.clone(), ir_version=model.ir_version, producer_name=model.producer_name)


def fed_to(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """What `nodes` read that is neither a constant nor a result of theirs."""
    made = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(value for node in nodes for value in reads(node))
    return [value for value in read if value not in made and not is_constant(value)]


def used_outside(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """The results of `nodes` that other nodes read, or that their graph returns."""
    inside = set(walk(nodes))
    return [
        value
        for node in nodes
        for value in node.outputs
        if value.is_graph_output() or any(use.node not in inside for use in value.uses())
    ]


def _main_opset(nodes: Iterable[ir.Node]) -> dict[str, int]:
    """The opset nearest to the nodes' own in which none of them changes its meaning."""
    standard = [node for node in walk(nodes) if not node.domain and node.version]
    if not standard:
        return {}
    span = opsets(standard)
    written = max(node.version or 1 for node in standard)
    return {"": max(span.start, min(written, span.stop - 1))}


def alone(node: ir.Node) -> ir.Model:
    """A model of one node, with the results that it names as its outputs."""
    imports = {inner.domain: inner.version or 1 for inner in walk([node])}
    holder = ir.Graph([], [], nodes=[], opset_imports={"": marks.OPSET, **imports})
    return extract(
        ir.Model(holder, ir_version=_IR_VERSION), [node], [v for v in node.outputs if v.name]
    )
