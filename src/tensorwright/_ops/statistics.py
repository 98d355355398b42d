"""Reductions and running totals."""

from __future__ import annotations

from typing import Any, overload

from tensorwright._base.errors import DTypeError, InputError, ShapeError
from tensorwright._graph.kinds import (
    FloatT,
    InexactT,
    NumberT,
    OrderedT,
    SummableT,
    TruthT,
)
from tensorwright._graph.output import Output, apply
from tensorwright._ops.arguments import Axes, arguments_of, axis_tuple, combine, dims_of
from tensorwright._ops.binary import maximum
from tensorwright._ops.creation import shape
from tensorwright._ops.manipulation import along, concat, flat, pad, reshape
from tensorwright._ops.unary import sqrt
from tensorwright._primitives.lowering import HALVES
from tensorwright._primitives.reductions import Cumulative, Reduce
from tensorwright._primitives.spec import (
    FLOATS,
    NUMBERS,
    ORDERED,
    TRUTHS,
    Spec,
    axes_of,
    axis_of,
    whole,
)
from tensorwright.dtypes import Boolean, Float32, Int64
from tensorwright.dtypes._lookup import dtype as find_dtype


def _reduce(kind: str, x: Output[Any], axis: Axes | None, keepdims: bool) -> Output[Any]:
    return combine(Reduce(kind, axis_tuple(axis), bool(keepdims)), x)


def _accumulated_as(name: str, x: Output[Any], dtype: type[Any] | None) -> Output[Any]:
    with arguments_of(name, x, accepts=TRUTHS):
        if dtype is None and x.dtype._kind in ("bool", "int") and x.dtype._bits != 64:
            raise DTypeError(
                f"NumPy would widen {x.dtype} here, so state the result's type: dtype=Int64"
                f"{'' if x.dtype is Boolean else f', or dtype={x.dtype!r} to wrap'}."
            )
        target: Any = NUMBERS.check(Spec(find_dtype(dtype or x.dtype), None))
        cast: Output[Any] = x.cast(target)
        return cast


def widened(x: Output[Any]) -> Output[Any]:
    """16-bit floats as `Float32`, for a formula whose steps would overflow or round too much."""
    return x.cast(Float32) if x.dtype in HALVES else x


@overload
def sum(
    x: Output[SummableT], /, *, axis: Axes | None = None, dtype: None = None, keepdims: bool = False
) -> Output[SummableT]: ...
@overload
def sum(
    x: Output[TruthT], /, *, axis: Axes | None = None, dtype: type[NumberT], keepdims: bool = False
) -> Output[NumberT]: ...
def sum(
    x: Output[Any],
    /,
    *,
    axis: Axes | None = None,
    dtype: type[Any] | None = None,
    keepdims: bool = False,
) -> Output[Any]:
    """The sum over the given axes, or over all. Booleans and narrow integers need `dtype`."""
    return _reduce("Sum", _accumulated_as("sum", x, dtype), axis, keepdims)


@overload
def prod(
    x: Output[SummableT], /, *, axis: Axes | None = None, dtype: None = None, keepdims: bool = False
) -> Output[SummableT]: ...
@overload
def prod(
    x: Output[TruthT], /, *, axis: Axes | None = None, dtype: type[NumberT], keepdims: bool = False
) -> Output[NumberT]: ...
def prod(
    x: Output[Any],
    /,
    *,
    axis: Axes | None = None,
    dtype: type[Any] | None = None,
    keepdims: bool = False,
) -> Output[Any]:
    """The product over the given axes, or over all. Booleans and narrow integers need `dtype`."""
    return _reduce("Prod", _accumulated_as("prod", x, dtype), axis, keepdims)


@overload
def cumulative_sum(
    x: Output[SummableT],
    /,
    *,
    axis: int | None = None,
    dtype: None = None,
    include_initial: bool = False,
) -> Output[SummableT]: ...
@overload
def cumulative_sum(
    x: Output[TruthT],
    /,
    *,
    axis: int | None = None,
    dtype: type[NumberT],
    include_initial: bool = False,
) -> Output[NumberT]: ...
def cumulative_sum(
    x: Output[Any],
    /,
    *,
    axis: int | None = None,
    dtype: type[Any] | None = None,
    include_initial: bool = False,
) -> Output[Any]:
    """Running sums along an axis, which start from 0 with `include_initial`."""
    return _running(
        Cumulative("Sum", axis or 0),
        _accumulated_as("cumulative_sum", x, dtype),
        axis,
        include_initial,
    )


@overload
def cumulative_prod(
    x: Output[SummableT],
    /,
    *,
    axis: int | None = None,
    dtype: None = None,
    include_initial: bool = False,
) -> Output[SummableT]: ...
@overload
def cumulative_prod(
    x: Output[TruthT],
    /,
    *,
    axis: int | None = None,
    dtype: type[NumberT],
    include_initial: bool = False,
) -> Output[NumberT]: ...
def cumulative_prod(
    x: Output[Any],
    /,
    *,
    axis: int | None = None,
    dtype: type[Any] | None = None,
    include_initial: bool = False,
) -> Output[Any]:
    """Running products along an axis, which start from 1 with `include_initial`."""
    return _running(
        Cumulative("Prod", axis or 0),
        _accumulated_as("cumulative_prod", x, dtype),
        axis,
        include_initial,
    )


def _running(
    primitive: Cumulative, x: Output[Any], axis: int | None, include_initial: bool
) -> Output[Any]:
    if axis is None and x.rank != 1:
        raise ShapeError(f"{primitive.name}({x._spec}): only a vector may leave out axis=.")
    totals = apply(primitive, x)
    if not include_initial:
        return totals
    axis = axis_of(primitive.axis, dims_of(x))
    widths = [(int(at == axis), 0) for at in range(len(dims_of(x)))]
    return pad(totals, widths, value=int(primitive._kind == "Prod"))


def max(
    x: Output[OrderedT], /, *, axis: Axes | None = None, keepdims: bool = False
) -> Output[OrderedT]:
    """The largest element over the given axes, or over all. NaN wins."""
    return _reduce("Max", x, axis, keepdims)


def min(
    x: Output[OrderedT], /, *, axis: Axes | None = None, keepdims: bool = False
) -> Output[OrderedT]:
    """The smallest element over the given axes, or over all. NaN wins."""
    return _reduce("Min", x, axis, keepdims)


def argmax(
    x: Output[OrderedT], /, *, axis: int | None = None, keepdims: bool = False
) -> Output[Int64]:
    """The position of the first largest element, or of the first NaN."""
    return _position("ArgMax", x, axis, keepdims)


def argmin(
    x: Output[OrderedT], /, *, axis: int | None = None, keepdims: bool = False
) -> Output[Int64]:
    """The position of the first smallest element, or of the first NaN."""
    return _position("ArgMin", x, axis, keepdims)


def _position(kind: str, x: Output[Any], axis: int | None, keepdims: bool) -> Output[Int64]:
    if axis is not None:
        return _reduce(kind, x, whole(axis, "axis"), keepdims)
    with arguments_of(kind.lower(), x, accepts=ORDERED):
        position = _reduce(kind, flat(x), 0, False)
        return reshape(position, [1] * len(dims_of(x))) if keepdims else position


def mean(
    x: Output[InexactT], /, *, axis: Axes | None = None, keepdims: bool = False
) -> Output[InexactT]:
    """The mean over the given axes, or over all. Cast integers to a float type first."""
    return _reduce("Mean", x, axis, keepdims)


def var(
    x: Output[FloatT], /, *, axis: Axes | None = None, correction: float = 0, keepdims: bool = False
) -> Output[FloatT]:
    """The variance. The sum of squares is divided by the count less `correction`."""
    return _variance("var", x, axis, correction, keepdims).cast(x.dtype)


def std(
    x: Output[FloatT], /, *, axis: Axes | None = None, correction: float = 0, keepdims: bool = False
) -> Output[FloatT]:
    """The standard deviation: the square root of `var`."""
    return sqrt(_variance("std", x, axis, correction, keepdims)).cast(x.dtype)


def _variance(
    name: str, x: Output[Any], axis: Axes | None, correction: float, keepdims: bool
) -> Output[Any]:
    with arguments_of(name, x, accepts=FLOATS):
        x = widened(x)
        deviation = x - mean(x, axis=axis, keepdims=True)
        if not correction:
            return mean(deviation * deviation, axis=axis, keepdims=keepdims)
        sizes = shape(x) if axis is None else shape(x)[list(axes_of(axis, x._spec.dims))]
        freedom = maximum(prod(sizes.cast(x.dtype)) - correction, 0)
        variance: Output[Any] = sum(deviation * deviation, axis=axis, keepdims=keepdims) / freedom
        return variance


def any(
    x: Output[TruthT], /, *, axis: Axes | None = None, keepdims: bool = False
) -> Output[Boolean]:
    """Whether any element is true or not zero."""
    return _reduce("Any", _truth("any", x), axis, keepdims)


def all(
    x: Output[TruthT], /, *, axis: Axes | None = None, keepdims: bool = False
) -> Output[Boolean]:
    """Whether every element is true or not zero."""
    return ~any(~_truth("all", x), axis=axis, keepdims=keepdims)


def count_nonzero(
    x: Output[TruthT], /, *, axis: Axes | None = None, keepdims: bool = False
) -> Output[Int64]:
    """The number of elements that are true or not zero."""
    return sum(_truth("count_nonzero", x), axis=axis, dtype=Int64, keepdims=keepdims)


def _truth(name: str, x: Output[Any]) -> Output[Boolean]:
    with arguments_of(name, x, accepts=TRUTHS):
        return x.to_boolean()


def diff(
    x: Output[NumberT],
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Output[NumberT] | None = None,
    append: Output[NumberT] | None = None,
) -> Output[NumberT]:
    """Each element less the one before it along an axis, `n` times over."""
    parts = [part for part in (prepend, x, append) if part is not None]
    with arguments_of("diff", *parts, accepts=NUMBERS):
        if whole(n, "n") < 0:
            raise InputError(f"n must not be negative; got {n}.")
        result = concat(parts, axis=axis) if n else x
        for _ in range(n):
            result = along(result, axis, slice(1, None)) - along(result, axis, slice(-1))
        return result
