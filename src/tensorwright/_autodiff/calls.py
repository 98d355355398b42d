"""A called model as primitives, whose inner values the gradient reads from the call itself.

The call is still saved as the model's own nodes, and runs once.
"""

from __future__ import annotations

import functools
import math
from typing import Any

from tensorwright._autodiff.replay import Replay
from tensorwright._convert.importing import ImportedGraph, import_model
from tensorwright._graph import Output
from tensorwright._graph.graph import NamePool, graph_for, outermost
from tensorwright._graph.op import needed_ops
from tensorwright._graph.output import build
from tensorwright._ops.arguments import as_output, checked, length
from tensorwright._ops.binary import maximum, minimum
from tensorwright._ops.creation import shape
from tensorwright._ops.manipulation import reshape
from tensorwright._primitives import sizes
from tensorwright._primitives.constraints import Requirement
from tensorwright._primitives.opaque import Call, InnerValues
from tensorwright._primitives.spec import Dims, Spec
from tensorwright.dtypes import Int64, Variant


class OpenedCall:
    """One call of a model, imported for the shapes of its operands."""

    def __init__(self, primitive: Call | InnerValues, operands: list[Output[Any]]) -> None:
        call = primitive if isinstance(primitive, Call) else primitive._call
        self.graph = graph = _imported(call, operands)
        self.inputs = [graph.inputs[name] for name in call._inputs]
        """The placeholder for each operand."""
        self.outputs = [graph.values[name] for name in primitive.value_names]
        """What each result of the op is."""
        self._taken = outermost(graph_for(operands))._dim_names
        self._ours = sizes.symbols(*(dim for x in operands for dim in x._spec.dims or ()))
        self._pool, self._new_names = NamePool([*self._taken, *self._ours]), dict[str, str]()
        needed = set(needed_ops([*self.outputs, *self.inputs], lambda x: x._is_folded))
        names = {
            x: name
            for name, x in reversed([*graph.values.items()])
            if x._op in needed and x._spec.value is None and x.dtype is not Variant
        }
        specs = (Spec(x.dtype, x._spec.dims and self._renamed(x._spec.dims)) for x in names)
        read = build(InnerValues(tuple(specs), call, tuple(names.values())), operands)
        self.replay = Replay(dict(zip(names, read, strict=True)).get, self._renamed)

    def _renamed(self, dims: Dims) -> Dims:
        """The model's own symbols get names that no other call has."""
        for symbol in sorted(sizes.symbols(*dims) - self._ours - self._new_names.keys()):
            self._new_names[symbol] = self._pool.claim(symbol)
            self._taken.add(self._new_names[symbol])
        renaming: Any = self._new_names
        return tuple(sizes.substitute(dim, renaming) for dim in dims)

    def guarded(self, g: Output[Any]) -> Output[Any]:
        """`g`, in a run that stops unless the sizes are such as the import took them to be."""
        if not (assumptions := _assumptions(self.graph)):
            return g
        own = shape(g)
        for assumed in assumptions:
            failed = self._size(assumed.left) < self._size(assumed.right)
            own = checked(own, failed, f"for its gradient, {assumed.message}")
        return reshape(g, own)

    def _size(self, size: sizes.Size | sizes.Operation) -> Any:
        if isinstance(size, int):
            return as_output(size, Int64)
        if isinstance(size, str):
            name, axis = _axes_by_symbol(self.graph)[size]
            return length(self.replay(self.graph.values[name]), axis)
        if isinstance(size, sizes.Polynomial):
            return sum(count * math.prod(map(self._size, atoms)) for atoms, count in size.terms)
        parts = [self._size(part) for part in size.operands]
        if size.kind == "floor_divide":
            return parts[0] // maximum(parts[1], 1)
        extreme: Any = minimum if size.kind == "minimum" else maximum
        return functools.reduce(extreme, parts)


def _imported(call: Call, operands: list[Output[Any]]) -> ImportedGraph:
    """Bounds such as `tokens <= 512` may be assumed, since calls that break them are rare."""
    model = call._fragment.to_ir()
    dims = {name: x._spec.stored_dims for name, x in zip(call._inputs, operands, strict=True)}
    graph = import_model(model, dims)
    known = _axes_by_symbol(graph).keys()
    if all(
        r.relation == ">=" and sizes.symbols(r.left, r.right) <= known for r in _assumptions(graph)
    ):
        return graph
    return import_model(model, dims, may_assume=False)


def _assumptions(graph: ImportedGraph) -> list[Requirement]:
    return [requirement for requirement in graph.solver.requirements if not requirement.necessary]


def _axes_by_symbol(graph: ImportedGraph) -> dict[str, tuple[str, int]]:
    return {
        dim: (name, axis)
        for name, dims in graph.input_dims.items()
        for axis, dim in enumerate(dims or ())
        if isinstance(dim, str)
    } | dict(graph.inner_symbols)
