"""A forest as a region of a graph: ensembles, the encoders in front and the links behind.

The trees run as machine code, and the few operators around them in NumPy. A model from
`tw.load(trained)` is one such region from end to end, so it needs no planning, and its features go
to the kernels as they were fed, without being copied into a matrix.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from tensorwright._compiler.trees.reading import Array
from tensorwright._convert.importing.constants import array_of
from tensorwright._engines.fused.ensembles import (
    CompiledContributions,
    CompiledEnsemble,
    UnclearEnsemble,
)
from tensorwright._engines.fused.forest_calls import Call, Calls, ForestExecutable, side_by_side
from tensorwright._engines.protocol import Settings
from tensorwright._onnx import ensembles
from tensorwright._onnx.nodes import attribute, constant, describe, device, is_constant, operator
from tensorwright._onnx.row_operators import MEANINGS, meaning_of
from tensorwright._onnx.types import T
from tensorwright._tensor.incoming import decode_strings

_FEATURE_TYPES = (T.FLOAT, T.DOUBLE, T.FLOAT16, T.INT32, T.INT64)
_PLAIN_TYPES = (T.DOUBLE, T.FLOAT, T.INT64, T.BOOL, T.STRING)
_OLDEST_OPSET = 13
_WORKERS = ir.Value(name="")
"""The operand by which a kernel learns who runs the call."""


class _Call(NamedTuple):
    """What computes one value. Errors name `node`."""

    node: ir.Node
    function: Callable[..., Any]
    operands: Sequence[ir.Value]


def forest_regions(graph: ir.Graph) -> list[ForestRegion]:
    """The regions of a graph, as it was loaded or once it is prepared.

    Raises `ModelError` for a malformed ensemble. One whose meaning is unclear is left out.
    """
    nodes, regions = ensembles.ensembles_in(graph), []
    # Converters' older operators stand among operators of any type, which the engines know best.
    is_recent = graph.opset_imports.get("", 0) >= _OLDEST_OPSET
    takes_others = is_recent and all(map(_is_ensemble, nodes))
    for node in nodes:
        with suppress(UnclearEnsemble):
            if node.inputs[0] and node.inputs[0].dtype in _FEATURE_TYPES:
                regions.append(ForestRegion.around(node, takes_others))
    if regions and (whole := _whole(graph, regions, takes_others)):
        return [whole]
    for region in regions if takes_others else ():
        region.grow(regions)
    return regions


def label_regions(graph: ir.Graph) -> list[ForestRegion]:
    """A region for each lookup of a classifier's label, for which no engine need be loaded."""
    regions = []
    for node in graph:
        table = node.inputs[0] if operator(node) == "Gather" else None
        if table and table.dtype == T.STRING and is_constant(table):
            region = ForestRegion(graph, "NumPy looks up each row's label")
            if (
                node.outputs[0].is_graph_output()
                and _is_best(node.inputs[-1])
                and region.take(node)
            ):
                regions.append(region)
    return regions


def _is_best(indices: ir.Value | None) -> bool:
    return bool(indices and (node := indices.producer()) and operator(node) == "ArgMax")


def _is_ensemble(node: ir.Node) -> bool:
    """Whether it is one of the two operators that trained models are written with."""
    return operator(node) in (ensembles.ENSEMBLE, ensembles.CONTRIBUTIONS)


def _whole(
    graph: ir.Graph, regions: Sequence[ForestRegion], takes_others: bool
) -> ForestRegion | None:
    """One region for the graph, if it can take every node and all outputs come from the trees."""
    whole = ForestRegion(graph, "; ".join(region.reason for region in regions))
    for region in regions:
        whole.calls |= region.calls
        whole.members |= region.members
    behind = set(whole.calls)
    for node in graph:
        if node not in whole.members and not (takes_others and whole.take(node)):
            return None
        if not behind.isdisjoint(node.inputs):
            behind.update(node.outputs)
    is_fed = all(value.const_value is None for value in graph.inputs)
    return whole if is_fed and behind >= {*graph.outputs} else None


@dataclass(eq=False)
class ForestRegion:
    """Some of a graph's nodes, and the calls that compute them. A session's programs share it."""

    graph: ir.Graph
    reason: str
    members: set[ir.Node] = field(default_factory=set)
    calls: dict[ir.Value, _Call] = field(default_factory=dict)

    @classmethod
    def around(cls, node: ir.Node, takes_others: bool) -> ForestRegion:
        """An ensemble's node, with those that only copy its results or look up its leaves."""
        [x], firsts = node.inputs, dict[ir.Value, int]()
        assert x is not None and node.graph is not None
        same = [firsts.setdefault(part, at) for at, part in enumerate(_columns_of(x))]
        copies, members = ensembles.copies_of(node), [node]
        compiled: CompiledContributions | CompiledEnsemble
        if operator(node) == ensembles.CONTRIBUTIONS:
            compiled = CompiledContributions(node, same)
        else:
            found = ensembles.leaf_vectors(node) if takes_others else None
            compiled = CompiledEnsemble(node, same, found and constant(found[1]))
            if found and compiled.has_vectors:
                copies, members = {found[0][-1].outputs[0]: 0}, [node, *found[0]]
        region, results = cls(node.graph, compiled.summary), ir.Value(name="")
        region.members = {*members, *(maker for value in copies if (maker := value.producer()))}
        region.calls[results] = _Call(node, compiled.results, [x, _WORKERS])
        for value, position in copies.items():
            region.calls[value] = _Call(node, itemgetter(position), [results])
        return region

    def take(self, node: ir.Node) -> bool:
        """Add a node, if NumPy computes it as the standard says."""
        operands = [value for value in node.inputs if value is not None]
        if len(operands) < len(node.inputs) or (function := _meaning(node, operands)) is None:
            return False
        [result] = node.outputs
        if self._stays_in_columns(result):
            function, operands = side_by_side, _columns_of(result)
        self.members.add(node)
        self.calls[result] = _Call(node, function, operands)
        return True

    def _stays_in_columns(self, matrix: ir.Value) -> bool:
        """Whether only this region's trees see a matrix or its parts. Then it is never made."""
        if not _columns_of(matrix) or (node := matrix.producer()) is None:
            return False
        parts = [(part, maker) for part in node.inputs if part and (maker := part.producer())]
        return (
            not any(value.is_graph_output() for value in (matrix, *dict(parts)))
            and all(x in self.members and _is_ensemble(x) for x in matrix.consumers())
            and all([*part.consumers()] == [node] for part, _ in parts)
            and all(_meaning(maker, [x for x in maker.inputs if x]) for _, maker in parts)
        )

    def grow(self, others: Sequence[ForestRegion]) -> None:
        """Take the nodes that only it needs, and those that need only it. So no path leaves it."""
        free = [x for x in self.graph if not any(x in region.members for region in others)]
        for node in free:
            given = [value for value in node.inputs if value and not is_constant(value)]
            if given and all(value in self.calls for value in given):
                self.take(node)
        for node in reversed(free):
            users = {user for value in node.outputs for user in value.consumers()}
            is_output = any(value.is_graph_output() for value in node.outputs)
            is_own = users and users <= self.members and not is_output
            if is_own and node not in self.members and _is_columnwise(node):
                self.take(node)

    def compile(self, settings: Settings) -> ForestExecutable:
        operands = (x for call in self.calls.values() for x in call.operands)
        numbers = {x: at for at, x in enumerate(dict.fromkeys([_WORKERS, *self.calls, *operands]))}

        def source(value: ir.Value) -> Call | Array | str | None:
            if (call := self.calls.get(value)) is None:
                return _stored(value) if is_constant(value) else value.name
            return Call(describe(call.node), call.function, [numbers[x] for x in call.operands])

        outputs = {value.name: numbers[value] for value in self.calls if value.name}
        return ForestExecutable(Calls([*map(source, numbers)], outputs), settings)


def _is_columnwise(node: ir.Node) -> bool:
    """Whether it only encodes or gathers columns. Arithmetic in front is better off compiled."""
    return node.op_type in ("LabelEncoder", "Gather", "Unsqueeze", "Concat")


def _columns_of(matrix: ir.Value) -> list[ir.Value]:
    """The vectors that a Concat lays side by side, or nothing if the value is made otherwise."""
    node, columns = matrix.producer(), []
    if node is None or operator(node) != "Concat" or attribute(node, "axis") != 1:
        return []
    for maker in (value and value.producer() for value in node.inputs):
        if not maker or operator(maker) != "Unsqueeze" or (vector := maker.inputs[0]) is None:
            return []
        if (axes := constant(maker.inputs[-1])) is None or axes.tolist() != [1]:
            return []
        columns.append(vector)
    return columns


def _meaning(node: ir.Node, operands: Sequence[ir.Value]) -> Callable[..., Any] | None:
    if operator(node) not in MEANINGS or device(node) or len(node.outputs) != 1 or not operands:
        return None
    if any(x.dtype not in _PLAIN_TYPES and (x.dtype or not x.producer()) for x in operands):
        return None
    last = constant(operands[-1])
    is_covered = {
        "Div": last is not None and last.dtype.kind == "f",
        "Reshape": last is not None and np.count_nonzero(last) == last.size,
        "ReduceSum": len(operands) == 2 and last is not None and last.size == 1,
        "Min": len(operands) == 2,
        "Max": len(operands) == 2,
        "Cast": operands[0].dtype != T.STRING,
    }
    if not is_covered.get(node.op_type, True):
        return None
    try:
        return meaning_of(node)
    except (TypeError, KeyError, ValueError):
        return None


def _stored(value: ir.Value) -> Array | None:
    """A constant as engines hold it, with strings as text."""
    if (tensor := ir.convenience.get_const_tensor(value)) is None:
        return None
    array = array_of(tensor)
    return decode_strings(array) if tensor.dtype == T.STRING else array
