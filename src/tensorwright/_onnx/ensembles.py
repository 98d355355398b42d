"""Finding tree ensembles in a graph."""

import onnx_ir as ir

from tensorwright._onnx.nodes import attribute, constant, device, is_constant, operator
from tensorwright._onnx.types import T

_OPERATORS = {f"ai.onnx.ml.TreeEnsemble{kind}" for kind in ("", "Classifier", "Regressor")}


def ensembles_in(graph: ir.Graph) -> list[ir.Node]:
    """The ensembles of the main graph that a call feeds, and that name no device."""
    found = (node for node in graph if operator(node) in _OPERATORS and len(node.inputs) == 1)
    return [x for x in found if x.inputs[0] and not is_constant(x.inputs[0]) and not device(x)]


def copies_of(node: ir.Node) -> dict[ir.Value, int]:
    """The node's results and the values that converters copy them to, each with which it is."""
    kinds = [T.STRING if attribute(node, "classlabels_strings") else T.INT64, T.FLOAT]
    if node.op_type != "TreeEnsembleClassifier":
        kinds = [T.FLOAT if node.op_type != "TreeEnsemble" else T.UNDEFINED]
    copies = {value: position for position, value in enumerate(node.outputs[: len(kinds)])}
    pending = list(copies)
    while pending:
        value = pending.pop()
        for user, position in value.uses():
            if user.graph is node.graph and _only_copies(user, position, kinds[copies[value]]):
                copies[user.outputs[0]] = copies[value]
                pending.append(user.outputs[0])
    return copies


def _only_copies(node: ir.Node, position: int, dtype: ir.DataType) -> bool:
    if operator(node) == "Mul":
        factor = constant(node.inputs[1 - position])
        return factor is not None and factor.shape in ((), (1,)) and factor.item() == 1
    return operator(node) == "Identity" or (
        operator(node) == "Cast" and attribute(node, "to") == dtype
    )
