"""Which inputs and outputs have a row axis, and whether rows may therefore share a batch."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from tensorwright._base.errors import ShapeError
from tensorwright._base.shape import Dim
from tensorwright._tensor import Field, Signature


@dataclass(frozen=True)
class RowAxis:
    """How rows map to axis 0 of a signature's values."""

    inputs: frozenset[str]
    """The inputs whose axis 0 counts rows. A row gives any other input whole."""
    outputs: frozenset[str]
    size: int | None
    """The number of rows that every call must have, if the model fixes it."""
    obstacle: str | None
    """Why rows must run singly, if they must."""


def find_row_axis(
    signature: Signature,
    batchable: bool | None = None,
    infer: Callable[[Collection[str]], Collection[str]] = lambda inputs: (),
) -> RowAxis:
    """Find the row axis by name, then by `infer`, unless `batchable` declares or forbids sharing.

    `infer` names the outputs whose axis 0 follows that of the given inputs.
    """
    required = [field for field in signature.inputs.values() if not field.optional]
    outputs = list(signature.outputs.values())
    if batchable:
        return _declared(required, outputs)
    fixed = {_first_dim(field) for field in (*required, *outputs)}
    size = dim if len(fixed) == 1 and isinstance(dim := fixed.pop(), int) and dim else None
    rowed = [
        field
        for field in required
        if _has_axes(field) and (size or _first_dim(field) == 1 or not _is_fixed(field))
    ]
    dims = {_first_dim(field) for field in rowed}
    size = size or (1 if 1 in dims else None)
    names = {field.name for field in rowed}
    # An unnamed dimension is equal to no other, until inference shows that it is.
    optional = {f.name for f in signature.inputs.values() if _first_dim(f) in dims - {None}}
    following = {field.name for field in outputs if _first_dim(field) in dims - {None}}
    if rowed and len(following) < len(outputs):
        following |= set(infer(names))
    return RowAxis(
        frozenset(names | optional),
        frozenset(following),
        size,
        "the caller asked for that"
        if batchable is False
        else _obstacle(required, outputs, names, following),
    )


def _declared(inputs: list[Field], outputs: list[Field]) -> RowAxis:
    for field in (*inputs, *outputs):
        if not _has_axes(field):
            raise ShapeError(f"Rows cannot share a batch, because {field} has no axis for them.")
    sizes = {dim for field in inputs if isinstance(dim := _first_dim(field), int)}
    if len(sizes) > 1:
        raise ShapeError(f"Rows cannot share a batch: the inputs fix axis 0 at {sorted(sizes)}.")
    names = (frozenset(field.name for field in side) for side in (inputs, outputs))
    return RowAxis(next(names), next(names), next(iter(sizes), None), None)


def _obstacle(
    inputs: list[Field], outputs: list[Field], rowed: set[str], following: set[str]
) -> str | None:
    if not inputs:
        return "the model has no inputs"
    for field in inputs:
        if field.name not in rowed:
            return f"input {field} has no row axis"
    declare = "; if it is, pass batchable=True"
    if len({_first_dim(field) for field in inputs} - {None}) > 1:
        return f"axis 0 is not known to be the same in all inputs{declare}"
    for field in outputs:
        if field.name not in following:
            return f"axis 0 of output {field} is not known to be the inputs' axis 0{declare}"
    return None


def _has_axes(field: Field) -> bool:
    return field.shape.rank != 0


def _is_fixed(field: Field) -> bool:
    return isinstance(_first_dim(field), int)


def _first_dim(field: Field) -> Dim:
    return field.shape.dims[0] if field.shape.dims else None
