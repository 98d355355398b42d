"""An `If` on an input flag, as in a decoder that merges its first step with the later ones."""

from collections.abc import Mapping

import onnx_ir as ir

from tensorwright._onnx.editing import fresh_name
from tensorwright._onnx.inlining import inlined_copy
from tensorwright._onnx.nodes import attribute, dims, operator
from tensorwright._onnx.operators import RESHAPES
from tensorwright._onnx.types import T


def flags_of(graph: ir.Graph) -> list[ir.Value]:
    """The inputs that each choose the branch of an `If`."""
    return list(dict.fromkeys(found[0] for node in graph if (found := _flag(node))))


def with_branches_taken(model: ir.Model, flags: Mapping[str, bool]) -> ir.Model:
    """A copy, with the same tensors, that has the chosen branch in the place of each such `If`."""
    copy = inlined_copy(model)
    for node in list(copy.graph):
        if found := _flag(node):
            flag, is_negated = found
            is_true = flags[flag.name or ""] != is_negated
            _inline(copy.graph, node, attribute(node, "then_branch" if is_true else "else_branch"))
    return copy


def _flag(node: ir.Node) -> tuple[ir.Value, bool] | None:
    """The one Boolean that an `If` tests, if that is an input, and whether it is negated."""
    value, is_negated = node.inputs[0] if operator(node) == "If" else None, False
    while value and (source := value.producer()) and operator(source) in (*RESHAPES, "Not"):
        value, is_negated = source.inputs[0], is_negated != (source.op_type == "Not")
    if not (value and value.is_graph_input() and value.dtype == T.BOOL):
        return None
    return (value, is_negated) if (shape := dims(value)) is not None and {*shape} <= {1} else None


def _inline(graph: ir.Graph, node: ir.Node, branch: ir.Graph) -> None:
    results, nodes, stored = list(branch.outputs), list(branch), list(branch.initializers.values())
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    # A branch may use names that the graph around it has too.
    for value in (*stored, *(value for inner in nodes for value in inner.outputs)):
        value.name = value.name and fresh_name(value.name)
    for value in stored:
        graph.initializers.add(value)
    for old, result in zip(node.outputs, results, strict=True):
        new = ir.Value(name=old.name, type=old.type, shape=old.shape)
        nodes.append(ir.Node("", "Identity", [result], outputs=[new]))
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    graph.insert_before(node, nodes)
    graph.remove(node, safe=True)
