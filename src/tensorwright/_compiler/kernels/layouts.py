"""Where a tensor's elements lie."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from tensorwright._compiler.graph.nodes import SHORT_AXIS, Shape, View, dim_of, known, plus, times
from tensorwright._compiler.llvm.types import DType
from tensorwright._primitives import sizes
from tensorwright._primitives.sizes import Size

_PADDED = "padded "


def padded(size: Size) -> Size:
    """The size in the caller's arrays, which hold every row at the length of the longest."""
    return known(sizes.substitute(size, {name: _PADDED + name for name in sizes.symbols(size)}))


def factored(size: Size) -> tuple[int, Size]:
    """A size as a number times an extent."""
    number = math.gcd(*sizes.terms_of(size).values())
    return (number, known(sizes.floor_divide(size, number))) if number else (0, 1)


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory that holds one row's elements after another's."""

    space: Literal["constant", "arena", "input", "output"]
    dtype: DType
    row_size: Size
    """In elements. It is 0 where all rows share the same ones."""
    name: str = ""
    array: NDArray[Any] | None = None


class Layout(NamedTuple):
    """A row's elements within a buffer. The offset and the strides count elements."""

    buffer: Buffer
    shape: Shape
    strides: tuple[Size, ...]
    offset: Size = 0

    def dim(self, axis: int) -> Size:
        return dim_of(self.shape, axis)

    def stride(self, axis: int) -> Size:
        return 0 if self.dim(axis) == 1 else self.strides[axis]

    @property
    def open_terms(self) -> dict[sizes.Monomial, int]:
        """The terms of the offset, whose coefficients are a step's arguments.

        So the parts of a `Concat` share their code, as do a decoder's layers, which each have a
        slot of the cache. The fields of a short axis are read faster at fixed offsets.
        """
        return {} if self.offset in range(SHORT_AXIS) else sizes.terms_of(self.offset)

    def is_contiguous_along(self, axis: int) -> bool:
        return self.dim(axis) == 1 or self.strides[axis] == 1

    def viewed(self, view: View) -> Layout:
        offset, strides = self.offset, dict[int | None, Size]()
        for axis, source in enumerate(view.sources, -len(view.sources)):
            offset = plus(offset, times(self.stride(axis), source.start))
            strides[source.axis] = times(self.stride(axis), source.step)
        return Layout(self.buffer, view.shape, tuple(strides.get(a, 0) for a in view.axes), offset)

    def reshaped(self, shape: Shape) -> Layout | None:
        """The same memory in another shape, if the axes that merge lie one after another."""
        runs: list[tuple[Size, Size]] = []  # The length and stride of each, innermost first.
        for dim, stride in reversed(list(zip(self.shape, self.strides, strict=True))):
            if runs and dim != 1 and stride == times(*runs[-1]):
                runs[-1] = times(runs[-1][0], dim), runs[-1][1]
            elif dim != 1:
                runs.append((dim, stride))
        strides: list[Size] = []
        covered: Size = 1
        for dim in reversed(shape):
            if dim != 1 and not runs:
                return None
            strides.insert(0, 0 if dim == 1 else times(runs[0][1], covered))
            covered = times(covered, dim)
            if runs and covered == runs[0][0]:
                runs, covered = runs[1:], 1
        return None if runs else Layout(self.buffer, shape, tuple(strides), self.offset)


def pieces(size: Size, length: int) -> Size:
    """How many pieces of this length it takes to cover a size."""
    return known(sizes.floor_divide(plus(size, length - 1), length))


def contiguous_strides(shape: Shape) -> tuple[Size, ...]:
    return tuple(times(*shape[axis + 1 :]) for axis in range(len(shape)))


def in_arena(shape: Shape, dtype: DType) -> Layout:
    """A new buffer for an intermediate tensor."""
    return Layout(Buffer("arena", dtype, times(*shape)), shape, contiguous_strides(shape))


def of_constant(array: NDArray[Any]) -> Layout:
    """The layout of a contiguous array."""
    buffer = Buffer("constant", array.dtype, 0, array=array)
    return Layout(buffer, array.shape, contiguous_strides(array.shape))
