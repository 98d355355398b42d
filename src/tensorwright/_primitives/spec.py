"""What is known of a value while a graph is built, and the rules that many primitives share."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tensorwright import dtypes
from tensorwright._base.errors import DTypeError, InputError, ShapeError
from tensorwright._base.shape import Shape
from tensorwright._primitives import constraints, sizes
from tensorwright._primitives.sizes import Dim
from tensorwright._tensor.field import Container
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import DataType
from tensorwright.dtypes._lookup import ALL_TYPES

Dims: TypeAlias = tuple[Dim, ...]
FOR_NUMPY_CODE = "To run NumPy code as it is, wrap the output with tw.array_api.asarray."


class Spec(NamedTuple):
    """The type and shape of a value, and as much of its content as is known."""

    dtype: type[DataType]
    dims: Dims | None
    value: Array | None = None
    """The content of a constant."""
    symbols: Array | None = None
    """The content of a value computed from shapes, as an object array of symbolic sizes."""
    container: Container | None = None
    labels: tuple[str | int | float | bool, ...] | None = None

    def __str__(self) -> str:
        return f"{self.dtype}{'[...]' if self.dims is None else self.shape}"

    @property
    def shape(self) -> Shape:
        """The dimensions as users see them."""
        return public_shape(self.dims)

    @property
    def stored_dims(self) -> Dims | None:
        """The dimensions in an ONNX file, which holds a complex number as a pair."""
        return (*self.dims, 2) if self.dtype.is_complex and self.dims is not None else self.dims

    @property
    def known_dims(self) -> Dims:
        """The dimensions, for a rule that cannot do without the rank."""
        if self.dims is None:
            raise ShapeError(
                "the rank must be known. State it in tw.trace's shapes=, or with set_shape()."
            )
        return self.dims

    @property
    def sizes(self) -> Dims | None:
        """The content of a size or a vector of sizes, or `None` if even their number is unknown."""
        content = self.symbols if self.value is None else self.value
        if content is not None:
            return tuple(content.ravel().tolist())
        length = 1 if self.dims == () else self.dims[0] if self.dims else None
        return (None,) * length if isinstance(length, int) else None


def public_shape(dims: Iterable[Dim] | None) -> Shape:
    """Dimensions as a `Shape`, in which an expression is unknown."""
    if dims is None:
        return Shape(None)
    return Shape(None if isinstance(dim, sizes.Polynomial) else dim for dim in dims)


class Accepts:
    """The data types that an operation takes, and how a message describes them."""

    def __init__(self, words: str, *families: type[DataType]) -> None:
        self.words = words
        self.members = frozenset(dtype for dtype in ALL_TYPES if issubclass(dtype, families))

    def check(self, *specs: Spec, hint: str = "Convert with cast().") -> type[DataType]:
        """Return the one type of `specs`, if it is accepted."""
        dtype = specs[0].dtype
        for spec in specs:
            if spec.dtype is not dtype:
                raise DTypeError(
                    "the operands must have one type, and nothing is promoted. "
                    f"Convert one, as in .cast({dtype!r}) or .cast({spec.dtype!r}). "
                    + FOR_NUMPY_CODE
                )
        if dtype not in self.members:
            raise DTypeError(f"expected {self.words}, got {dtype}. {hint}")
        return dtype


_Float, _Complex = dtypes.DecimalDataType, dtypes.ComplexDataType
BOOLEANS = Accepts("Booleans", dtypes.Boolean)
INTEGERS = Accepts("integers", dtypes.IntOrUInt)
BITS = Accepts("Booleans or integers", dtypes.Boolean, dtypes.IntOrUInt)
FLOATS = Accepts("floats", _Float)
SHORT_FLOATS = Accepts("floats of up to 32 bits", dtypes.BFloat16OrFloat16OrFloat32)
INEXACT = Accepts("floats or complex numbers", _Float, _Complex)
REALS = Accepts("integers or floats", dtypes.RealDataType)
NUMBERS = Accepts("integers, floats or complex numbers", dtypes.MathDataType)
TRUTHS = Accepts("Booleans or numbers", dtypes.Boolean, dtypes.MathDataType)
ORDERED = Accepts("numbers that have an order", dtypes.RealDataType, dtypes.QuantizedDataType)
SORTABLE = Accepts("strings or numbers that have an order", *ORDERED.members, dtypes.String)
ELEMENTS = Accepts("numbers, Booleans or strings", dtypes.ReducibleDataType)


def broadcast(*shapes: Dims | None) -> Dims | None:
    """The shape that NumPy's broadcasting gives. A name survives only where it is certain."""
    result: Dims | None = ()
    for dims in shapes:
        if result is None or dims is None:
            result = None
        elif not result:
            result = dims
        elif dims and dims != result:
            rank = max(len(result), len(dims))
            left, right = ((1,) * (rank - len(side)) + side for side in (result, dims))
            result = tuple(map(_broadcast_dim, left, right))
    return result


def _broadcast_dim(left: Dim, right: Dim) -> Dim:
    if left == right or right == 1:
        return left
    if left == 1:
        return right
    if isinstance(left, int) and isinstance(right, int):
        raise ShapeError(f"sizes {left} and {right} do not broadcast. Add an axis, or reshape.")
    if _tie_for_broadcast(left, right):
        return constraints.simplify(left if isinstance(left, int) else right)
    return left if isinstance(left, int) else right if isinstance(right, int) else None


def _tie_for_broadcast(left: Dim, right: Dim) -> bool:
    """Take two sizes to be equal. That is certain if neither can be 1 without the other."""
    low_left, low_right = (constraints.smaller(dim, 2) for dim in (left, right))
    record = constraints.require if low_left == low_right else constraints.assume
    return record(left, "==", right)


def check_stretches(dim: Dim, target: Dim, what: str) -> None:
    """Check a size that must be 1 or equal to `target`."""
    if isinstance(dim, int) and dim != 1:
        agree([dim, target], what)
    elif dim != 1:
        constraints.assume(dim, "==", target)


def agree(dims: Iterable[Dim], what: str) -> Dim:
    """The most that is known of dimensions that must be equal."""
    known = [dim for dim in dims if dim is not None]
    fixed = sorted({dim for dim in known if isinstance(dim, int)})
    if len(fixed) > 1:
        raise ShapeError(f"{what} must be equal, got {fixed[0]} and {fixed[1]}.")
    for dim in known[1:]:
        constraints.require(known[0], "==", dim)
    return fixed[0] if fixed else constraints.simplify(known[0]) if known else None


def common(left: Dims | None, right: Dims | None) -> Dims | None:
    """What is known of a value that may have either shape."""
    if left is None or right is None or len(left) != len(right):
        return None
    return tuple(a if a == b else None for a, b in zip(left, right, strict=True))


def product(dims: Iterable[Dim]) -> Dim:
    """The number of elements."""
    return sizes.multiply(*dims)


def whole(number: Any, what: str) -> int:
    """`number` as a Python integer."""
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise DTypeError(f"{what} must be an integer; got {number!r}.")
    return operator.index(number)


def axis_of(axis: int, dims: Dims | None) -> int:
    """`axis` counted from the front, or as it came if the rank is unknown."""
    axis = whole(axis, "an axis")
    if dims is None:
        return axis
    if not -len(dims) <= axis < len(dims):
        raise ShapeError(f"there is no axis {axis} in rank {len(dims)}.")
    return axis % len(dims)


def axes_of(axes: int | Sequence[int], dims: Dims | None) -> tuple[int, ...]:
    """One axis or several, each counted as `axis_of` does."""
    found = tuple(axis_of(axis, dims) for axis in (axes if isinstance(axes, Sequence) else [axes]))
    if len(set(found)) < len(found):
        raise ShapeError(f"the axes {axes} name one axis twice.")
    return found


def replaced(dims: Dims, axis: int, *new: Dim) -> Dims:
    """`dims` with `new` in place of one axis."""
    return (*dims[:axis], *new, *dims[axis + 1 :])


def one_of(choice: object, what: str, *choices: str) -> None:
    """Refuse an option that is not among `choices`."""
    if choice not in choices:
        raise InputError(f"{what} is one of {', '.join(map(repr, choices))}; got {choice!r}.")
