"""`Mixing`: what a graph shows about running several rows in one call."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorwright._graph import Op, Output
from tensorwright._model.rows.axes import Place
from tensorwright._model.rows.flow import Flow, Reach
from tensorwright._model.rows.tracking import Tracker
from tensorwright._onnx.nodes import operator
from tensorwright._primitives import sizes
from tensorwright._primitives.reductions import Reduce
from tensorwright._primitives.sizes import Dim

if TYPE_CHECKING:
    from tensorwright._convert.importing import ImportedGraph

_SCALES_A_BATCH = {
    "DynamicQuantizeLinear",
    "com.microsoft.DynamicQuantizeMatMul",
    "com.microsoft.DynamicQuantizeLSTM",
}
_MANY_ROWS = 1 << 20


@dataclass(frozen=True)
class Mixing:
    """What ties a batch's rows together, as far as the graph shows."""

    mixed: Mapping[str, str]
    """The outputs that are proved to depend on other rows, each with the reason."""
    sets_size: str | None
    """The op by which several rows decide a size, though no value."""
    quantizes: bool
    """Whether activations are quantised with one scale for the whole batch."""
    unclear: str | None
    """The op past which the rows could not be followed."""
    is_proved_absent: bool

    def obstacle(self, is_declared: bool) -> str | None:
        """Why rows should run singly, where the user has or has not declared them independent."""
        if self.sets_size:
            return f"{self.sets_size} decides a size from all the rows of a batch"
        if self.unclear and not is_declared:
            return f"they may meet in {self.unclear}; if they do not, pass batchable=True"
        return None


def find_mixing(graph: ImportedGraph, inputs: Collection[str], rows: Dim) -> Mixing:
    """Follow axis 0 of `inputs`, whose size is `rows`, to the outputs."""
    ranges = set(_quantized_ranges(graph))
    quantizes = any(
        operator(node) in _SCALES_A_BATCH
        for value in graph.everywhere
        if (node := value.producer()) is not None
    )
    tracker = Tracker(rows, [graph.inputs[name] for name in inputs], ranges)
    flows = dict(zip(graph.outputs, tracker.flows_of([*graph.outputs.values()]), strict=True))
    mixed, doubts = {}, list[Op | None]()
    for name, flow in flows.items():
        if flow is None:
            continue
        if flow.reach is Reach.MIXED:
            mixed[name] = f"{_named(graph, flow.cause)} combines the values of several rows"
        elif flow.reach is Reach.DISPLACED and _grows(graph.outputs[name], rows):
            mixed[name] = (
                f"{_named(graph, flow.cause)} makes it depend on the number or order of the rows"
            )
        elif flow.reach >= Reach.UNCLEAR or _is_misplaced(flow):
            doubts.append(flow.cause or graph.outputs[name]._op)
    # With a fixed number of rows, constants may differ from row to row, and row numbers are
    # constants too. So only what combines rows is certain.
    is_open = not isinstance(rows, int)
    sizing = (op for op in doubts if op is not None and isinstance(op._primitive, Reduce))
    return Mixing(
        mixed,
        next((_named(graph, op) for op in sizing), None),
        quantizes or bool(ranges),
        _named(graph, doubts[0]) if doubts and is_open else None,
        is_open and not doubts and all(not x or x.reach is Reach.OWN for x in flows.values()),
    )


def _is_misplaced(flow: Flow) -> bool:
    """Whether the rows lie otherwise than in order along axis 0, or are not known to."""
    return flow.place != Place(0) and (flow.place is not None or flow.reach is Reach.OWN)


def _grows(x: Output[Any], rows: Dim) -> bool:
    """Whether there is a value for each row. `x[0]` is an answer to a call with one row."""
    if not isinstance(rows, str):
        return False
    return any(
        sizes.substitute(dim, {rows: _MANY_ROWS}) != sizes.substitute(dim, {rows: 2 * _MANY_ROWS})
        for dim in x._spec.dims or ()
    )


def _quantized_ranges(graph: ImportedGraph) -> Iterator[Op]:
    """The reductions from which a quantisation's scale and zero point are computed."""
    pending = []
    for value, output in graph.everywhere.items():
        node = value.producer()
        is_dynamic = node is not None and node.op_type == "DynamicQuantizeLinear" and value.index()
        if is_dynamic or any(at and use.op_type == "QuantizeLinear" for use, at in value.uses()):
            pending.append(output)
    seen = set[Op]()
    while pending:
        spec, op = (output := pending.pop())._spec, output._op
        if op in seen or spec.value is not None or spec.dims is None or {*spec.dims} - {1}:
            continue
        seen.add(op)
        if op.type in ("Min", "Max") and not op._is_constant:
            yield op
        else:
            pending += op._inputs


def _named(graph: ImportedGraph, op: Op | None) -> str:
    assert op is not None
    node = graph.nodes.get(op)
    return f"{op.type} (node {node.name!r:.80})" if node is not None and node.name else op.type
