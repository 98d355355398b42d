"""Finding which of an input's columns reach a node unchanged.

A marker is put in each column, and followed through the graph.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from tensorwright._base.errors import Error, RunError
from tensorwright._graph import Op
from tensorwright._graph.interpreter import interpret
from tensorwright._model import Model
from tensorwright._onnx import marks
from tensorwright._onnx.ensembles import ensembles_in
from tensorwright._onnx.nodes import attribute, operator
from tensorwright.dtypes import String

Place: TypeAlias = tuple[str, int]
"""An input, and a position in its row."""

_ENCODERS = {"OneHotEncoder": "cats", "LabelEncoder": "keys", "CategoryMapper": "cats"}
_MOST_COLUMNS = 1000
_FIRST_MARKER, _MARKER_STEP = 1_000_003, 7919  # Exact in float32, and far from each other.


def encoded_values(model: Model) -> dict[Place, list[Any]]:
    """The keys of the encoders that each place reaches."""
    encoders = {node: keys for node in model._ir.graph if (keys := _keys_of(node))}
    reached: dict[Place, list[Sequence[Any]]] = {}
    for place, node in _places_reaching(model, list(encoders)) if encoders else ():
        reached.setdefault(place, []).append(encoders[node])
    known = {}
    for place, lists in reached.items():
        is_text = model.signature.inputs[place[0]].dtype is String
        keys = [key for keys in lists for key in keys if isinstance(key, str) == is_text]
        if keys and max(map(len, lists)) > 1:  # An imputer is an encoder of one key.
            known[place] = [key.encode() for key in keys] if is_text else keys
    return known


def _keys_of(node: ir.Node) -> Sequence[Any]:
    prefix = _ENCODERS.get(operator(node).removeprefix("ai.onnx.ml."))
    operand = node.inputs[0] if prefix else None
    if operand is None or (node.op_type == "CategoryMapper" and operand.dtype == ir.DataType.INT64):
        return ()
    lists = (attribute(node, f"{prefix}_{kind}") for kind in ("strings", "int64s", "floats"))
    return next(filter(None, lists), ())


def converted_tree_features(model: Model) -> set[str | Place]:
    """The whole inputs, and the places in others, that reach a converter's trees as they are."""
    if model._ir.producer_name == marks.PRODUCER or not (trees := ensembles_in(model._ir.graph)):
        return set()
    operands = [x for node in trees for x in node.inputs if x and x.is_graph_input()]
    return {*(x.name or "" for x in operands), *(x for x, _ in _places_reaching(model, trees))}


def _places_reaching(model: Model, nodes: Sequence[ir.Node]) -> Iterator[tuple[Place, ir.Node]]:
    """Each place whose value arrives as it is in the first operand of a node, with that node."""
    graph, feeds = model._analysis.imported, {}
    places: dict[object, Place] = {}
    for name, field in model.signature.inputs.items():
        shape = [dim if isinstance(dim, int) else 1 for dim in field.shape.dims or [1]]
        if field.dtype._kind in ("string", "int", "float") and math.prod(shape) <= _MOST_COLUMNS:
            numbers = [
                _FIRST_MARKER + _MARKER_STEP * (len(places) + at) for at in range(math.prod(shape))
            ]
            markers = [b"%d" % x for x in numbers] if field.dtype is String else numbers
            places |= {marker: (name, at) for at, marker in enumerate(markers)}
            with np.errstate(all="ignore"):
                array = np.array(markers, object if field.dtype is String else np.int64)
                feeds[graph.inputs[name]] = array.astype(field.dtype.numpy).reshape(shape)

    def run_opaque(op: Op, operands: list[Any]) -> list[Any]:
        node = graph.nodes[op]
        if node.op_type == "ArrayFeatureExtractor":
            return [np.atleast_2d(operands[0])[..., operands[1].ravel()]]
        if node.op_type == "LabelEncoder":  # An imputer: a marker is never its key.
            if op._outputs[0].dtype is String:
                default = attribute(node, "default_string", "_Unused").encode()
                return [np.full(operands[0].shape, default, object)]
            return [np.full(operands[0].shape, attribute(node, "default_int64", -1))]
        raise RunError("The marker would not come through.")

    for node in nodes:
        try:
            operand = graph.everywhere[next(filter(None, node.inputs))]
            [arrived] = interpret([operand], feeds, run_opaque=run_opaque)
        except (Error, KeyError):
            continue
        yield from ((places[x], node) for x in arrived.ravel().tolist() if x in places)
