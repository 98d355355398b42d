"""`Variable`: a value that a session keeps, and that its calls may update."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple, overload

from tensorwright._base.errors import DTypeError, Error, InputError, ShapeError, with_context
from tensorwright._graph.graph import graph_for, new_graph, open_graph
from tensorwright._graph.kinds import FloatData, T
from tensorwright._graph.op import Op
from tensorwright._graph.output import Output, Same, apply, as_operands, build
from tensorwright._graph.sparse import OutputIndexedSlices
from tensorwright._primitives.indexing import Scatter
from tensorwright._primitives.movement import Check, Concat, Expand, Reshape, ShapeOf
from tensorwright._primitives.primitive import Constant, VariableValue
from tensorwright._primitives.spec import Accepts, Spec, agree
from tensorwright._tensor import Tensor, tensor
from tensorwright._tensor.incoming import object_array
from tensorwright.dtypes import Boolean, Int64, RealDataType, Resource

_HELD = Accepts("Booleans, integers or floats", Boolean, RealDataType)
_unnamed = itertools.count(1)


class Update(NamedTuple):
    """What a call does to one variable."""

    next: Output[Any]
    rows: tuple[Output[Int64], Output[Any]] | None = None
    """The positions of some rows and what is added to them, if nothing else changes."""


class Variable(Output[T]):
    """An output that any graph can use, and whose value a session keeps from call to call.

    Reads see the value at the start of a call, and updates take effect together at its end. In a
    model that never updates it, it is a weight called `name`.

    >>> import tensorwright as tw
    >>> calls = Variable(0, name="calls")
    >>> with tw.Session(tw.trace(lambda: calls.assign_add(1))) as session:
    ...     session.run({})["output"].item(), session.run({})["output"].item()
    (1, 2)
    """

    __slots__ = ("_handle", "_is_slot", "_stored")

    @overload
    def __init__(self, initial: Tensor[T], dtype: None = None, name: str | None = None) -> None: ...
    @overload
    def __init__(self, initial: object, dtype: type[T], name: str | None = None) -> None: ...
    @overload
    def __init__(
        self: Variable[Any], initial: object, dtype: None = None, name: str | None = None
    ) -> None: ...
    def __init__(self, initial: object, dtype: Any = None, name: str | None = None) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise InputError(f"A variable's name is a string that is not empty; got {name!r}.")
        if isinstance(initial, Output):
            raise DTypeError("A variable starts from data. Pass an array, or tw.evaluate(output).")
        value = tensor(initial, dtype, copy=not isinstance(initial, Tensor))
        spec = Spec(value.dtype, value._array.shape)
        _HELD.check(spec, hint="A variable cannot hold that type.")
        self._stored = VariableValue(spec, value._array, name or f"variable_{next(_unnamed)}")
        self._is_slot = False  # An optimiser's own state, which `Session.variables` leaves out.
        graph = new_graph("loose")
        super().__init__(Op(graph, self._stored, ()), 0, spec)
        self._op._outputs = (self,)
        graph._add(self._op, self._stored.variable_name)
        held = Spec(Resource, (), object_array([self._stored]).reshape(()))
        [self._handle] = build(Constant(held), name="Handle", graph=graph)

    @property
    def name(self) -> str:
        """The name that it has among a model's weights and a session's variables."""
        return self._stored.variable_name

    @property
    def handle(self) -> Output[Resource]:
        """A resource that stands for the variable itself, and not for its value."""
        return self._handle

    def assign(self, value: Same[T] | FloatData) -> Output[T]:
        """Make `value` the variable's value after this call, and return that next value."""
        updates = self._updates()
        updates[self] = Update(self._fitted("assign", value))
        return updates[self].next

    def assign_add(self, delta: Same[T] | OutputIndexedSlices[T] | FloatData) -> Output[T]:
        """Add to the variable's value after this call, and return that next value.

        Slices add to their rows only, at a cost that does not depend on the number of others.
        """
        updates = self._updates()
        before = updates.get(self)
        start: Any = before.next if before else self
        if not isinstance(delta, OutputIndexedSlices):
            updates[self] = Update(self._fitted("assign_add", start + delta))
            return updates[self].next
        rows, values = delta.indices.as_untyped().cast(Int64), delta.values
        after = apply(Scatter("add"), start, values, rows)
        if before and before.rows:
            rows = apply(Concat(0), before.rows[0], rows)
            values = apply(Concat(0), before.rows[1], values)
        updates[self] = Update(after, None if before and not before.rows else (rows, values))
        return after

    def _updates(self) -> dict[Any, Update]:
        graph = open_graph()
        if graph is None:
            raise InputError(
                f"An update of {self.name!r} is part of a model's call. Make it in a function for "
                "tw.trace, or inside `with tw.Graph()`."
            )
        if graph._role == "body":
            raise InputError(
                f"A cond or a while_loop cannot update {self.name!r}. Return the new value from "
                "it, and assign that."
            )
        graph._check_unfrozen()
        return graph._updates

    def _fitted(self, action: str, given: object) -> Output[Any]:
        """`given` in the variable's own shape, to which it may broadcast."""
        value = as_operands(action, [self, given])[1]
        graph_for([value])  # Refuses an output of another graph.
        try:
            _HELD.check(self._spec, value._spec)
            if value._spec.dims == self._spec.dims:
                return value
            sizes = apply(ShapeOf(), self)
            value = apply(Expand(), value, sizes)
            if value.rank not in (None, self.rank):
                raise ShapeError("it has too many axes.")
            for pair in zip(self._spec.known_dims, value._spec.dims or (), strict=False):
                agree(pair, "the sizes")
        except Error as error:
            raise with_context(f"Cannot {action} {value._spec} to {self!r}", error) from None
        differs = apply(ShapeOf(), value) != sizes
        sizes = apply(Check(f"an update must keep the shape of {self.name}"), sizes, differs)
        value = apply(Reshape(), value, sizes)
        value._refine_shape(self.shape)
        return value

    def __repr__(self) -> str:
        return f"<Variable {self.name} {self._spec}>"
