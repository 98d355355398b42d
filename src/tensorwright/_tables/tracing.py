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
from tensorwright._onnx.nodes import attribute
from tensorwright.dtypes import String

Place: TypeAlias = tuple[str, int]
"""An input, and a position in its row."""

_MOST_COLUMNS = 1000
_FIRST_MARKER, _MARKER_STEP = 1_000_003, 7919  # Exact in float32, and far from each other.


def places_reaching(model: Model, nodes: Sequence[ir.Node]) -> Iterator[tuple[Place, ir.Node]]:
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
