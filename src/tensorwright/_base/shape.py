"""Shapes whose dimensions may be named or unknown."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast, overload

from tensorwright._base.errors import ShapeError

Dim: TypeAlias = int | str | None
ShapeLike: TypeAlias = Iterable[Dim] | None

if TYPE_CHECKING:
    import typing_extensions

    D = typing_extensions.TypeVar("D", bound=Dim, default=Dim, covariant=True)
else:
    D = TypeVar("D", covariant=True)


class Shape(Sequence[D]):
    """An immutable list of dimensions: sizes, names, or `None` where unknown.

    `Shape(None)` has an unknown rank. A shape equals the tuple of its dimensions.

    >>> Shape(["batch", 3]).merge([2, None])
    Shape([2, 3])
    """

    __slots__ = ("_dims",)
    _dims: tuple[D, ...] | None

    def __init__(self, dims: Iterable[D] | None) -> None:
        if isinstance(dims, Shape):
            self._dims = dims._dims
        elif dims is None:
            self._dims = None
        elif isinstance(dims, str | bytes) or not isinstance(dims, Iterable):
            raise ShapeError(f"A shape is a list of dimensions, such as [{dims!r}]; got {dims!r}.")
        else:
            self._dims = tuple(map(_checked_dim, dims))

    @property
    def dims(self) -> tuple[D, ...] | None:
        """The dimensions, or `None` if the rank is unknown."""
        return self._dims

    @property
    def rank(self) -> int | None:
        """The number of dimensions, or `None` if unknown."""
        return None if self._dims is None else len(self._dims)

    @property
    def is_fully_defined(self) -> bool:
        """Whether every dimension is a number."""
        return self._dims is not None and all(isinstance(dim, int) for dim in self._dims)

    @property
    def size(self) -> int | None:
        """The number of elements, or `None` if unknown."""
        return math.prod(cast("tuple[int, ...]", self._dims)) if self.is_fully_defined else None

    def is_compatible_with(self, other: ShapeLike) -> bool:
        """Whether one tensor could have both shapes."""
        try:
            self.merge(other)
        except ShapeError:
            return False
        return True

    def merge(self, other: ShapeLike) -> Shape:
        """Combine what both shapes know: a size beats a name, and a name beats `None`."""
        other = Shape(other)
        if self._dims is None or other._dims is None:
            return other if self._dims is None else self
        if len(self) != len(other):
            raise ShapeError(f"Shapes {self} and {other} have different ranks.")
        pairs: list[tuple[Dim, Dim]] = list(zip(self, other, strict=True))
        sizes: dict[str, int] = {}
        for axis, (left, right) in enumerate(pairs):
            if isinstance(left, int) and isinstance(right, int) and left != right:
                raise ShapeError(f"Shapes {self} and {other} differ on axis {axis}.")
            for name, size in ((left, right), (right, left)):
                if not (isinstance(name, str) and isinstance(size, int)):
                    continue
                if sizes.setdefault(name, size) != size:
                    raise ShapeError(
                        f"Shapes {self} and {other} make {name!r} both {sizes[name]} and {size}."
                    )
        return Shape(b if a is None or isinstance(b, int) else a for a, b in pairs)

    def _known_dims(self) -> tuple[D, ...]:
        if self._dims is None:
            raise ShapeError("The shape's rank is unknown, so it has no dimensions to read.")
        return self._dims

    def __len__(self) -> int:
        return len(self._known_dims())

    def __iter__(self) -> Iterator[D]:
        return iter(self._known_dims())

    @overload
    def __getitem__(self, index: int) -> D: ...
    @overload
    def __getitem__(self, index: slice) -> Shape[D]: ...
    def __getitem__(self, index: int | slice) -> D | Shape[D]:
        dims = self._known_dims()
        return Shape(dims[index]) if isinstance(index, slice) else dims[index]

    def __add__(self, other: ShapeLike) -> Shape:
        tail = Shape(other)._dims
        return Shape(None if self._dims is None or tail is None else (*self._dims, *tail))

    def __radd__(self, other: ShapeLike) -> Shape:
        return Shape(other) + self

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Shape):
            return self._dims == other._dims
        return self._dims == tuple(other) if isinstance(other, tuple | list) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._dims)

    def __reduce__(self) -> tuple[Any, ...]:
        return Shape, (self._dims,)

    def __str__(self) -> str:
        if self._dims is None:
            return "<unknown>"
        return f"[{', '.join('?' if dim is None else str(dim) for dim in self._dims)}]"

    def __repr__(self) -> str:
        return f"Shape({None if self._dims is None else list(self._dims)})"


def _checked_dim(dim: Any) -> Any:
    if dim is None or (isinstance(dim, str) and dim):
        return dim
    if not isinstance(dim, bool) and hasattr(dim, "__index__") and dim >= 0:
        return operator.index(dim)
    raise ShapeError(
        f"A dimension is a size of 0 or more, a name, or None if unknown; got {dim!r}."
    )
