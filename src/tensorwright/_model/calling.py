"""Calling a model inside a graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tensorwright._base.errors import DTypeError, Error, ShapeError, with_context
from tensorwright._graph import Output
from tensorwright._graph.graph import NamePool, graph_for, outermost
from tensorwright._graph.output import build
from tensorwright._model.analysis import Analysis
from tensorwright._onnx.skeleton import Skeleton
from tensorwright._ops.arguments import as_output, checked, length
from tensorwright._ops.creation import shape
from tensorwright._ops.manipulation import reshape, stack
from tensorwright._primitives import sizes
from tensorwright._primitives.declarations import spec_of
from tensorwright._primitives.opaque import Call, Cond
from tensorwright._primitives.sizes import Dim
from tensorwright._primitives.spec import Dims, Spec, agree
from tensorwright._tensor import Field, Signature
from tensorwright.dtypes import Int64, Variant


def call(
    signature: Signature,
    skeleton: Skeleton,
    analysis: Analysis,
    given: Iterable[tuple[Field, object]],
) -> dict[str, Output[Any]]:
    """Add a model to the graph, on values for its inputs and weights, and return its outputs."""
    operands, named_sizes = {}, dict[str, Dim]()
    for field, value in given:
        try:
            operands[field.name] = _operand(field, value, named_sizes)
        except Error as error:
            kind = "input" if field.name in signature.inputs else "weight"
            raise with_context(f"The model's {kind} {field}", error) from None
    graph = graph_for(list(operands.values()))
    shapes = _ResultShapes(signature, analysis, operands, outermost(graph)._dim_names)
    fields = signature.outputs.values()
    specs = tuple(map(shapes.derived, fields))
    primitive = Call(specs, "Model", skeleton, tuple(operands))
    results = build(primitive, list(operands.values()), graph=graph)
    return {f.name: shapes.with_hints(f, x) for f, x in zip(fields, results, strict=True)}


class _ResultShapes:
    """The shapes of one call's results: what its graph shows, and then what a run can check."""

    def __init__(
        self,
        signature: Signature,
        analysis: Analysis,
        operands: Mapping[str, Output[Any]],
        taken: set[str],
    ) -> None:
        self._analysis, self._taken = analysis, taken
        self._dims = {name: x._spec.stored_dims for name, x in operands.items()}
        for name in signature.inputs.keys() - operands.keys():
            declared = spec_of(signature.inputs[name]).stored_dims
            self._dims[name] = declared and tuple(d if type(d) is int else None for d in declared)
        self._ours = sizes.symbols(*(dim for dims in self._dims.values() for dim in dims or ()))
        self._pool, self._fresh = NamePool([*taken, *self._ours]), dict[object, str]()
        self._named_axes: dict[Dim, tuple[Output[Any], int]] = {
            dim: (operands[name], axis)
            for name, field in reversed(list(signature.inputs.items()))
            for axis, dim in enumerate(field.shape.dims or ())
            if isinstance(dim, str) and name in operands
        }

    def _inferred(self, field: Field, may_assume: bool) -> Dims | None:
        dims = self._analysis.import_with(self._dims, may_assume).outputs[field.name]._spec.dims
        return dims and (dims[:-1] if field.dtype.is_complex else dims)

    def _is_known(self, dim: Dim) -> bool:
        return dim is not None and sizes.symbols(dim) <= self._ours

    def _name(self, identity: object, declared: Dim) -> Dim:
        """A new name, for a size that only the model knows."""
        if identity not in self._fresh and isinstance(declared, str):
            self._fresh[identity] = self._pool.claim(declared)
            self._taken.add(self._fresh[identity])
        return self._fresh.get(identity)

    def derived(self, field: Field) -> Spec:
        """What holds in every run that succeeds."""
        spec = spec_of(field)
        if field.dtype is Variant:
            return spec
        if (dims := self._inferred(field, may_assume=False)) is None:
            return spec._replace(dims=None)
        names = spec.dims if spec.dims and len(spec.dims) == len(dims) else [None] * len(dims)
        own = (
            dim if self._is_known(dim) else self._name(dim or (field.name, axis), name)
            for axis, (dim, name) in enumerate(zip(dims, names, strict=True))
        )
        return spec._replace(dims=tuple(own))

    def with_hints(self, field: Field, x: Output[Any]) -> Output[Any]:
        """`x` with the declared sizes that nothing contradicts. A run checks them."""
        declared, known = field.shape.dims, x._spec.dims
        if declared is None or (known is not None and all(map(self._is_known, known))):
            return x
        made_by = self._analysis.import_with(self._dims, True).outputs[field.name]._op._primitive
        if isinstance(made_by, Cond):  # The declaration is one branch's, and theirs differ.
            return x
        usual = self._inferred(field, may_assume=True)
        if any(dims is not None and len(dims) != len(declared) for dims in (known, usual)):
            return x
        has_open_size = bool(self._ours) or any(None in (d or ()) for d in self._dims.values())
        dims = list(known or (self._name((field.name, at), d) for at, d in enumerate(declared)))
        wanted: dict[int, Any] = {}
        for axis, hint in enumerate(declared):
            source = self._named_axes.get(hint)
            size = source[0]._spec.known_dims[source[1]] if source else hint
            likely = usual[axis] if usual and self._is_known(usual[axis]) else None
            # Converters often declare the number of rows in their sample.
            is_doubtful = likely is None and not source and axis == 0 and has_open_size
            is_usable = self._is_known(size) and (source or isinstance(size, int))
            if (
                is_usable
                and likely in (None, size)
                and not (self._is_known(dims[axis]) or is_doubtful)
            ):
                dims[axis], wanted[axis] = size, length(*source) if source else size
        if known is not None and not wanted:
            return x
        reason = f"the model's output {field.name} must have its declared shape {field.shape}"
        return _with_shape(x, tuple(dims), wanted, reason)


def _operand(field: Field, value: object, named_sizes: dict[str, Dim]) -> Output[Any]:
    x = as_output(value, field.dtype)
    if x.dtype is not field.dtype:
        raise DTypeError(f"got {x._spec}. Convert it with .cast({field.dtype!r}).")
    if x.dtype is Variant:
        _match_container(x, field)
    if field.shape.dims is None or x.dtype is Variant:
        return x
    if not x.shape.is_compatible_with([d if isinstance(d, int) else None for d in field.shape]):
        raise ShapeError(f"got {x._spec}.")
    dims = x._spec.dims or (None,) * len(field.shape)
    for name, dim in zip(field.shape, dims, strict=True):
        if isinstance(name, str):
            named_sizes[name] = agree([named_sizes.get(name), dim], f"the sizes of {name!r}")
    # The model may have these sizes built in, so they are checked as a session would check them.
    fixed = {at: d for at, d in enumerate(field.shape) if isinstance(d, int) and dims[at] != d}
    if not fixed and x.rank is not None:
        return x
    reason = f"the model's input {field.name} must have shape {field.shape}"
    return _with_shape(x, tuple(fixed.get(at, dim) for at, dim in enumerate(dims)), fixed, reason)


def _with_shape(x: Output[Any], dims: Dims, wanted: Mapping[int, Any], reason: str) -> Output[Any]:
    """`x`, in a run that fails unless it has the rank of `dims` and the sizes `wanted` by axis."""
    actual = reshape(shape(x), [len(dims)])
    if wanted:
        expected = stack([as_output(size, Int64) for size in wanted.values()])
        actual = checked(actual, actual[list(wanted)] != expected, reason)
    result = reshape(x, actual)
    result._spec = result._spec._replace(dims=dims, labels=x._spec.labels)
    return result


def _match_container(x: Output[Any], field: Field) -> None:
    """A placeholder does not say what its variant holds, and learns it from the model."""
    held, wanted = x._spec.container, field._container
    if held is None:
        x._spec = x._spec._replace(container=wanted)
    elif wanted and (held.kind, held.element.dtype) != (wanted.kind, wanted.element.dtype):
        raise DTypeError(f"got a {held}.")
