"""`ImportedGraph`: a model as our own graph, with all that is known of its sizes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from tensorwright._base.forks import cached_property
from tensorwright._graph import Op, Output
from tensorwright._graph.op import needed_ops
from tensorwright._ops.control import Body
from tensorwright._primitives import sizes
from tensorwright._primitives.constraints import Requirement, Solver
from tensorwright._primitives.input_sizes import InputSizes
from tensorwright._primitives.opaque import Opaque
from tensorwright._primitives.spec import Dims


@dataclass(frozen=True, eq=False)
class ImportedGraph:
    """The graph means what the model does in any call that meets the solver's requirements."""

    inputs: Mapping[str, Output[Any]]
    outputs: Mapping[str, Output[Any]]
    values: Mapping[str, Output[Any]]
    """Every named value of the main graph."""
    input_dims: Mapping[str, Dims | None]
    """Each input's axes as they were given: a number or a symbol for each."""
    inner_symbols: Mapping[str, tuple[str, int]]
    """The sizes that depend on data, each with the value and the axis where it first appears."""
    nodes: Mapping[Op, ir.Node]
    """The node of the main graph that each op was built for."""
    solver: Solver
    mismatches: tuple[str, ...]
    """Why nodes that every call reaches cannot take their operands' shapes."""
    everywhere: Mapping[ir.Value, Output[Any]]
    """The output for each of the model's values, those in branches included."""

    def dims_of(self, value: ir.Value | None) -> Dims | None:
        """A value's sizes, with `None` for those that do not follow from the inputs'."""
        output = None if value is None else self.everywhere.get(value)
        dims = None if output is None else output._spec.dims
        return dims and tuple(
            None if sizes.symbols(dim) & self.inner_symbols.keys() else dim for dim in dims
        )

    @cached_property
    def input_sizes(self) -> InputSizes:
        """All that a call's shapes are read and checked by."""
        given = sizes.symbols(*(dim for dims in self.input_dims.values() for dim in dims or ()))
        equals = {symbol: self.solver.simplify(symbol) for symbol in given}
        return InputSizes(dict(self.input_dims), tuple(self.solver.requirements), equals)

    def opaque_ops(self) -> list[Op]:
        """The ops that the outputs need and that no rule covered."""
        return list(_opaque_ops(self.outputs.values()))

    def bind(self, shapes: Iterable[tuple[str, tuple[int, ...]]]) -> dict[str, int] | None:
        """The symbols' values for inputs of these shapes, or `None` if one would have two."""
        return self.input_sizes.bind(shapes)

    def first_unmet(self, bindings: Mapping[str, int]) -> Requirement | None:
        """The first requirement that fails, of those whose symbols all have values."""
        return self.input_sizes.first_unmet(bindings)


def _opaque_ops(outputs: Iterable[Output[Any]]) -> Iterator[Op]:
    pending, seen = list(outputs), set[int]()
    while pending:
        ops = needed_ops(pending, lambda x: x._spec.value is not None or x._op._serial in seen)
        seen.update(op._serial for op in ops)
        yield from (op for op in ops if isinstance(op._primitive, Opaque))
        bodies = (x for op in ops for x in vars(op._primitive).values() if isinstance(x, Body))
        pending = [result for body in bodies for result in body.results]
