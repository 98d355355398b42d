"""Checking and converting the arguments that many functions share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from tensorwright._base.errors import DTypeError, Error, ShapeError, with_context
from tensorwright._base.shape import Shape
from tensorwright._graph.output import Output, apply, as_operands, build, call_text, constant_of
from tensorwright._graph.output_like import unwrapped
from tensorwright._primitives.constraints import at_least
from tensorwright._primitives.movement import Check, Concat, ShapeOf
from tensorwright._primitives.primitive import Primitive
from tensorwright._primitives.sizes import Dim
from tensorwright._primitives.spec import ELEMENTS, Accepts, Dims, agree, axes_of, whole
from tensorwright.dtypes import Boolean, DataType, Int64, String

Size: TypeAlias = int | np.integer[Any] | Output[Int64]
Sizes: TypeAlias = "Size | Sequence[Size] | Shape[Any]"
Axes: TypeAlias = int | Sequence[int]


@contextmanager
def arguments_of(name: str, *operands: Output[Any], accepts: Accepts = ELEMENTS) -> Iterator[None]:
    """Check that the operands have one accepted type, and name the call in the block's errors."""
    for group in [[operand] for operand in operands] or [[]]:
        as_operands(name, group)  # Refuses what is not an output.
    specs = [operand._spec for operand in operands]
    try:
        accepts.check(*specs)
        yield
    except Error as error:
        raise with_context(call_text(name, specs), error) from None


def combine(primitive: Primitive, *operands: object) -> Output[Any]:
    """Build an op whose operands have one type, which host data among them takes."""
    return apply(primitive, *as_operands(primitive.name, operands))


def as_output(data: object, dtype: type[DataType] | None = None) -> Output[Any]:
    """`data` if it is an output, or else a constant."""
    data = unwrapped(data)
    return data if isinstance(data, Output) else build(constant_of(data, dtype))[0]


def dims_of(x: Output[Any]) -> Dims:
    """The dimensions, which must be known in number."""
    return x._spec.known_dims


def of_rank(x: Output[Any], rank: int, what: str) -> Output[Any]:
    """`x`, which must be a scalar or a vector. If its rank was unknown, it is known from now on."""
    if x.rank is None:
        x._refine_shape([None] * rank)
    elif x.rank != rank:
        raise ShapeError(f"{what} must be a {'vector' if rank else 'scalar'}; got {x._spec}.")
    return x


def axis_tuple(axis: Axes | None) -> tuple[int, ...] | None:
    """One axis, several or all of them, as a primitive's attribute."""
    return None if axis is None else axes_of(axis, None)


def length(x: Output[Any], axis: int) -> Output[Int64]:
    """The run-time size of one axis."""
    size: Output[Int64] = apply(ShapeOf(), x)[axis]
    return size


def size_of(size: object, what: str) -> Output[Int64]:
    """A size argument as a scalar output."""
    if not isinstance(size, Output):
        if size is None or isinstance(size, str):
            raise ShapeError(f"{what} is not known until the graph runs. Take it from tw.shape(x).")
        return as_output(whole(size, what), Int64)
    if size.dtype is not Int64:
        raise DTypeError(f"{what} must be Int64, got {size._spec}. Write .cast(Int64).")
    return of_rank(size, 0, what)


def sizes_of(sizes: Sizes, what: str = "a size") -> Output[Int64]:
    """One size, several, or a vector of them, as a vector output."""
    if isinstance(sizes, Output) and sizes.rank != 0:
        return of_rank(sizes.expect(Int64), 1, "a list of sizes")
    items: list[Any] = list(sizes) if isinstance(sizes, Sequence | np.ndarray) else [sizes]
    if all(type(item) is int for item in items):
        return as_output(items, Int64)
    return apply(Concat(0), *(size_of(item, what)[None] for item in items))


def checked(x: Output[Int64], failed: Output[Boolean], reason: str) -> Output[Int64]:
    """`x`, but building or running stops with `reason` if any of `failed` is true."""
    return apply(Check(reason), x, failed)


def equal_sizes(size: Output[Int64], other: Output[Int64], what: str) -> Output[Int64]:
    """`size`, checked against `other` unless they are known to be equal."""
    known = [*(size._spec.sizes or ()), *(other._spec.sizes or ())]
    agree(known, what)
    if known[0] == known[1] is not None:
        return size
    return checked(size, size != other, f"{what} must be equal")


def not_negative(sizes: Output[Int64], what: str) -> Output[Int64]:
    """`sizes`, checked unless they are known to come from a shape."""
    known = sizes._spec.sizes
    if sizes._spec.symbols is not None and all(at_least(size, 0) for size in known or ()):
        return sizes
    return checked(sizes, sizes < 0, f"{what} must not be negative")


def rows_of(strings: Output[Any]) -> Dim:
    """The length of a vector of strings, which is what the `host` engine's ops take."""
    dims = strings._spec.dims
    if strings.dtype is not String:
        raise DTypeError("expected strings.")
    if dims is not None and len(dims) != 1:
        raise ShapeError("expected a vector of shape [n]. For one string x, write x[None].")
    return dims[0] if dims else None
