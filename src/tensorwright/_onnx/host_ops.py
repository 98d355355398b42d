"""Our own two operators, which read text and pictures. `docs/raw-inputs.md` specifies them."""

from collections.abc import Iterable

import onnx_ir as ir

from tensorwright._onnx.marks import HOST_DOMAIN
from tensorwright._onnx.nodes import attribute, operator, reads, walk

VERSION = 1
"""The newest version of the domain that this release reads. It is also the one that it writes."""
TOKENIZE, DECODE_IMAGE = f"{HOST_DOMAIN}.Tokenize", f"{HOST_DOMAIN}.DecodeImage"


def is_host_op(node: ir.Node) -> bool:
    return node.domain == HOST_DOMAIN


def result_layout(node: ir.Node) -> tuple[ir.DataType, tuple[int | None, ...]]:
    """The type of each of a node's results, and the shape of one row of it."""
    if operator(node) == TOKENIZE:
        return ir.DataType.INT64, (None,)
    return ir.DataType.UINT8, (*attribute(node, "size", (None, None)), 3)


def ancestors(graph: ir.Graph, nodes: Iterable[ir.Node]) -> list[ir.Node]:
    """`nodes`, and all that they depend on, in the graph's order."""
    found = set(nodes)
    for node in reversed(graph):
        if node in found:
            found.update(
                source for value in reads(node) if (source := value.producer()) is not None
            )
    return [node for node in graph if node in found]


def picture_inputs(graph: ir.Graph) -> set[str]:
    """The inputs that hold encoded pictures."""
    decoders = (node for node in graph if DECODE_IMAGE in map(operator, walk([node])))
    read = {value for node in ancestors(graph, decoders) for value in reads(node)}
    return {x.name or "" for x in graph.inputs if x in read and x.dtype == ir.DataType.STRING}


def read_by_host_alone(value: ir.Value) -> bool:
    """Whether no other engine sees a value, so that its bytes need not be text."""
    uses = value.uses()
    return bool(uses) and not value.is_graph_output() and all(is_host_op(x.node) for x in uses)
