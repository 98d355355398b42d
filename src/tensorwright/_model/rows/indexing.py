"""The flow through gathers and scatters, where a row may look itself up by its own number."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorwright._base.errors import Error
from tensorwright._graph import Op, Output
from tensorwright._graph.op import needed_ops
from tensorwright._model.rows.axes import Place, quotient
from tensorwright._model.rows.flow import Flow, Reach, joined
from tensorwright._primitives import sizes
from tensorwright._primitives.casts import Cast
from tensorwright._primitives.indexing import OPERAND, Index, TakeAlong
from tensorwright._primitives.movement import Concat, Expand, Range, Reshape, Squeeze, Transpose
from tensorwright._primitives.reductions import Reduce
from tensorwright._primitives.sizes import Dim
from tensorwright._primitives.spec import axis_of
from tensorwright.dtypes import Boolean, Int32, Int64

FlowOf: TypeAlias = Callable[[Output[Any]], Flow | None]
_TRIAL_SIZE = 7


class Indexing:
    """The rules, for a graph whose number of rows is `rows`."""

    def __init__(self, rows: Dim, flow_of: FlowOf) -> None:
        self._rows, self._flow_of = rows, flow_of
        self.initial: dict[Output[Any], Output[Any]] = {}
        """What each parameter of a loop's body holds in the first round."""

    def index(self, op: Op, index: Index) -> Flow | None:
        """`x[key]`."""
        x, *operands = op._inputs
        if (column := _column(op)) is not None:
            return self._flow_of(column)
        dims, table = x._spec.known_dims, self._flow_of(x)
        spans, picks, sources = index.layout_of(x, operands)
        rank = max((_picked_rank(pick) for pick in picks.values()), default=0)
        axes = [source for source in sources for _ in range(rank if source == "picked" else 1)]
        end = axes.index("picked") + rank if rank else 0
        row_axis = table.place.axis if table and table.place else None
        flows: list[Flow | None] = []
        for axis, pick in picks.items():
            flow = self._flow_of(pick)
            if pick.dtype is Boolean:
                if flow or row_axis in range(axis, axis + (pick.rank or 0)):
                    filtered = (flow or Flow(Reach.OWN)).at_least(Reach.UNCLEAR, op)
                    flows.append(filtered.at(Place(end - 1, None)))
                continue
            if table and axis == row_axis:
                flow = self._rows_picked(op, table, dims[axis], pick)
            elif dims[axis] == 1 and not pick.rank:  # It can only pick that element, or fail.
                continue
            flows.append(_shifted(flow, end - (pick.rank or 0)))
        for axis, (start, stop, step) in spans.items():
            if table and axis == row_axis:
                table = self._sliced(op, table, dims[axis], start, step, axes.index(axis))
            elif bounds := [self._flow_of(x) for x in (start, stop) if isinstance(x, Output)]:
                flows += (flow.at_most(Reach.UNCLEAR) for flow in bounds if flow)
        if table and table.place and not picks and not spans:
            return table._replace(place=table.place._replace(axis=axes.index(table.place.axis)))
        if table and table.place:
            is_kept = table.place.axis in axes
            place = table.place._replace(axis=axes.index(table.place.axis)) if is_kept else None
            table = table.at(place)
        return joined([table, *flows], op)

    def take_along(self, op: Op, take: TakeAlong) -> Flow | None:
        """`take_along_axis(x, indices)`."""
        x, indices = op._inputs
        table, axis = self._flow_of(x), axis_of(take.axis, x._spec.dims)
        if table and table.place and table.place.axis == axis:
            picked = self._rows_picked(op, table, x._spec.known_dims[axis], indices)
            return joined([table.at(None), picked], op)
        return joined([table, self._flow_of(indices)], op)

    def scatter(self, op: Op) -> Flow | None:
        """`x[indices] = updates`."""
        x, updates, *indices = op._inputs
        dims, table = x._spec.known_dims, self._flow_of(x)
        rank = max(index.rank or 0 for index in indices)
        # These flows are placed in the shape of `x[indices]`, whose first `rank` axes are picked.
        flows = [_shifted(self._flow_of(index), rank - (index.rank or 0)) for index in indices]
        target_rank = rank + len(dims) - len(indices)
        written = _shifted(self._flow_of(updates), target_rank - (updates.rank or 0))
        for axis, flow in enumerate(flows):
            if flow and (own := self._own_rows(op, self._flow_of(indices[axis]), dims[axis])):
                flows[axis] = own.at(flow.place)
                found = joined([*flows, written], op)
                return joined([table, found and found.at(found.place and Place(axis))], op)
        found = joined([*flows, written], op)
        if table and table.place and table.place.axis < len(indices):
            axis = table.place.axis
            picked = self._rows_picked(op, table, dims[axis], indices[axis])
            reach = max(picked.reach, Reach.UNCLEAR)
            return joined([table, found and found.at_most(reach), picked.at(None)], op)
        if found and found.place and found.place.axis < rank:  # Rows write to one another's places.
            is_certain = found.reach <= Reach.HIDDEN or found.reach is Reach.MIXED
            found = Flow(Reach.MIXED if is_certain else Reach.UNCLEAR, op)
        return joined([table, _shifted(found, len(indices) - rank)], op)

    def _own_rows(self, op: Op, index: Flow | None, length: Dim) -> Flow | None:
        """What an index gives, if it stays within its own row's share of an axis of this length."""
        if index and index.stride and sizes.multiply(self._rows, index.stride) == length:
            return Flow(index.offset or Reach.OWN, op, index.place)
        return None

    def _rows_picked(self, op: Op, table: Flow, length: Dim, index: Output[Any]) -> Flow:
        """What an index into the row axis gives to the result."""
        flow, outer = self._flow_of(index), table.place and table.place.outer
        if outer == 1 and (own := self._own_rows(op, flow, length)):
            return own
        if flow and flow.reach is Reach.MIXED:
            return flow
        is_given = outer is not None and (flow is None or flow.reach is Reach.OWN)
        is_certain = is_given or self._moves_rows(index, table, length)
        return Flow(Reach.DISPLACED if is_certain else Reach.UNCLEAR, op, flow and flow.place)

    def _moves_rows(self, index: Output[Any], table: Flow, length: Dim) -> bool:
        """Whether an index that is computed from sizes, as `roll`'s is, gives a row another's."""
        assert table.place is not None
        first, stride = table.place.start, quotient(length, self._rows)
        if table.place.outer == 1:
            first = 0
        elif isinstance(sizes.subtract(length, self._rows), int):
            stride = 1
        if not isinstance(first, int) or not isinstance(stride, int):
            return False
        try:
            positions = _on_trial(index, self.initial) % _on_trial_size(length)
        except (Error, NotImplementedError, ArithmeticError, LookupError, ValueError):
            return False  # It depends on data.
        picked = (positions - first) // stride
        lines = (np.moveaxis(picked, axis, 0).ravel() for axis in range(picked.ndim))
        own = np.arange(_TRIAL_SIZE).repeat(picked.size // _TRIAL_SIZE)
        return not any(np.array_equal(line, own) for line in lines)

    def _sliced(self, op: Op, table: Flow, length: Dim, start: Any, step: int, axis: int) -> Flow:
        assert table.place is not None
        begins = start._spec.sizes if isinstance(start, Output) else (start or 0,)
        kept = op._outputs[0]._spec.known_dims[axis]
        if step == 1 and begins == (0,) and kept is not None and kept == length:
            return table
        is_certain = length == self._rows and (step != 1 or begins != (0,) or kept is not None)
        if (first := table.place.start) is not None and step == 1 and kept == self._rows:
            if begins == (first,):
                return table.at(Place(table.place.axis))
            is_certain = isinstance(first, int) and isinstance((begins or [None])[0], int)
        found = table.at_least(Reach.DISPLACED if is_certain else Reach.UNCLEAR, op)
        return found.at(Place(table.place.axis, None))


def bound_of(x: Output[Any]) -> Dim:
    """A number that every element is under, if none is negative and one is known."""
    op = x._op
    if (known := x._spec.value) is not None:
        return int(known.max()) + 1 if known.size and known.min() >= 0 else None
    match primitive := op._primitive:
        case Range():
            return x._spec.known_dims[0]
        case Reduce(axes=[axis]) if primitive.name in ("ArgMax", "ArgMin"):
            return ((dims := op._inputs[0]._spec.dims) and dims[axis]) or None
    return bound_of(op._inputs[0]) if keeps_values(op) else None


def keeps_values(op: Op) -> bool:
    """Whether each element of the result is an element of the first operand."""
    if isinstance(op._primitive, Cast):
        return op._outputs[0].dtype in (Int32, Int64)
    return isinstance(op._primitive, Reshape | Squeeze | Transpose | Expand | Index)


def _picked_rank(pick: Output[Any]) -> int:
    return 1 if pick.dtype is Boolean else pick.rank or 0


def _shifted(flow: Flow | None, axes: int) -> Flow | None:
    return flow and flow.at(flow.place and flow.place._replace(axis=flow.place.axis + axes))


def _column(op: Op) -> Output[Any] | None:
    """For `concat(columns, axis=-1)[..., i]`, which is how GatherND is given its indices."""
    x, *operands = op._inputs
    index, source = op._primitive, x._op._primitive
    if not isinstance(source, Concat) or index != Index((..., OPERAND)):
        return None
    columns: Sequence[Output[Any]] = x._op._inputs
    at, last = operands[0]._spec.value, len(x._spec.known_dims) - 1
    are_columns = all((part._spec.dims or ())[-1:] == (1,) for part in columns)
    is_last = axis_of(source.axis, x._spec.dims) == last
    return (
        columns[at.item()] if is_last and are_columns and at is not None and not at.ndim else None
    )


def _on_trial_size(size: Any) -> Any:
    return sizes.evaluate(size, dict.fromkeys(sizes.symbols(size), _TRIAL_SIZE))


def _on_trial(x: Output[Any], initial: Mapping[Output[Any], Output[Any]]) -> Any:
    """The value when every size is `_TRIAL_SIZE`. It raises if more than sizes is needed."""

    def is_known(output: Output[Any]) -> bool:
        spec = output._spec
        return output in initial or spec.value is not None or spec.symbols is not None

    def read(output: Output[Any]) -> Any:
        if output in initial:
            return _on_trial(initial[output], initial)
        spec = output._spec
        if spec.symbols is None:
            return values[output] if spec.value is None else spec.value
        if None in spec.symbols.flat:
            raise ValueError
        numbers = [_on_trial_size(size) for size in spec.symbols.flat]
        return np.array(numbers, spec.dtype.numpy).reshape(spec.symbols.shape)

    values: dict[Output[Any], Any] = {}
    for op in needed_ops([x], is_known):
        values[op._outputs[0]] = np.asarray(op._primitive.compute(*map(read, op._inputs)))
    return read(x)
