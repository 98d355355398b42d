"""Reductions, running totals and ordering."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tensorwright._base.errors import InputError, ShapeError
from tensorwright._primitives import complexes, floats
from tensorwright._primitives.arrays import widened
from tensorwright._primitives.constraints import at_least, require
from tensorwright._primitives.lowering import (
    HALVES,
    INT64_MIN,
    NARROW,
    Lowered,
    Pair,
    Value,
)
from tensorwright._primitives.primitive import Primitive, symbols_of
from tensorwright._primitives.size_values import ON_INTEGERS
from tensorwright._primitives.spec import (
    BOOLEANS,
    FLOATS,
    INEXACT,
    NUMBERS,
    ORDERED,
    SORTABLE,
    Dims,
    Spec,
    axes_of,
    axis_of,
    product,
    replaced,
)
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import (
    BFloat16,
    DataType,
    Float32,
    Float64,
    Int16,
    Int64,
    String,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
)


def _ordered(x: Value) -> Value:
    """`x` in a type that the ordering kernels have, in the same order."""
    if x.dtype is UInt64:
        return (x.cast(Int64) ^ INT64_MIN).shaped(x.dims)
    return x.widened(Int16, UInt16, UInt32, *HALVES)


def _unordered(x: Value, dtype: type[DataType]) -> Value:
    return (x ^ INT64_MIN if dtype is UInt64 else x).cast(dtype)


def _mean(x: Array, **how: Any) -> Any:
    total = x.sum(**how)  # np.mean would warn of an empty axis.
    return total / (x.size // max(total.size, 1))


_NO_EXTREME = "an empty axis has no largest or smallest element"
_COMBINERS = {
    "Sum": "Add",
    "Prod": "Multiply",
    "Max": "Maximum",
    "Min": "Minimum",
    "Any": "Maximum",
}
_REDUCTIONS: dict[str, tuple[Any, Callable[..., Any]]] = {
    "Sum": (NUMBERS, np.sum),
    "Prod": (NUMBERS, np.prod),
    "Mean": (INEXACT, _mean),
    "Norm": (FLOATS, lambda x, **how: np.sqrt(np.sum(x * x, **how))),
    "Max": (ORDERED, np.max),
    "Min": (ORDERED, np.min),
    "ArgMax": (ORDERED, np.argmax),
    "ArgMin": (ORDERED, np.argmin),
    "Any": (BOOLEANS, np.any),
}


@dataclass(frozen=True)
class Reduce(Primitive):
    """One value from many, over `axes` or over all. ArgMax and ArgMin take exactly one axis."""

    _kind: str
    axes: tuple[int, ...] | None
    keepdims: bool

    @property
    def name(self) -> str:
        return self._kind

    def _axes(self, dims: Dims | None) -> tuple[int, ...] | None:
        if self.axes is None:
            return None if dims is None else tuple(range(len(dims)))
        return axes_of(self.axes, dims)

    def infer(self, x: Spec) -> Spec:
        accepts = _REDUCTIONS[self._kind][0]
        dtype = accepts.check(x)
        dtype = Int64 if self._kind.startswith("Arg") else dtype
        if x.dims is None:
            return Spec(dtype, () if self.axes is None and not self.keepdims else None)
        axes = self._axes(x.dims) or ()
        if accepts is ORDERED and any(x.dims[axis] == 0 for axis in axes):
            raise ShapeError(f"{_NO_EXTREME}.")
        kept = (1 if axis in axes else dim for axis, dim in enumerate(x.dims))
        dims = (dim for axis, dim in enumerate(kept) if self.keepdims or axis not in axes)
        return Spec(dtype, tuple(dims))

    def compute(self, x: Array) -> Any:
        axis = self.axes[0] if self.axes and self._kind.startswith("Arg") else self.axes
        terms = _for_summing(x) if self._kind in ("Sum", "Mean", "Norm") else widened(x)
        result = _REDUCTIONS[self._kind][1](terms, axis=axis, keepdims=self.keepdims)
        return np.asarray(result).astype(np.int64 if self._kind.startswith("Arg") else x.dtype)

    def follow(self, operands: Sequence[Spec]) -> Any:
        symbols = symbols_of(operands[0])
        if self._kind not in _COMBINERS or symbols.ndim != 1 or not symbols.size or self.axes == ():
            return None
        combine = np.frompyfunc(ON_INTEGERS[_COMBINERS[self._kind]], 2, 1)
        return combine.reduce(symbols, keepdims=self.keepdims)

    def lower(self, x: Value) -> Value:
        axes = self._axes(x.dims)
        if axes == () and self._kind != "Norm":
            return x
        match self._kind:
            case "Any":
                return x.any(axes, self.keepdims)
            case "Max" | "Min":
                return self._extreme(x, axes)
            case "ArgMax" | "ArgMin":
                return self._position(x, (axes or (0,))[0])
            case _ if x.dtype.is_integer:
                return self._integer_total(x, axes)
            case "Norm":
                return abs(x) if axes == () else self._kernel("ReduceL2", x, axes)
            case "Mean":
                return self._mean(x, axes)
        return self._kernel(f"Reduce{self._kind}", x, axes)

    def lower_complex(self, z: Pair) -> Lowered:
        axes = self._axes(z.re.dims)
        if self._kind != "Prod" or axes == ():
            return super().lower_complex(z)
        length, angle = _polar(z)
        turned = self._kernel("ReduceSum", angle, axes)
        return _cartesian(self._kernel("ReduceProd", length, axes), turned, z)

    def _kernel(self, op_type: str, x: Value, axes: tuple[int, ...] | None) -> Value:
        return x.widened(BFloat16).op(op_type, axes, keepdims=self.keepdims).cast(x.dtype)

    def _mean(self, x: Value, axes: tuple[int, ...] | None) -> Value:
        count = None if x.dims is None else product(x.dims[axis] for axis in axes or ())
        if isinstance(count, int) and count:
            return self._kernel("ReduceMean", x, axes)
        # Of nothing, ReduceMean gives 0 where the mean is NaN.
        wide, sizes = x.widened(*HALVES), x.shape()
        sizes = (sizes if axes is None else sizes.op("Gather", axes)).cast(wide.dtype)
        size = sizes.op("ReduceProd", keepdims=False)
        return (self._kernel("ReduceSum", wide, axes) / size).cast(x.dtype)

    def _extreme(self, x: Value, axes: tuple[int, ...] | None) -> Value:
        key = _ordered(x)
        found = key.op(f"Reduce{self._kind}", axes, keepdims=self.keepdims, exact=True)
        if (is_empty := _is_empty(x, axes)) is not None:  # ONNX gives the far end of the range.
            found = found.checked(is_empty, _NO_EXTREME)
        if x.dtype.is_floating_point:
            found = key.is_nan().any(axes, self.keepdims).where(math.nan, found)
        return _unordered(found, x.dtype)

    def _position(self, x: Value, axis: int) -> Value:
        key = _ordered(x)
        found = key.op(self._kind, to=Int64, axis=axis, keepdims=self.keepdims, exact=True)
        if not x.dtype.is_floating_point:
            return found
        nan = key.is_nan().cast(UInt8)
        first_nan = nan.op("ArgMax", to=Int64, axis=axis, keepdims=self.keepdims)
        return nan.any([axis], self.keepdims).where(first_nan, found)

    def _integer_total(self, x: Value, axes: tuple[int, ...] | None) -> Value:
        """The last running total, because ReduceSum and ReduceProd go through a double."""
        result = x.widened(*NARROW, UInt32, UInt64)
        result = result.reshape([-1]) if axes is None else result
        for axis in axes or (0,):
            if x.dims is None or not isinstance(x.dims[axis], int) or x.dims[axis] == 0:
                result = result.op("Pad", [1, 0], int(self._kind == "Prod"), [axis])
            result = _running(self._kind, result, axis).op("Gather", [-1], axis=axis)
        if not self.keepdims:
            result = result.op("Squeeze", axes or (0,))
        elif axes is None:
            result = result.reshape(x.shape() * 0 + 1)
        return result.cast(x.dtype)


def _is_empty(x: Value, axes: tuple[int, ...] | None) -> Value | None:
    """Whether one of `axes`, or of all axes, has no elements. `None` if that cannot be."""
    if axes is not None and x.dims is not None:
        axes = tuple(axis for axis in axes if not at_least(x.dims[axis], 1))
    if axes == ():
        return None
    sizes = x.shape() if axes is None else x.shape().op("Gather", axes)
    return sizes.op("ReduceProd", keepdims=False).eq(0)


def _running(kind: str, x: Value, axis: int) -> Value:
    if kind == "Prod":
        x.builder.require(26, "a running product, or a product of integers")
    return x.op(f"Cum{kind}", x.constant(axis, Int64))


def _polar(z: Pair) -> tuple[Value, Value]:
    wide = z.cast(Float64)
    return complexes.magnitude(wide), floats.atan2(wide.im, wide.re)


def _cartesian(length: Value, angle: Value, like: Pair) -> Pair:
    return Pair(length * angle.op("Cos"), length * angle.op("Sin")).cast(like.re.dtype)


@dataclass(frozen=True)
class Cumulative(Primitive):
    """Running sums or products along an axis."""

    _kind: Literal["Sum", "Prod"]
    axis: int

    @property
    def name(self) -> str:
        return f"Cumulative{self._kind}"

    def infer(self, x: Spec) -> Spec:
        axis_of(self.axis, x.dims)
        return Spec(NUMBERS.check(x), x.dims)

    def compute(self, x: Array) -> Any:
        running = np.cumsum if self._kind == "Sum" else np.cumprod
        return running(_for_summing(x), self.axis).astype(x.dtype)

    def lower(self, x: Value) -> Value:
        wide = x.widened(*NARROW, *HALVES, UInt32, UInt64)
        return _running(self._kind, wide, self.axis).cast(x.dtype)

    def lower_complex(self, z: Pair) -> Lowered:
        if self._kind == "Sum":
            return super().lower_complex(z)
        length, angle = _polar(z)
        return _cartesian(_running("Prod", length, self.axis), _running("Sum", angle, self.axis), z)


@dataclass(frozen=True)
class ArgSort(Primitive):
    """The positions of the first elements once sorted. Ties keep their order; NaN is largest."""

    axis: int
    descending: bool

    def infer(self, x: Spec, count: Spec) -> Spec:
        SORTABLE.check(x)
        dims = x.known_dims
        axis, [size] = axis_of(self.axis, dims), count.sizes or [None]
        available = dims[axis]
        if isinstance(size, int) and (
            size < 0 or (isinstance(available, int) and size > available)
        ):
            raise InputError(f"k is {size}, and must be from 0 to the axis's size, {available}.")
        require(available, ">=", size)
        return Spec(Int64, replaced(dims, axis, size))

    def compute(self, x: Array, count: Array) -> Array:
        if not 0 <= count.item() <= x.shape[self.axis]:
            raise InputError(
                f"k is {count.item()}, and the axis has {x.shape[self.axis]} elements."
            )
        ranks = np.unique(widened(x), return_inverse=True)[1].reshape(x.shape)
        order = np.argsort(-ranks if self.descending else ranks, self.axis, stable=True)
        return order.take(range(count.item()), self.axis)

    def lower(self, x: Value, count: Value) -> Value:
        if x.dtype is String:
            ranks = x.reshape([-1]).ops("Unique", to=[String, Int64, Int64])[2]
            return self._top(ranks.reshape(x.shape()), count)
        key = _ordered(x)
        if key.dtype is Float32:  # A wider type has room for NaN above infinity.
            key = key.is_nan().where(math.inf, key.cast(Float64).op("Min", 1e300))
        elif key.dtype is Float64:  # None is wider, so a second stable pass moves the NaNs.
            order = self._top(key.is_nan().where(0, key), x.length(self.axis))
            nan = key.is_nan().cast(UInt8).op("GatherElements", order, axis=self.axis)
            return order.op("GatherElements", self._top(nan, count), axis=self.axis)
        return self._top(key, count)

    def _top(self, key: Value, count: Value) -> Value:
        return key.ops("TopK", count, to=[Int64, Int64], axis=self.axis, largest=self.descending)[1]


def _for_summing(x: Array) -> Array:
    """NumPy keeps one running total along an outer axis, which drifts in float32."""
    wide = widened(x)
    return wide.astype(np.float64) if wide.dtype == np.float32 else wide
