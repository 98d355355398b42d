"""What a model's graph shows about its shapes, whatever the model declares."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, TypeVar, cast

from tensorwright._base import shape
from tensorwright._base.forks import cached_property
from tensorwright._model.memo import Memo
from tensorwright._onnx import marks
from tensorwright._onnx.nodes import walk
from tensorwright._primitives import sizes
from tensorwright._primitives.spec import Dims
from tensorwright._tensor import Field, Signature
from tensorwright.dtypes import Variant

if TYPE_CHECKING:
    import onnx_ir as ir

    from tensorwright._convert.importing import ImportedGraph
    from tensorwright._model.footprint import Footprint
    from tensorwright._model.rows import Mixing

Method = TypeVar("Method", bound=Callable[..., object])

_ROWS = "the rows"
_IMPORTS_KEPT = 4


def _kept(method: Method) -> Method:
    """Answer from the model's memo, if it has one. The arguments are collections of names."""

    @functools.wraps(method)
    def answer(analysis: Analysis, *names: Collection[str]) -> object:
        make = functools.partial(method, analysis, *names)
        memo = analysis._memo
        return (
            memo.kept((method.__name__, *map(tuple, map(sorted, names))), make) if memo else make()
        )

    return cast(Method, answer)


class Analysis:
    """Questions about one model. It is imported when the first answer needs that."""

    def __init__(
        self, read: Callable[[], ir.Model], signature: Signature, memo: Memo | None = None
    ) -> None:
        self._read, self._signature, self._memo = read, signature, memo
        self._imports: dict[object, ImportedGraph] = {}

    @property
    def _model(self) -> ir.Model:
        return self._read()

    def import_with(self, dims: Mapping[str, Dims | None], may_assume: bool) -> ImportedGraph:
        """The graph for inputs of these shapes, as `import_model` gives it."""
        from tensorwright._convert.importing import import_model

        key = (*dims.items(), may_assume)
        if (found := self._imports.get(key)) is None:
            if len(self._imports) >= _IMPORTS_KEPT:
                self._imports = {}
            found = self._imports[key] = import_model(self._model, dims, may_assume=may_assume)
        return found

    @cached_property
    def imported(self) -> ImportedGraph:
        """The graph for usual calls. Axes that merely share a name have symbols of their own."""
        dims, seen = {}, set[shape.Dim]()
        for name, field in self._signature.inputs.items():
            own: list[shape.Dim] = []
            for dim in _stored_dims(field):
                is_repeat = isinstance(dim, str) and dim in seen and dim not in self._strict_names
                own.append(None if is_repeat else dim)
                seen.add(dim)
            if own:
                dims[name] = tuple(own)
        return self.import_with(dims, may_assume=True)

    @cached_property
    @_kept
    def footprint(self) -> Footprint:
        """Estimates the memory that a call needs."""
        from tensorwright._model.footprint import Footprint

        return Footprint(self.imported)

    @cached_property
    def _strict_names(self) -> set[shape.Dim]:
        """The names that traced code may have relied on, as it builds each op by them."""
        if self._model.producer_name != marks.PRODUCER:
            return set()
        strict: set[shape.Dim] = set()
        for value in self._model.graph.inputs:
            readers = list(walk(use.node for use in value.uses()))
            if not readers or any(marks.LOADED not in node.metadata_props for node in readers):
                strict.update(self._signature.inputs[value.name or ""].shape.dims or ())
        return strict

    @cached_property
    @_kept
    def inputs(self) -> Mapping[str, Field]:
        """The inputs to check a call against. Axes share a name only if the graph ties them."""
        fields = self._signature.inputs
        if (shared := self._shared_names) <= self._strict_names:
            return dict(fields)
        graph, classes = self.imported, dict[shape.Dim, list[sizes.Dim]]()

        def renamed(dim: shape.Dim, symbol: sizes.Dim) -> shape.Dim:
            if dim not in shared:
                return dim
            members, size = classes.setdefault(dim, []), graph.solver.simplify(symbol)
            if size not in members:
                members.append(size)
            return f"{dim} ({members.index(size) + 1})" if members.index(size) else dim

        checked = dict(fields)
        for name, field in fields.items():
            if declared := field.shape.dims:
                dims = tuple(map(renamed, declared, graph.input_dims[name] or ()))
                checked[name] = field if dims == declared else field._with_shape(dims)
        return checked

    @_kept
    def inputs_at_hand(self) -> Mapping[str, Field] | None:
        """`inputs`, unless finding them would take an import that nothing else has needed."""
        is_free = "imported" in vars(self) or self._shared_names <= self._strict_names
        return self.inputs if is_free else None

    @property
    def _shared_names(self) -> set[shape.Dim]:
        uses = Counter(dim for x in self._signature.inputs.values() for dim in x.shape.dims or ())
        return {dim for dim, count in uses.items() if isinstance(dim, str) and count > 1}

    def renamed_input_dims(self) -> dict[str, tuple[shape.Dim, ...]]:
        """The stored shape of each input that `inputs` gave other names."""
        declared = self._signature.inputs
        return {n: _stored_dims(f) for n, f in self.inputs.items() if f != declared[n]}

    @_kept
    def without_false_outputs(self) -> Signature:
        """The signature, less what the graph contradicts in an output's rank or its named axes."""
        signature = self._signature
        if not any(field.shape.dims for field in signature.outputs.values()):
            return signature
        wraps = any(marks.LOADED in node.metadata_props for node in self._model.graph)
        if self._model.producer_name == marks.PRODUCER and not wraps:
            return signature
        outputs = map(self._corrected, signature.outputs.values())
        return Signature(signature.inputs.values(), outputs)

    def _corrected(self, field: Field) -> Field:
        graph, declared = self.imported, field.shape.dims
        derived = graph.outputs[field.name]._spec.dims
        if derived is None or declared is None or field.dtype is Variant:
            return field
        if len(derived) != len(_stored_dims(field)):
            return field._with_shape([dim if isinstance(dim, int) else None for dim in derived])
        meanings: dict[shape.Dim, set[sizes.Dim]] = {}
        for name, source in self._signature.inputs.items():
            for dim, symbol in zip(
                _stored_dims(source), graph.input_dims[name] or (), strict=False
            ):
                meanings.setdefault(dim, set()).add(graph.solver.simplify(symbol))

        def is_false(dim: shape.Dim, size: sizes.Dim) -> bool:
            is_known = size is not None and sizes.symbols(size).isdisjoint(graph.inner_symbols)
            return isinstance(dim, str) and is_known and size not in meanings.get(dim, {size})

        pairs = zip(declared[1:], derived[1:], strict=False)
        return field._with_shape([*declared[:1], *(None if is_false(*p) else p[0] for p in pairs)])

    @_kept
    def outputs_following(self, inputs: Collection[str]) -> set[str]:
        """The outputs whose axis 0 has the size that axis 0 of `inputs` shares."""
        outputs = self._with_rows(inputs).outputs
        return {name for name, x in outputs.items() if (x._spec.dims or ())[:1] == (_ROWS,)}

    @_kept
    def mixing(self, inputs: Collection[str]) -> Mixing:
        """How a row's answer depends on other rows, if axis 0 of `inputs` counts rows."""
        from tensorwright._model.rows import find_mixing

        graph = self.imported
        counts = {graph.solver.simplify((graph.input_dims[name] or [None])[0]) for name in inputs}
        if len(counts) > 1 or None in counts:
            graph = self._with_rows(inputs)
            counts = {graph.solver.simplify(_ROWS)}
        return find_mixing(graph, inputs, counts.pop())

    def _with_rows(self, inputs: Collection[str]) -> ImportedGraph:
        fields = self._signature.inputs
        dims = {name: (_ROWS, *_stored_dims(fields[name])[1:]) for name in sorted(inputs)}
        return self.import_with({n: d for n, d in dims.items() if fields[n].shape.dims}, True)


def _stored_dims(field: Field) -> tuple[shape.Dim, ...]:
    dims = field.shape.dims
    return () if dims is None else (*dims, 2) if field.dtype.is_complex else dims
