"""Which inputs and outputs have a row axis, and whether rows may therefore share a batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tensorwright._base.errors import ModelError, ShapeError
from tensorwright._base.shape import Dim
from tensorwright._tensor import Field, Signature

if TYPE_CHECKING:
    from tensorwright._model.analysis import Analysis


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
    mixed: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The outputs that are computed from several rows, each with the reason."""
    is_proved: bool = False
    """Whether the graph proves that each row's answer depends on that row alone."""
    quantizes: bool = False
    """Whether the one obstacle is a scale that a whole batch would share."""

    def refuse_mixing(self, outputs: Iterable[str]) -> None:
        """Raise if one of `outputs` would depend on how the rows were grouped."""
        for name in outputs:
            if reason := self.mixed.get(name):
                raise ModelError(
                    f"Output {name!r} would depend on how rows are grouped into batches, since "
                    f"{reason}. Use Session.run to compute it over a whole table, or "
                    "batchable=False (--no-batchable) to compute it for each row alone."
                )


def find_row_axis(
    signature: Signature, batchable: bool | None = None, analysis: Analysis | None = None
) -> RowAxis:
    """Find the row axis by name, then from the graph, unless `batchable` declares or forbids it.

    A Python function has no graph, and so no `analysis`.
    """
    required = [field for field in signature.inputs.values() if not field.optional]
    axis = _declared(signature, required) if batchable else _found(signature, required, analysis)
    if batchable is False:
        return replace(axis, obstacle="the caller asked for that")
    if analysis is None or not axis.inputs or axis.size == 1:
        return axis
    counted = axis.inputs
    if axis.obstacle:  # Axes of other names may count other things, such as queries and documents.
        first = next(field for field in required if field.name in counted)
        alike = {n for n in counted if _first_dim(signature.inputs[n]) == _first_dim(first)}
        counted = frozenset(alike if _first_dim(first) else [first.name])
    mixing = analysis.mixing(counted)
    obstacle = axis.obstacle or mixing.obstacle(is_declared=bool(batchable))
    quantizes = mixing.quantizes and not obstacle
    return replace(
        axis,
        obstacle="the model quantises each batch as a whole" if quantizes else obstacle,
        mixed=mixing.mixed,
        is_proved=mixing.is_proved_absent,
        quantizes=quantizes,
    )


def _found(signature: Signature, required: list[Field], analysis: Analysis | None) -> RowAxis:
    outputs = list(signature.outputs.values())
    fixed = {_first_dim(field) for field in (*required, *outputs)}
    size = dim if len(fixed) == 1 and isinstance(dim := fixed.pop(), int) and dim else None
    rowed = [x for x in required if _has_axes(x) and (size or not _fixes_several_rows(x))]
    dims = {_first_dim(field) for field in rowed}
    size = size or (1 if 1 in dims else None)
    names = {field.name for field in rowed}
    # An unnamed dimension is equal to no other, until inference shows that it is.
    optional = {f.name for f in signature.inputs.values() if _first_dim(f) in dims - {None}}
    following = {field.name for field in outputs if _first_dim(field) in dims - {None}}
    if analysis and rowed and len(following) < len(outputs):
        following |= analysis.outputs_following(names)
    obstacle = _obstacle(required, outputs, names, following)
    return RowAxis(frozenset(names | optional), frozenset(following), size, obstacle)


def _declared(signature: Signature, inputs: list[Field]) -> RowAxis:
    for field in (*inputs, *signature.outputs.values()):
        if not _has_axes(field):
            raise ShapeError(f"Rows cannot share a batch, because {field} has no axis for them.")
    sizes = {dim for field in inputs if isinstance(dim := _first_dim(field), int)}
    if len(sizes) > 1:
        raise ShapeError(f"Rows cannot share a batch: the inputs fix axis 0 at {sorted(sizes)}.")
    names = frozenset(field.name for field in inputs)
    return RowAxis(names, frozenset(signature.outputs), next(iter(sizes), None), None)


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


def _fixes_several_rows(field: Field) -> bool:
    return isinstance(dim := _first_dim(field), int) and dim != 1


def _first_dim(field: Field) -> Dim:
    return field.shape.dims[0] if field.shape.dims else None
