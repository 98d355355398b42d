"""`Field`: the description of one input or output."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

from tensorwright._base.errors import DTypeError, InputError, ShapeError
from tensorwright._base.shape import Shape, ShapeLike
from tensorwright.dtypes import DataType, Map
from tensorwright.dtypes._lookup import dtype as find_dtype

Label: TypeAlias = str | int | float | bool


class Container(NamedTuple):
    """What a `Variant` holds: an ONNX sequence, optional or map of `element`."""

    kind: Literal["sequence", "optional", "map"]
    element: Field
    key: type[DataType] | None = None

    def __str__(self) -> str:
        key = f"{self.key}, " if self.key else ""
        return f"{self.kind}({key}{self.element._type_text()})"


@dataclass(frozen=True, init=False, repr=False)
class Field:
    """The name, type and shape of one input or output. A shape of `None` allows any."""

    name: str
    dtype: type[DataType]
    shape: Shape
    optional: bool
    """Whether a call may leave this input out."""
    labels: tuple[Label, ...] | None
    """The class that each position of the last axis stands for, in a classifier's output."""
    fields: tuple[Field, ...]
    """The tensors nested in each element of a `Map`."""
    profile: str | None
    """Hydrosphere's hint about the kind of data, such as `"text"`."""
    # A field that was pickled without the next three gets these defaults.
    categories: tuple[Label, ...] | None = None
    """The values that a categorical input knows."""
    count: str | None = None
    """For an output of lists, `[n, longest]`: the output that holds each row's length."""
    broadcasts: bool = False
    """Whether a call may give this input one value for all of its rows."""
    _container: Container | None = None

    def __init__(
        self,
        name: str,
        dtype: type[DataType],
        shape: ShapeLike = None,
        *,
        optional: bool = False,
        labels: Iterable[Label] | None = None,
        fields: Iterable[Field] = (),
        profile: str | None = None,
        categories: Iterable[Label] | None = None,
        count: str | None = None,
        broadcasts: bool = False,
        _container: Container | None = None,
    ) -> None:
        if not isinstance(name, str):
            raise InputError(f"A field's name is a string; got {name!r}.")
        vars(self).update(
            name=name,
            dtype=find_dtype(dtype),
            shape=Shape(shape),
            optional=optional,
            labels=None if labels is None else tuple(labels),
            fields=tuple(fields),
            profile=profile,
            categories=None if categories is None else tuple(categories),
            count=count,
            broadcasts=broadcasts,
            _container=_container and Container(*_container),
        )
        if self.fields and self.dtype is not Map:
            raise DTypeError(f"Field {name!r} has nested fields, so its type must be Map.")
        if count and (self.shape.rank or 0) < 2:
            raise ShapeError(f"Field {name!r} has a count, so its shape must be [n, longest, ...].")
        if broadcasts and not (self.shape.rank == 1 and isinstance(self.shape[0], str)):
            raise ShapeError(f"Field {name!r} broadcasts, so its shape must be one named size.")

    def _with_shape(self, shape: ShapeLike) -> Field:
        values: dict[str, Any] = {**vars(self), "shape": shape}
        return Field(**values)

    def _type_text(self) -> str:
        if self._container:
            return str(self._container)
        nested = f"{{{', '.join(map(str, self.fields))}}}" if self.fields else ""
        return f"{self.dtype}{'[...]' if self.shape.rank is None else self.shape}{nested}"

    def __reduce__(self) -> tuple[Any, ...]:
        held: dict[str, Any] = {"_container": self._container and tuple(self._container)}
        return partial(Field, **vars(self) | held), ()

    def __str__(self) -> str:
        return f"{self.name}: {self._type_text()}"

    def __repr__(self) -> str:
        keys = "optional", "labels", "fields", "profile", "categories", "count", "broadcasts"
        options: dict[str, Any] = {key: getattr(self, key) for key in keys}
        extra = "".join(f", {key}={value!r}" for key, value in options.items() if value)
        return f"Field({self.name!r}, {self.dtype!r}, {self.shape.dims!r}{extra})"
