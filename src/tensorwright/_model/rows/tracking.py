"""The walk that gives each value of an imported graph its `Flow`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from tensorwright._graph import Op, Output
from tensorwright._graph.op import needed_ops
from tensorwright._model.rows.axes import COMBINED, Place, added_ahead, fate_of, quotient, reshaped
from tensorwright._model.rows.flow import Flow, Reach, joined
from tensorwright._model.rows.indexing import Indexing, bound_of, keeps_values
from tensorwright._onnx.nodes import attribute
from tensorwright._ops.control import Body
from tensorwright._primitives import sizes
from tensorwright._primitives.elementwise import ADD, MULTIPLY
from tensorwright._primitives.indexing import Index, NonZero, Scatter, TakeAlong
from tensorwright._primitives.layers import Resize
from tensorwright._primitives.movement import Check, Expand, Pad, Range, Reshape, ShapeOf
from tensorwright._primitives.opaque import Cond, ManyResults, Opaque, WhileLoop
from tensorwright._primitives.reductions import ArgSort
from tensorwright._primitives.sizes import Dim

_SIZE_OPERAND = {Reshape: 1, Expand: 1, Range: 0, Pad: 1, Resize: 1, ArgSort: 1}
_ROW_WISE_DOMAINS = ("ai.onnx.ml", "tensorwright")
_MOST_ROUNDS = 8


class Tracker:
    """Follows the rows of a graph, whose number is the size `rows`.

    The results of `excused` ops count as the same in every batch.
    """

    def __init__(self, rows: Dim, inputs: Collection[Output[Any]], excused: Collection[Op]) -> None:
        self._rows, self._excused = rows, excused
        self._row_symbols = sizes.symbols(rows)
        self._flows: dict[Output[Any], Flow | None] = {}
        self._data_sizes: dict[str, Flow] = {}
        """The symbols for sizes that the rows' data decides."""
        self._indexing = Indexing(rows, self._flows.get)
        self._inputs = inputs

    def flows_of(self, outputs: Sequence[Output[Any]]) -> list[Flow | None]:
        """The flows of some values of the main graph."""
        for x in self._inputs:
            has_more = self._count_axes(x) != [0] and self._row_symbols
            flow = Flow(Reach.UNCLEAR if has_more else Reach.OWN, x._op, Place(0))
            self._flows[x] = flow if x._spec.dims else Flow(Reach.HIDDEN, x._op)
        return self._walk(outputs)

    def _walk(self, outputs: Sequence[Output[Any]], body: Body | None = None) -> list[Flow | None]:
        def is_given(x: Output[Any]) -> bool:
            return x._spec.value is not None or (body is not None and x.graph is not body.graph)

        for op in needed_ops(outputs, is_given):
            if op._inputs and op not in self._excused:
                for result, flow in zip(op._outputs, self._results(op), strict=True):
                    self._flows[result] = flow and self._settled(op, result, flow)
        return [self._flows.get(x) for x in outputs]

    def _results(self, op: Op) -> list[Flow | None]:
        primitive, result = op._primitive, op._outputs[0]
        given = [self._flows.get(x) for x in op._inputs]
        if isinstance(primitive, Cond):
            return self._branches(op, [primitive._if_true, primitive._if_false])
        if isinstance(primitive, WhileLoop):
            return self._loop(op, primitive._body)
        if not any(given) or result._spec.value is not None:
            return [None] * len(op._outputs)
        if (content := result._spec.symbols) is not None and None not in content.flat:
            return [self._of_sizes(op, content.ravel().tolist())]
        if isinstance(primitive, ShapeOf):
            return [given[0] and given[0].at_least(Reach.HIDDEN, op).at_most(Reach.UNCLEAR)]
        if isinstance(primitive, ManyResults) or any(
            x._spec.dims is None for x in (*op._inputs, result)
        ):
            return [self._unseen(op, given)] * len(op._outputs)
        return [self._with_row_numbers(op, self._of_primitive(op, given))]

    def _of_primitive(self, op: Op, given: list[Flow | None]) -> Flow | None:
        match primitive := op._primitive:
            case Index():
                return self._indexing.index(op, primitive)
            case TakeAlong():
                return self._indexing.take_along(op, primitive)
            case Scatter():
                return self._indexing.scatter(op)
            case NonZero():
                return given[0] and given[0].at_least(Reach.UNCLEAR, op).at(Place(1, None))
            case Check():  # A batch that fails is halved until only the bad rows are left.
                return given[0]
        size_at = _SIZE_OPERAND.get(type(primitive))
        flows = [
            self._sized(op, op._inputs[at], flow) if at == size_at else self._moved(op, at, flow)
            for at, flow in enumerate(given)
            if flow
        ]
        return joined(flows, op)

    def _moved(self, op: Op, position: int, flow: Flow) -> Flow:
        """What an operand that holds data gives to the result."""
        if (place := flow.place) is None:
            return flow
        if isinstance(op._primitive, Reshape):
            before, after = (x._spec.known_dims for x in (op._inputs[0], op._outputs[0]))
            found = reshaped(place, before, after, self._rows)
            # Past an operator that we cannot see into, it is usual for sizes to be unknown.
            is_lost = found is None and flow.reach is Reach.OWN
            return flow.at_least(Reach.UNCLEAR, op).at(None) if is_lost else flow.at(found)
        fate = fate_of(op, position, place.axis)
        if fate == COMBINED:
            # Sorting rows in with a table is a way to search it, in which they do not interact.
            is_search = isinstance(op._primitive, ArgSort) and place.start is not None
            return flow.at_least(Reach.UNCLEAR if is_search else Reach.MIXED, op).at(None)
        if isinstance(fate, int):
            return flow.at(place._replace(axis=fate))
        if place.outer == 1 and (ahead := added_ahead(op, position, place.axis)) is not None:
            return flow.at(Place(place.axis, None, ahead))
        return flow.at_least(Reach.UNCLEAR, op).at(None)

    def _sized(self, op: Op, size: Output[Any], flow: Flow) -> Flow | None:
        """What an operand that holds sizes gives to the result."""
        content = size._spec.sizes or (None,)
        if None in content or not isinstance(op._primitive, Reshape | Expand | Range):
            return flow.at_most(Reach.UNCLEAR)
        found = joined(map(self._data_sizes.get, sizes.symbols(*content)), op)
        axes, result = self._count_axes(op._outputs[0]), op._outputs[0]._spec.known_dims
        source = self._flows.get(op._inputs[0])
        if not axes or isinstance(op._primitive, Reshape):
            return found
        if isinstance(op._primitive, Range):
            stride = quotient(result[0], self._rows)
            return Flow(Reach.DISPLACED, op, Place(0, None if stride is None else 1))
        if source and source.place and len(axes) == 1:
            return found
        # One value, repeated for each row.
        is_plain = len(axes) == 1 and quotient(result[axes[0]], self._rows) is not None
        repeated = Flow(Reach.OWN, None, Place(axes[0])) if is_plain else Flow(Reach.UNCLEAR, op)
        return joined([found, repeated], op)

    def _with_row_numbers(self, op: Op, flow: Flow | None) -> Flow | None:
        """Note if the result is `row * stride + offset`, as an index into flattened rows is."""
        if flow is None or flow.place is None or flow.place.outer != 1:
            return flow
        if isinstance(op._primitive, Range):
            stride = quotient(op._outputs[0]._spec.known_dims[0], self._rows)
            return flow._replace(stride=stride, offset=None if stride == 1 else Reach.OWN)
        for x, other in zip(op._inputs[:2], (*op._inputs[1:2], op._inputs[0]), strict=False):
            if (numbers := self._flows.get(x)) is None or numbers.stride is None:
                continue
            is_kept = keeps_values(op) and x is op._inputs[0] and not self._picks(op)
            if is_kept or (op._primitive is ADD and bound_of(other) == 1):
                return flow._replace(stride=numbers.stride, offset=numbers.offset)
            if op._primitive is MULTIPLY and numbers.offset is None:
                factors = {*(other._spec.sizes or [None])}
                factor = factors.pop() if len(factors) == 1 else None
                return flow._replace(stride=sizes.multiply(numbers.stride, factor))
            if op._primitive is ADD and numbers.offset is None:
                offset = self._offset_reach(other, numbers.stride)
                if offset is not None:
                    return flow._replace(stride=numbers.stride, offset=offset)
        return flow

    def _offset_reach(self, offset: Output[Any], stride: Dim) -> Reach | None:
        """How far `row * stride + offset` looks, or `None` if it may be into other rows."""
        flow, spare = self._flows.get(offset), sizes.subtract(stride, bound_of(offset))
        if spare is None or (flow and flow.reach > Reach.HIDDEN):
            return None
        if sizes.is_nonnegative(spare):
            return flow.reach if flow else Reach.OWN
        # A decoder reads its mask at `past + tokens` places, and nothing says that it has as many.
        return None if flow or sizes.is_nonnegative(sizes.subtract(0, spare)) else Reach.HIDDEN

    def _picks(self, op: Op) -> bool:
        """Whether an op selects among its operand's rows, and does not just add or drop axes."""
        dims = (op._inputs[0]._spec.known_dims, op._outputs[0]._spec.known_dims)
        before, after = ([dim for dim in side if dim != 1] for side in dims)
        return isinstance(op._primitive, Index) and (before != after or bool(op._inputs[1:]))

    def _of_sizes(self, op: Op, content: Sequence[Dim]) -> Flow | None:
        """The flow of a value that is known as sizes."""
        counting = [not self._row_symbols.isdisjoint(sizes.symbols(size)) for size in content]
        flows = [self._data_sizes.get(symbol) for symbol in sizes.symbols(*content)]
        if any(counting):  # A later op may pick one of the other elements.
            flows.append(Flow(Reach.DISPLACED if all(counting) else Reach.UNCLEAR, op))
        return joined(flows, op)

    def _unseen(self, op: Op, given: list[Flow | None]) -> Flow | None:
        """The flow through an op that has no rule, or whose ranks are not known."""
        primitive, first = op._primitive, given[0]
        if isinstance(primitive, Opaque) and primitive.name == "Unique" and first and first.place:
            axis = attribute(primitive._node, "axis")
            if axis is None or axis % len(op._inputs[0]._spec.known_dims) == first.place.axis:
                return Flow(Reach.MIXED, op)
        if self._is_row_wise(op) and all(not x or x.place == Place(0) for x in given):
            return joined(given, op)
        # An operand that is computed from sizes may be only a shape to the operator.
        flows = [
            flow.at(None) if x._spec.symbols is None and flow.place else _as_a_size(x, flow)
            for x, flow in zip(op._inputs, given, strict=True)
            if flow
        ]
        return joined([Flow(Reach.HIDDEN, op), *flows], op)

    def _is_row_wise(self, op: Op) -> bool:
        """Whether an op with no rule is known to score rows apart. A tokenizer pads them alike."""
        primitive, shapes = op._primitive, [x._spec.dims or (None,) for x in op._outputs]
        return (
            isinstance(primitive, Opaque)
            and primitive._node.domain.startswith(_ROW_WISE_DOMAINS)
            and all(dims[0] == self._rows for dims in shapes)
            and all(isinstance(dim, int) for dims in shapes for dim in dims[1:])
        )

    def _settled(self, op: Op, result: Output[Any], flow: Flow) -> Flow:
        """Check a flow against the result's sizes, and note the sizes that it gives rise to."""
        dims, axes = result._spec.dims or (), self._count_axes(result)
        if flow.reach > Reach.OWN:
            older = sizes.symbols(*(dim for x in op._inputs for dim in x._spec.dims or ()))
            older |= sizes.symbols(*(dim for x in op._inputs for dim in _content(x)))
            for symbol in sizes.symbols(*dims) - older - self._row_symbols:
                self._data_sizes.setdefault(symbol, flow.at_most(Reach.UNCLEAR))
        if flow.place is None:
            is_evident = len(axes) == 1 and dims[axes[0]] == self._rows
            return flow.at(Place(axes[0])) if is_evident and flow.reach > Reach.OWN else flow
        return flow.at_least(Reach.UNCLEAR, op) if {*axes} - {flow.place.axis} else flow

    def _count_axes(self, x: Output[Any]) -> list[int]:
        """The axes whose size depends on the number of rows."""
        dims = enumerate(x._spec.dims or ())
        return [axis for axis, dim in dims if not self._row_symbols.isdisjoint(sizes.symbols(dim))]

    def _branches(self, op: Op, bodies: list[Body]) -> list[Flow | None]:
        choice = self._flows.get(op._inputs[0])
        results = zip(*(self._walk(body.results, body) for body in bodies), strict=True)
        if choice and choice.reach is not Reach.MIXED:
            # Which branch a batch takes is not known, so what a branch does proves nothing.
            doubt = choice.at_most(Reach.UNCLEAR)
            return [
                joined([doubt, *(f and f.at_most(doubt.reach) for f in r)], op) for r in results
            ]
        return [joined([choice, *flows], op, Reach.UNCLEAR) for flows in results]

    def _loop(self, op: Op, body: Body) -> list[Flow | None]:
        first_test, *state = (self._flows.get(x) for x in op._inputs[: len(op._outputs) + 1])
        self._indexing.initial.update(zip(body.parameters[2:], op._inputs[1:], strict=False))
        for _ in range(_MOST_ROUNDS):
            self._flows.update(zip(body.parameters[2:], state, strict=True))
            test, *results = self._walk(body.results, body)
            later = [joined(pair, op, Reach.UNCLEAR) for pair in zip(state, results, strict=True)]
            is_settled, state = _outline(later) == _outline(state), later
            if is_settled:
                break
        if is_settled and not first_test and not test:
            return state
        # Such a loop may visit the rows one by one, or go on until every row has finished.
        return [flow if self._shifts_all(flow) else Flow(Reach.UNCLEAR, op) for flow in state]

    def _shifts_all(self, flow: Flow | None) -> bool:
        """Whether a value has passed a gather that moves all the rows, as a running maximum has."""
        if flow is None or flow.reach is not Reach.DISPLACED or flow.cause is None:
            return False
        is_gather = isinstance(flow.cause._primitive, Index | TakeAlong)
        return is_gather and bool(self._count_axes(flow.cause._outputs[0]))


def _outline(flows: Sequence[Flow | None]) -> list[object]:
    return [flow and (flow.reach, flow.place) for flow in flows]


def _content(x: Output[Any]) -> list[Dim]:
    return [] if x._spec.symbols is None else x._spec.symbols.ravel().tolist()


def _as_a_size(x: Output[Any], flow: Flow) -> Flow:
    """The flow that an unplaced operand of an unknown op gives. Only floats are surely data."""
    if x._spec.symbols is not None:
        return flow.at_most(Reach.HIDDEN)
    return flow.at(None) if x.dtype.is_floating_point else flow.at_most(Reach.UNCLEAR)
