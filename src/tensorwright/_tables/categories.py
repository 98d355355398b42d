"""Counting the cells that a model's encoders do not know.

An encoder gives `PARIS` the same all-zero row as any unknown city, with no sign. To find which of
an input's columns reaches which encoder, a marker is put in each and followed through the graph.
"""

from __future__ import annotations

import difflib
import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
import pyarrow as pa
import pyarrow.compute as pc

from tensorwright._base.errors import Error, RunError
from tensorwright._graph import Op
from tensorwright._graph.interpreter import interpret
from tensorwright._model import Model
from tensorwright._onnx.nodes import attribute, operator
from tensorwright._runtime.runner import Arrays
from tensorwright.dtypes import String

Unknown: TypeAlias = dict[str, tuple[int, dict[str, str | None]]]
"""For each column, the count of unknown cells, and examples with the nearest known value."""

_ENCODERS = {"OneHotEncoder": "cats", "LabelEncoder": "keys", "CategoryMapper": "cats"}
_MOST_EXAMPLES = 5
_MOST_COLUMNS = 1000
_FIRST_MARKER, _MARKER_STEP = 1_000_003, 7919  # Exact in float32, and far from each other.


class Categories:
    """The values that each column of each input may have."""

    def __init__(self, model: Model) -> None:
        self._known: dict[tuple[str, int], pa.Array] = {}
        encoders = {node: keys for node in model._ir.graph if (keys := _keys_of(node))}
        reached: dict[tuple[str, int], list[Sequence[Any]]] = {}
        for place, node in _places(model, list(encoders)) if encoders else ():
            reached.setdefault(place, []).append(encoders[node])
        for place, lists in reached.items():
            is_text = model.signature.inputs[place[0]].dtype is String
            keys = [key for keys in lists for key in keys if isinstance(key, str) == is_text]
            if keys and max(map(len, lists)) > 1:  # An imputer is an encoder of one key.
                self._known[place] = pa.array(keys, pa.binary() if is_text else pa.float64())

    def count(self, blocks: Sequence[Arrays], columns: Mapping[str, Sequence[str]]) -> Unknown:
        """The unknown cells in some blocks of rows."""
        unknown: Unknown = {}
        for (name, position), known in self._known.items():
            for array in (block[name] for block in blocks if name in block):
                values = array.reshape(len(array), -1)[:, position]
                cells = pa.array(
                    values if array.dtype.hasobject else values.astype(float), known.type
                )
                if len(others := cells.filter(pc.invert(pc.is_in(cells, known)))):
                    column = columns[name][position if len(columns[name]) > 1 else 0]
                    examples = map(_text, pc.unique(others)[:_MOST_EXAMPLES].to_pylist())
                    found = {value: _nearest(value, known) for value in examples}
                    unknown = merged(unknown, {column: (len(others), found)})
        return unknown


def merged(first: Unknown, second: Unknown) -> Unknown:
    """Both counts together."""
    both = dict(first)
    for column, (count, examples) in second.items():
        before, earlier = both.get(column, (0, {}))
        both[column] = before + count, dict([*(earlier | examples).items()][:_MOST_EXAMPLES])
    return both


def described(unknown: Unknown) -> list[str]:
    """A sentence for each column."""
    return [
        f"Column {column!r} has {count:,} {'value' if count == 1 else 'values'} that the model "
        "does not know, such as "
        + ", ".join(
            f"{x!r}" + (f" (near {near!r})" if near else "") for x, near in examples.items()
        )
        + "."
        for column, (count, examples) in unknown.items()
    ]


def _keys_of(node: ir.Node) -> Sequence[Any]:
    prefix = _ENCODERS.get(operator(node).removeprefix("ai.onnx.ml."))
    operand = node.inputs[0] if prefix else None
    if operand is None or (node.op_type == "CategoryMapper" and operand.dtype == ir.DataType.INT64):
        return ()
    keys: Sequence[Any] = attribute(node, f"{prefix}_strings") or attribute(
        node, f"{prefix}_int64s", ()
    )
    return keys


def _places(model: Model, encoders: list[ir.Node]) -> Iterator[tuple[tuple[str, int], ir.Node]]:
    """Each input's column that reaches an encoder unchanged, with that encoder."""
    graph, feeds = model._analysis.imported, {}
    places: dict[object, tuple[str, int]] = {}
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

    for node in encoders:
        try:
            operand = graph.everywhere[next(filter(None, node.inputs))]
            [arrived] = interpret([operand], feeds, run_opaque=run_opaque)
        except (Error, KeyError):
            continue
        yield from ((places[x], node) for x in arrived.ravel().tolist() if x in places)


def _text(value: bytes | float) -> str:
    return value.decode(errors="replace")[:60] if isinstance(value, bytes) else f"{value:.15g}"


def _nearest(value: str, known: pa.Array) -> str | None:
    if known.type != pa.binary():
        return None
    by_plain = {_plain(text): text for text in map(_text, known[:10_000].to_pylist())}
    return next(
        (by_plain[x] for x in difflib.get_close_matches(_plain(value), by_plain, 1, 0.8)), None
    )


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()
