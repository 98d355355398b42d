"""Finding tree ensembles in a graph."""

import onnx_ir as ir

from tensorwright._onnx.nodes import attribute, constant, device, is_constant, operator
from tensorwright._onnx.types import T

ENSEMBLE = "ai.onnx.ml.TreeEnsemble"
DOMAIN, VERSION = "tensorwright.trees", 1
CONTRIBUTIONS = f"{DOMAIN}.Contributions"
"""Our own operator, for TreeSHAP values. `docs/stored-formats.md` specifies it."""
TRAINING = "tensorwright.training"
"""On a trained model's ensemble: as JSON, what its contributions need besides the trees."""
SHARES = "tensorwright.shares"
"""Beside that: the share of the training data that took each true branch, as little-endian float64
in base64. The operator's own `nodes_hitrates` is only float32."""
REFUSAL = "tensorwright.refusal"
"""On a Gather whose index is out of range only for a bad input: what that input must be."""

_OPERATORS = {ENSEMBLE, f"{ENSEMBLE}Classifier", f"{ENSEMBLE}Regressor", CONTRIBUTIONS}


def ensembles_in(graph: ir.Graph) -> list[ir.Node]:
    """The ensembles of the main graph that a call feeds, and that name no device."""
    found = (node for node in graph if operator(node) in _OPERATORS and len(node.inputs) == 1)
    return [x for x in found if x.inputs[0] and not is_constant(x.inputs[0]) and not device(x)]


def copies_of(node: ir.Node) -> dict[ir.Value, int]:
    """The node's results and the values that converters copy them to, each with which it is."""
    kinds = [T.STRING if attribute(node, "classlabels_strings") else T.INT64, T.FLOAT]
    if node.op_type != "TreeEnsembleClassifier":
        kinds = [T.FLOAT if node.op_type == "TreeEnsembleRegressor" else T.UNDEFINED]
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


def leaf_vectors(node: ir.Node) -> tuple[list[ir.Node], ir.Value] | None:
    """The nodes that look up each tree's result in a table and add the rows found, and that table.

    A leaf of TreeEnsemble holds one number. So where leaves hold a vector, such as a forest's
    shares of each class, each tree gives its leaf's number, and Cast, Gather and ReduceSum follow.
    """
    chain, value = [], node.outputs[0]
    for op_type in ("Cast", "Gather", "ReduceSum"):
        users = value.consumers()
        if value.is_graph_output() or [*map(operator, users)] != [op_type]:
            return None
        chain.append(users[0])
        value = users[0].outputs[0]
    cast, gather, total = chain
    table, axes = gather.inputs[0], constant(total.inputs[-1])
    vectors = constant(table)
    is_found = (
        attribute(cast, "to") == T.INT64
        and attribute(gather, "axis", 0) == attribute(total, "keepdims") == 0
        and (axes is not None and axes.tolist() == [1])
        and (vectors is not None and vectors.ndim == 2 and vectors.dtype == float)
        and all(inner.graph is node.graph for inner in chain)
    )
    return (chain, table) if is_found and table else None
