"""Questions about one node or value. Importing this does not import onnx."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

from tensorwright._onnx import marks
from tensorwright._onnx.operators import HEAVY

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir

_GRAPH, _GRAPHS = 5, 10
"""The numbers of two types of attribute, which the standard fixes."""


def describe(node: ir.Node) -> str:
    """The node's operator and name, for a message."""
    return f"{operator(node)} node {node.name!r}"


def operator(node: ir.Node) -> str:
    """The operator's name, qualified unless it is in ONNX's main domain."""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def operand(node: ir.Node, index: int) -> ir.Value | None:
    """An input, or `None` if it was left out."""
    return node.inputs[index] if index < len(node.inputs) else None


class HasAttributes(Protocol):
    """A node, or a plain copy of one."""

    @property
    def attributes(self) -> Mapping[str, Any]: ...


def attribute(node: HasAttributes, name: str, default: Any = None) -> Any:
    """An attribute's value, or `default` if it was left out."""
    found = node.attributes.get(name)
    return default if found is None else found.value


def is_constant(value: ir.Value) -> bool:
    """Whether `value` is stored in the model, and no call can override it."""
    producer = value.producer()
    if producer is not None:
        return operator(producer) == "Constant" and "sparse_value" not in producer.attributes
    return value.const_value is not None and not value.is_graph_input()


def constant(value: ir.Value | None) -> NDArray[Any] | None:
    """The content of a constant, or `None`."""
    from onnx_ir.convenience import get_const_tensor

    stored = get_const_tensor(value) if value and is_constant(value) else None
    return None if stored is None else stored.numpy()


def dims(value: ir.Value | None) -> tuple[int | None, ...] | None:
    """The fixed sizes of a value's axes, or `None` if even its rank is unknown."""
    if value is None or value.shape is None:
        return None
    return tuple(dim if isinstance(dim, int) and dim >= 0 else None for dim in value.shape)


def device(node: ir.Node) -> str | None:
    """The device scope that the node was built under, such as `/device:GPU:0`."""
    return node.metadata_props.get(marks.DEVICE)


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    """The bodies and branches that the node holds."""
    graphs: list[ir.Graph] = []
    for held in node.attributes.values():
        if held.type in (_GRAPH, _GRAPHS):
            graphs += [held.value] if held.type == _GRAPH else held.value
    return graphs


def walk(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    """The nodes, each followed by those inside it."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from walk(graph)


def captures(graph: ir.Graph) -> list[ir.Value]:
    """The values of enclosing graphs that `graph` reads. onnx-ir's analysis gives no order."""
    own = {*graph.inputs, *graph.initializers.values()}
    own.update(output for node in graph for output in node.outputs)
    read = [*(value for node in graph for value in reads(node)), *graph.outputs]
    return [value for value in dict.fromkeys(read) if value not in own]


def reads(node: ir.Node) -> list[ir.Value]:
    """The node's inputs, and what its subgraphs capture."""
    values = [value for value in node.inputs if value is not None]
    for graph in subgraphs(node):
        values += captures(graph)
    return values


def is_heavy(node: ir.Node) -> bool:
    """Whether the node is, or holds, a matrix product or a convolution."""
    return any(inner.op_type in HEAVY for inner in walk([node]))


def is_dilated(node: ir.Node) -> bool:
    """Whether the node's window skips elements."""
    return any(step != 1 for step in attribute(node, "dilations", ()))


def schema(node: ir.Node) -> onnx.defs.OpSchema | None:
    """The standard's definition of the node's operator, in the opset that it is written in."""
    return find_schema(node.domain, node.op_type, node.version or 1)


@cache
def find_schema(domain: str, op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    """The definition that holds in `opset`, if there is one."""
    import onnx

    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None


@cache
def newest_known_opset() -> int:
    """The last opset that the installed onnx package defines."""
    import onnx

    return onnx.defs.onnx_opset_version()


def opsets(nodes: Iterable[ir.Node]) -> range:
    """The main opsets in which all of the nodes mean what they do now. There may be none."""
    kinds = {(node.op_type, node.version or 1) for node in walk(nodes) if not node.domain}
    return overlap(_same_meaning(*kind) for kind in kinds)


def overlap(spans: Iterable[range]) -> range:
    """The opsets that lie in every span."""
    start, stop = 1, newest_known_opset() + 1
    for span in spans:
        start, stop = max(start, span.start), min(stop, span.stop)
    return range(start, stop)


@cache
def _same_meaning(op_type: str, opset: int) -> range:
    current = find_schema("", op_type, opset)
    if current is None:
        return range(opset, opset + 1)
    for later in range(opset + 1, newest_known_opset() + 1):
        following = find_schema("", op_type, later)
        if following is None or following.since_version != current.since_version:
            return range(current.since_version, later)
    return range(current.since_version, newest_known_opset() + 1)
