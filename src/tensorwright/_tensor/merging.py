"""Combining two descriptions of the same input or output."""

from collections.abc import Mapping

from tensorwright._base.errors import (
    DTypeError,
    Error,
    InputError,
    listing,
    suggestion,
    with_context,
)
from tensorwright._tensor.field import Field


def merge_by_name(first: Mapping[str, Field], second: Mapping[str, Field]) -> list[Field]:
    """The fields of both, the first's in front, with those of one name merged."""
    shared = {name: _merge(first[name], second[name]) for name in first if name in second}
    return list({**first, **second, **shared}.values())


def supply(offered: Mapping[str, Field], wanted: Mapping[str, Field], noun: str) -> list[Field]:
    """Merge each wanted field with the offered one of its name. An optional one may have none."""
    for name, field in wanted.items():
        if name not in offered and not field.optional:
            raise InputError(
                f"The first signature has no {noun} called {name!r}.{suggestion(name, offered)} "
                f"It has {listing(offered)}."
            )
    return [_merge(offered[name], field) for name, field in wanted.items() if name in offered]


def _merge(first: Field, second: Field) -> Field:
    try:
        if first.dtype is not second.dtype or first._container != second._container:
            raise DTypeError(f"The types {first._type_text()} and {second._type_text()} differ.")
        if first.labels and second.labels and first.labels != second.labels:
            raise InputError(
                f"The labels {listing(first.labels)} and {listing(second.labels)} differ."
            )
        fields = list(first.fields or second.fields)
        if first.fields and second.fields:
            offered, wanted = ({f.name: f for f in field.fields} for field in (first, second))
            fields = supply(offered, wanted, "nested field")
        return Field(
            first.name,
            first.dtype,
            first.shape.merge(second.shape),
            optional=first.optional and second.optional,
            labels=first.labels or second.labels,
            fields=fields,
            profile=first.profile or second.profile,
            categories=first.categories or second.categories,
            count=first.count or second.count,
            broadcasts=first.broadcasts and second.broadcasts,
            _container=first._container,
        )
    except Error as error:
        raise with_context(f"Field {first.name!r}", error) from None
