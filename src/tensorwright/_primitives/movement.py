"""Operations that arrange elements without changing them, and those that make sizes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorwright._base.errors import DTypeError, InputError, ShapeError
from tensorwright._primitives.constraints import assume, larger, require
from tensorwright._primitives.lowering import Lowered, Pair, Value
from tensorwright._primitives.primitive import Primitive, spec_of_sizes, symbols_of
from tensorwright._primitives.sizes import Dim, add, floor_divide, multiply
from tensorwright._primitives.spec import (
    ELEMENTS,
    Dims,
    Spec,
    agree,
    axes_of,
    axis_of,
    broadcast,
    product,
    public_shape,
    replaced,
)
from tensorwright._tensor.incoming import Array, object_array
from tensorwright.dtypes import Int16, Int64, UInt16, Variant


@dataclass(frozen=True)
class ShapeOf(Primitive):
    """The run-time shape."""

    def infer(self, x: Spec) -> Spec:
        if x.dtype is Variant:
            raise DTypeError("a variant is not a tensor, so it has no shape to read.")
        return Spec(Int64, (None,)) if x.dims is None else spec_of_sizes(object_array([*x.dims]))

    def compute(self, x: Array) -> Array:
        return np.array(x.shape, np.int64)

    def lower(self, x: Value) -> Value:
        return x.shape()

    def lower_complex(self, z: Pair) -> Value:
        return z.re.shape()


@dataclass(frozen=True)
class Reshape(Primitive):
    """The same elements in another shape, in which one -1 stands for the rest."""

    moves_data = True

    def infer(self, x: Spec, shape: Spec) -> Spec:
        dtype, sizes = ELEMENTS.check(x), shape.sizes
        if sizes is None:
            return Spec(dtype, None)
        if sizes.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in sizes):
            raise ShapeError(f"a shape has one -1 at most, and nothing lower; got {list(sizes)}.")
        sizes = tuple(size if size == -1 else _as_dim(size) for size in sizes)
        rest = _quotient(x.dims, tuple(size for size in sizes if size != -1), -1 in sizes)
        return Spec(dtype, tuple(rest if size == -1 else size for size in sizes))

    def compute(self, x: Array, shape: Array) -> Array:
        return x.reshape(shape)

    def lower(self, x: Value, shape: Value) -> Value:
        return x.reshape(shape)


def _as_dim(size: Dim) -> Dim:
    """A computed size as an axis's. One that could be negative could stand for something else."""
    return size if isinstance(size, int | str) or assume(size, ">=", 0) else None


def _quotient(dims: Dims | None, sizes: Dims, has_rest: bool) -> Dim:
    """What -1 stands for when `dims` is reshaped to `sizes` and a -1."""
    if dims is None:
        return None
    left, right = list(dims), []
    for size in sizes:
        if size is not None and not isinstance(size, int) and size in left:
            left.remove(size)
        else:
            right.append(size)
    divisor = product(right)
    if isinstance(divisor, int):
        count = math.prod(dim for dim in left if isinstance(dim, int))
        is_open = not all(isinstance(dim, int) for dim in left)
        if has_rest:
            fits = divisor != 0 and (is_open or count % divisor == 0)
        else:
            fits = is_open or count == divisor
        if not fits:
            wanted = f"{public_shape(sizes)}{' and a -1' if has_rest else ''}"
            raise ShapeError(f"the elements do not make the sizes {wanted}.")
    rest = floor_divide(product(left), divisor) if has_rest else 1
    if has_rest:
        assume(product(sizes), ">=", 1)
    require(product(dims), "==", multiply(*sizes, rest))
    return rest


@dataclass(frozen=True)
class Squeeze(Primitive):
    """Drops axes of size 1."""

    axes: tuple[int, ...]
    moves_data = True

    def infer(self, x: Spec) -> Spec:
        dtype, axes = ELEMENTS.check(x), axes_of(self.axes, x.dims)
        if x.dims is None:
            return Spec(dtype, None)
        for axis in axes:
            agree([x.dims[axis], 1], f"axis {axis} and 1")
        return Spec(dtype, tuple(dim for axis, dim in enumerate(x.dims) if axis not in axes))

    def compute(self, x: Array) -> Array:
        return x.squeeze(self.axes)

    def lower(self, x: Value) -> Value:
        return x.op("Squeeze", self.axes) if self.axes else x


@dataclass(frozen=True)
class Transpose(Primitive):
    """The axes in another order."""

    axes: tuple[int, ...]
    moves_data = True

    def infer(self, x: Spec) -> Spec:
        dims = x.known_dims
        if len(self.axes) != len(dims):
            raise ShapeError(f"the order {list(self.axes)} must name each of {len(dims)} axes.")
        return Spec(ELEMENTS.check(x), tuple(dims[axis] for axis in axes_of(self.axes, dims)))

    def compute(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def lower(self, x: Value) -> Value:
        return x.transpose(axes_of(self.axes, x.dims))


@dataclass(frozen=True)
class Expand(Primitive):
    """A value broadcast against a shape, either of which may stretch."""

    moves_data = True

    def infer(self, x: Spec, shape: Spec) -> Spec:
        sizes = shape.sizes
        if any(isinstance(size, int) and size < 0 for size in sizes or ()):
            raise ShapeError(f"a size is 0 or more; got {list(sizes or ())}.")
        for size in sizes or ():
            require(size, ">=", 0)
        return Spec(ELEMENTS.check(x), broadcast(x.dims, sizes))

    def compute(self, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape)))

    def lower(self, x: Value, shape: Value) -> Value:
        return x.expand(shape)


@dataclass(frozen=True)
class Concat(Primitive):
    """Values joined along an axis."""

    axis: int

    def infer(self, *parts: Spec) -> Spec:
        dtype = ELEMENTS.check(*parts)
        shapes = [part.dims for part in parts if part.dims is not None]
        if not shapes:
            return Spec(dtype, None)
        agree(map(len, shapes), "the ranks")
        axis = axis_of(self.axis, shapes[0])
        dims = tuple(
            None if at == axis else agree(column, f"the sizes of axis {at}")
            for at, column in enumerate(zip(*shapes, strict=True))
        )
        lengths = [None if part.dims is None else part.dims[axis] for part in parts]
        return Spec(dtype, replaced(dims, axis, add(*lengths)))

    def follow(self, operands: Sequence[Spec]) -> Any:
        return self.compute(*map(symbols_of, operands))

    def compute(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def lower(self, first: Value, *rest: Value) -> Value:
        if unsure := [part for part in rest if not self._surely_match(first, part)]:
            # ONNX Runtime does not check an empty operand, and may then return stale memory.
            own, *others = (
                part.shape().op("ScatterElements", [self.axis], [0]) for part in (first, *unsure)
            )
            differs = functools.reduce(operator.or_, (~own.eq(other) for other in others))
            first = first.reshape(first.shape().checked(differs, "the other axes must be equal"))
        return first.op("Concat", *rest, axis=self.axis) if rest else first

    def _surely_match(self, one: Value, other: Value) -> bool:
        if one.dims is None or other.dims is None:
            return False
        left, right = (replaced(x.dims or (), axis_of(self.axis, x.dims)) for x in (one, other))
        return left == right and None not in left


@dataclass(frozen=True)
class Pad(Primitive):
    """A constant border. The widths are all those before, and then all those after."""

    def infer(self, x: Spec, widths: Spec, fill: Spec) -> Spec:
        dims, sizes = x.known_dims, widths.sizes or (None,) * len(x.known_dims)
        if fill.dims != ():
            raise ShapeError("the value to pad with must be a scalar.")
        padded = (add(dim, *sizes[axis :: len(dims)]) for axis, dim in enumerate(dims))
        return Spec(ELEMENTS.check(x, fill), tuple(padded))

    def compute(self, x: Array, widths: Array, fill: Array) -> Array:
        before, after = widths.reshape(2, -1)
        padded = np.full(before + x.shape + after, fill, x.dtype)
        padded[tuple(map(slice, before, before + x.shape))] = x
        return padded

    def lower(self, x: Value, widths: Value, fill: Value) -> Value:
        wide, fill = x.widened(Int16, UInt16), fill.widened(Int16, UInt16)
        return wide.op("Pad", widths, fill).cast(x.dtype)


@dataclass(frozen=True)
class Range(Primitive):
    """The Int64 values from 0 up to a count."""

    def infer(self, count: Spec) -> Spec:
        [size] = count.sizes or [None]
        return Spec(Int64, (larger(size, 0),))

    def compute(self, count: Array) -> Array:
        return np.arange(count.item())

    def lower(self, count: Value) -> Value:
        return count.constant(0).op("Range", count, 1)


@dataclass(frozen=True)
class Check(Primitive):
    """Int64 values, but the run stops with `reason` if any element of a condition is true."""

    reason: str

    def infer(self, x: Spec, failed: Spec) -> Spec:
        if failed.value is not None and failed.value.any():
            raise InputError(f"{self.reason}.")
        # With its content known the result would be folded, and the check lost.
        return Spec(x.dtype, x.dims) if failed.value is None else x

    def compute(self, x: Array, failed: Array) -> Array:
        if failed.any():
            raise InputError(f"{self.reason}.")
        return x

    def lower(self, x: Value, failed: Value) -> Lowered:
        if failed.known is not None:
            return x
        return x.checked(failed if failed.dims == () else failed.any(), self.reason)
