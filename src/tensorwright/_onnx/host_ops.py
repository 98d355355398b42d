"""Our own operators, for text, pictures and sound. `docs/stored-formats.md` specifies them."""

from collections.abc import Iterable
from typing import TypeAlias

import onnx_ir as ir

from tensorwright._onnx.marks import HOST_DOMAIN, SPAN_COLUMNS
from tensorwright._onnx.nodes import attribute, operator, reads, walk

TOKENIZE, DECODE_IMAGE = f"{HOST_DOMAIN}.Tokenize", f"{HOST_DOMAIN}.DecodeImage"
TOKENIZE_WINDOWS = f"{HOST_DOMAIN}.TokenizeWindows"

COMBINE_WINDOWS, NONZEROS = f"{HOST_DOMAIN}.CombineWindows", f"{HOST_DOMAIN}.Nonzeros"
ENTITIES, ANSWER = f"{HOST_DOMAIN}.Entities", f"{HOST_DOMAIN}.Answer"
GENERATE, TRANSCRIBE = f"{HOST_DOMAIN}.Generate", f"{HOST_DOMAIN}.Transcribe"

ROWS = "rows"
"""In a `Layout`, the length of the node's first input."""
Layout: TypeAlias = tuple[ir.DataType, tuple[int | str | None, ...]]
"""A result's type and shape. Among one node's results, the unknown sizes of one axis are equal."""

_INT, _FLOAT, _TEXT = ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.STRING
_EACH, _LISTS, _WINDOWS = (ROWS,), (ROWS, None), (None, None)
_LAYOUTS: dict[str, list[Layout]] = {
    TOKENIZE: [*[(_INT, _LISTS)] * 3, (_INT, _EACH)],
    TOKENIZE_WINDOWS: [
        *[(_INT, _WINDOWS)] * 3,
        *[(_INT, (None,))] * 2,
        (_INT, (*_WINDOWS, SPAN_COLUMNS)),
    ],
    NONZEROS: [(_INT, _LISTS), (_FLOAT, _LISTS), (_INT, _EACH)],
    ENTITIES: [(_INT, _LISTS), (_INT, _LISTS), (_TEXT, _LISTS), (_FLOAT, _LISTS), (_INT, _EACH)],
    ANSWER: [(_TEXT, _EACH), (_INT, _EACH), (_INT, _EACH), (_FLOAT, _EACH)],
    GENERATE: [(_TEXT, _EACH)] * 2,
    TRANSCRIBE: [*[(_TEXT, _EACH)] * 2, *[(_FLOAT, _LISTS)] * 2, (_TEXT, _LISTS), (_INT, _EACH)],
}


def is_host_op(node: ir.Node) -> bool:
    return node.domain == HOST_DOMAIN


def is_tokenizer(node: ir.Node) -> bool:
    return operator(node) in (TOKENIZE, TOKENIZE_WINDOWS)


def decoding_node(graph: ir.Graph) -> ir.Node | None:
    """The node that runs a decoder in a loop, if that is all that the graph does."""
    return graph[0] if len(graph) == 1 and operator(graph[0]) in (GENERATE, TRANSCRIBE) else None


def is_combiner(node: ir.Node) -> bool:
    """Whether a node makes each row's answer from the results for its windows."""
    return operator(node) in (COMBINE_WINDOWS, NONZEROS, ENTITIES, ANSWER)


def result_layouts(node: ir.Node) -> list[Layout]:
    """The layout of each of a node's results."""
    count = len(node.outputs)
    if operator(node) == DECODE_IMAGE:
        return [(ir.DataType.UINT8, (ROWS, *attribute(node, "size", (None, None)), 3))] * count
    if operator(node) == COMBINE_WINDOWS:
        return [(_FLOAT, (ROWS, attribute(node, "width")))] * count
    # The engine refuses a node that it does not know, with a better message than is possible here.
    return [*_LAYOUTS.get(operator(node), ()), *[(_INT, _EACH)] * count][:count]


def declare_results(node: ir.Node) -> None:
    """Give a node's results their types, and the sizes that are fixed."""
    for value, (dtype, dims) in zip(node.outputs, result_layouts(node), strict=True):
        value.type = ir.TensorType(dtype)
        value.shape = ir.Shape([None if dim == ROWS else dim for dim in dims])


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


def audio_inputs(graph: ir.Graph) -> set[str]:
    """The inputs that hold recordings."""
    read = (node.inputs[0] for node in graph if operator(node) == TRANSCRIBE and node.inputs)
    return {value.name or "" for value in read if value}
