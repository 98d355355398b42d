"""Calling a model inside a graph."""

from __future__ import annotations

from typing import Any

from tensorwright._base.errors import (
    DTypeError,
    Error,
    ShapeError,
    with_context,
)
from tensorwright._base.shape import Dim
from tensorwright._graph import Output
from tensorwright._graph.graph import NamePool, graph_for, outermost
from tensorwright._graph.output import build
from tensorwright._onnx.skeleton import Skeleton
from tensorwright._ops.arguments import as_output, checked
from tensorwright._ops.creation import shape
from tensorwright._ops.manipulation import reshape
from tensorwright._primitives.declarations import spec_of
from tensorwright._primitives.opaque import Call
from tensorwright._primitives.spec import agree
from tensorwright._tensor import Field, Inputs, Signature
from tensorwright._tensor.checking import name_inputs
from tensorwright.dtypes import Int64, Variant


def call(signature: Signature, skeleton: Skeleton, inputs: Inputs) -> dict[str, Output[Any]]:
    """Add a model to the graph, and return its outputs by name."""
    given = name_inputs(signature.inputs, inputs)
    sizes: dict[str, Dim] = {}
    operands = []
    for name, value in given.items():
        try:
            operands.append(_operand(signature.inputs[name], value, sizes))
        except Error as error:
            raise with_context(f"The model's input {signature.inputs[name]}", error) from None
    graph = graph_for(operands)
    taken = outermost(graph)._dim_names
    pool = NamePool([*taken, *(dim for dim in sizes.values() if isinstance(dim, str))])

    def own(dim: Dim) -> Dim:
        """Our name for one of the model's dimensions. Each call has its own unbound ones."""
        if isinstance(dim, str) and sizes.get(dim) is None:
            sizes[dim] = fresh = pool.claim(dim)
            taken.add(fresh)
        return sizes[dim] if isinstance(dim, str) else dim

    specs = map(spec_of, signature.outputs.values())
    results = tuple(s._replace(dims=s.dims and tuple(map(own, s.dims))) for s in specs)
    outputs = build(Call(results, "Model", skeleton, tuple(given)), operands, graph=graph)
    return dict(zip(signature.outputs, outputs, strict=True))


def _operand(field: Field, value: object, sizes: dict[str, Dim]) -> Output[Any]:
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
    for wanted, dim in zip(field.shape, dims, strict=True):
        if isinstance(wanted, str):
            sizes[wanted] = agree([sizes.get(wanted), dim], f"the sizes of {wanted!r}")
    fixed = [at for at, d in enumerate(field.shape) if isinstance(d, int) and dims[at] != d]
    if not fixed and x.rank is not None:
        return x
    # The model may have these sizes built in, so they are checked as a session would check them.
    actual = shape(x)
    reason = f"the model's input {field.name} must have shape {field.shape}"
    differs = reshape(actual, [len(dims)])[fixed] != as_output(
        [field.shape[at] for at in fixed], Int64
    )
    valid = checked(actual, differs, reason)
    x = reshape(x, reshape(valid, [len(dims)]))
    x.set_shape([field.shape[at] if at in fixed else dim for at, dim in enumerate(dims)])
    return x


def _match_container(x: Output[Any], field: Field) -> None:
    """A placeholder does not say what its variant holds, and learns it from the model."""
    held, wanted = x._spec.container, field._container
    if held is None:
        x._spec = x._spec._replace(container=wanted)
    elif wanted and (held.kind, held.element.dtype) != (wanted.kind, wanted.element.dtype):
        raise DTypeError(f"got a {held}.")
