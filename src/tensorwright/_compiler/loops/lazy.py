"""Tensors of known shape whose elements are still formulas.

Arithmetic grows a formula, and indexing changes the strides of its loads, so neither moves any
data. Only where that is impossible or wasteful is a tensor stored, which costs one more loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, pairwise, zip_longest
from typing import Any

from numpy.typing import NDArray

from tensorwright._base.errors import RunError
from tensorwright._compiler.llvm.types import BOOL, DType
from tensorwright._compiler.loops.expressions import (
    Apply,
    Buffer,
    Dims,
    Expression,
    Literal,
    Load,
    Loop,
    Reduction,
    dense_strides,
    rewrite,
)

SHORT_AXIS = 4
"""Axes up to this length, such as colour channels and complex pairs, are written out in full."""

# These bound the size of one loop, and so its compile time.
_MOST_DEPTH = 96
_MOST_TERMS = 256
_MOST_PARTS = 8
_MOST_PIECES = 64

_COMPARISONS = frozenset({"eq", "lt", "le"})


@dataclass(slots=True)
class Joined:
    """Tensors end to end along an axis."""

    axis: int
    parts: list[Lazy]
    pieces: int
    """How many formulas it holds, counting those of joined parts."""

    def spans(self) -> Iterator[tuple[Lazy, range]]:
        """Each part, with its positions along the axis."""
        edges = accumulate((part.shape[self.axis] for part in self.parts), initial=0)
        return zip(self.parts, (range(*edge) for edge in pairwise(edges)), strict=True)


class _NoStrides(Exception):
    """No strides give this view of a buffer."""


class Lazy:
    """A tensor whose elements are an expression, computed when a loop stores it."""

    __slots__ = ("body", "dtype", "row", "shape")

    def __init__(self, dtype: DType, shape: Dims, body: Expression | Joined, row: int = 0) -> None:
        empty = 0 in shape
        self.dtype = dtype
        self.shape = shape
        self.body = Literal(0, dtype) if empty else body
        self.row = 0 if empty else row
        """The length of the last axis inside the body's reduces, or 0 if it has none."""

    @staticmethod
    def of(buffer: Buffer) -> Lazy:
        """The contents of a buffer."""
        return Lazy(buffer.dtype, buffer.shape, buffer.whole())

    @staticmethod
    def known(array: NDArray[Any]) -> Lazy:
        """A dense array that is read when the loop runs, so that its values cause no compiling."""
        return Lazy.of(Buffer(array.dtype, array.shape, array.strides, constant=array))

    @staticmethod
    def full(shape: Dims, value: Any, dtype: DType) -> Lazy:
        """One number everywhere."""
        return Lazy(dtype, shape, Literal(value, dtype))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __add__(self, other: Lazy | float) -> Lazy:
        return apply("add", self, other)

    def __sub__(self, other: Lazy | float) -> Lazy:
        return apply("sub", self, other)

    def __mul__(self, other: Lazy | float) -> Lazy:
        return apply("mul", self, other)

    def __truediv__(self, other: Lazy | float) -> Lazy:
        return apply("div", self, other)

    def __lt__(self, other: Lazy | float) -> Lazy:
        return apply("lt", self, other)

    def __gt__(self, other: Lazy | float) -> Lazy:
        return apply("lt", other, self)

    def cast(self, dtype: DType) -> Lazy:
        return self if dtype == self.dtype else apply("cast", self, dtype=dtype)

    def transposed(self, order: Sequence[int]) -> Lazy:
        if list(order) == sorted(order):
            return self
        if isinstance(self.body, Joined):
            parts = [part.transposed(order) for part in self.body.parts]
            return join(parts, order.index(self.body.axis))
        return self._view(
            tuple(self.shape[axis] for axis in order),
            lambda load: Load(load.buffer, load.offset, tuple(load.strides[a] for a in order)),
        )

    def sliced(self, axis: int, positions: range) -> Lazy:
        """Keep `positions` along `axis`, all of which must exist."""
        if positions == range(self.shape[axis]):
            return self
        shape = _with(self.shape, axis, len(positions))
        if 0 in shape:
            return Lazy.full(shape, 0, self.dtype)
        if not isinstance(self.body, Joined):
            if self.body.fallible:
                store([self])
            return self._view(shape, lambda load: load.sliced(axis, positions))
        if any(part.fallible for part in self.body.parts):
            store([self])
            return self.sliced(axis, positions)
        if axis != self.body.axis:
            return join([part.sliced(axis, positions) for part in self.body.parts], self.body.axis)
        parts = [part.sliced(axis, _within(positions, span)) for part, span in self.body.spans()]
        return join(parts if positions.step > 0 else parts[::-1], axis)

    def reshaped(self, shape: Dims) -> Lazy:
        if shape == self.shape:
            return self
        if isinstance(self.body, Joined):
            old = self.body.axis
            wanted = (math.prod(self.shape[:old]), self.shape[old])
            for axis, size in enumerate(shape):
                if (math.prod(shape[:axis]), size) == wanted:
                    parts = self.body.parts
                    return join([p.reshaped(_with(shape, axis, p.shape[old])) for p in parts], axis)
        return self._view(
            shape,
            lambda load: Load(load.buffer, load.offset, _restride(self.shape, load.strides, shape)),
        )

    def broadcast(self, shape: Dims) -> Lazy:
        """Repeat along the axes that `shape` adds or lengthens."""
        if shape == self.shape:
            return self
        if isinstance(self.body, Joined):
            axis = self.body.axis + len(shape) - len(self.shape)
            spans = self.body.spans()
            return join([p.broadcast(_with(shape, axis, len(span))) for p, span in spans], axis)
        if self.row and shape == (*self.shape[:-1], self.row):
            return Lazy(self.dtype, shape, self.body, self.row)
        if self.body.costly and math.prod(shape) > self.size * SHORT_AXIS:
            store([self])
        added = (0,) * (len(shape) - len(self.shape))
        return self._view(shape, lambda load: Load(load.buffer, load.offset, added + load.strides))

    def reduced(self, op: str) -> Lazy:
        """Combine the elements of the last axis, which is not empty and keeps one element."""
        last, length = len(self.shape) - 1, self.shape[-1]
        if length <= SHORT_AXIS:
            terms = [self.sliced(last, range(i, i + 1)) for i in range(length)]
            return reduce(lambda a, b: apply(op, a, b), terms)
        body = Reduction(op, self.dtype, [self._formula(length)])
        return Lazy(self.dtype, _with(self.shape, last, 1), body, length)

    @property
    def fallible(self) -> bool:
        if isinstance(self.body, Joined):
            return any(part.fallible for part in self.body.parts)
        return self.body.fallible

    def _formula(self, row: int) -> Expression:
        """One formula for every element, fit for a loop whose reductions have length `row`."""
        body = self.body
        if isinstance(body, Joined) or self.row not in (0, row) or body.depth >= _MOST_DEPTH:
            return store([self])[0].whole()
        return body

    def _view(self, shape: Dims, change: Callable[[Load], Load]) -> Lazy:
        if 0 in shape:
            return Lazy.full(shape, 0, self.dtype)
        done: dict[Expression, Expression] = {}
        try:
            body = rewrite(self._formula(0), change, done)
            if len(done) <= _MOST_TERMS:
                return Lazy(self.dtype, shape, body)
        except _NoStrides:
            pass
        return Lazy(self.dtype, shape, change(store([self])[0].whole()))

    def _writes(self, target: Load) -> Iterator[tuple[Lazy, Load, Expression]]:
        if isinstance(self.body, Joined):
            for part, span in self.body.spans():
                yield from part._writes(target.sliced(self.body.axis, span))
        elif self.size:
            yield self, target, self.body


def common_shape(*shapes: Dims) -> Dims:
    """The shape that broadcasting gives."""
    common: list[int] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        if len(lengths := set(sizes) - {1}) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise RunError(f"the shapes {listed} do not broadcast together")
        common.append(lengths.pop() if lengths else 1)
    return tuple(reversed(common))


def apply(
    op: str, *operands: Lazy | float, dtype: DType | None = None, origin: str | None = None
) -> Lazy:
    """Apply an operation to each element. Plain numbers take the type of the last tensor."""
    tensors = [operand for operand in operands if isinstance(operand, Lazy)]
    like = tensors[-1].dtype
    if any(tensor.dtype != like for tensor in (tensors[1:] if op == "select" else tensors)):
        raise RunError(f"the operands' types differ: {', '.join(str(t.dtype) for t in tensors)}")
    if dtype is None:
        dtype = BOOL if op in _COMPARISONS else like
    shape = common_shape(*(tensor.shape for tensor in tensors))
    wide = [
        x.broadcast(shape) if isinstance(x, Lazy) else Lazy.full(shape, x, like) for x in operands
    ]
    for tensor in wide:
        if isinstance(tensor.body, Joined) and len(tensor.body.parts) <= _MOST_PARTS:
            axis = tensor.body.axis
            parts = [
                apply(op, *(x.sliced(axis, span) for x in wide), dtype=dtype, origin=origin)
                for _, span in tensor.body.spans()
            ]
            return join(parts, axis)
    row = max(tensor.row for tensor in wide)
    body = Apply(op, dtype, [tensor._formula(row) for tensor in wide], origin)
    return Lazy(dtype, shape, body, row)


def join(parts: Sequence[Lazy], axis: int) -> Lazy:
    """Concatenate tensors whose other axes agree."""
    filled = [part for part in parts if part.shape[axis]]
    if len(filled) == 1:
        return filled[0]
    shape = _with(parts[0].shape, axis, sum(part.shape[axis] for part in filled))
    if _pieces(filled) > _MOST_PIECES:
        store([part for part in dict.fromkeys(filled) if isinstance(part.body, Joined)])
    return Lazy(parts[0].dtype, shape, Joined(axis, filled, _pieces(filled)))


def _pieces(parts: Sequence[Lazy]) -> int:
    return sum(part.body.pieces if isinstance(part.body, Joined) else 1 for part in parts)


def store(tensors: Sequence[Lazy]) -> list[Buffer]:
    """Give each tensor a dense buffer that loops fill, with one loop for tensors of one shape."""
    buffers = []
    open_loops: dict[tuple[Dims, int], Loop] = {}
    for tensor in tensors:
        buffer = Buffer(tensor.dtype, tensor.shape, dense_strides(tensor.shape, tensor.dtype))
        for part, target, formula in tensor._writes(buffer.whole()):
            loop = open_loops.get((part.shape, part.row))
            if loop is None or len(loop.targets) == _MOST_PARTS:
                shape = (*part.shape[:-1], part.row) if part.row else part.shape
                loop = open_loops[part.shape, part.row] = Loop(shape, bool(part.row), [], [])
            loop.targets.append(target)
            loop.formulas.append(formula)
            buffer.loops.append(loop)
        buffers.append(buffer)
    # Only now, since one of the tensors may be a part of another, in the same loop.
    for tensor, buffer in zip(tensors, buffers, strict=True):
        if tensor.size:
            tensor.body, tensor.row = buffer.whole(), 0
    return buffers


def _with(shape: Dims, axis: int, size: int) -> Dims:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _within(positions: range, span: range) -> range:
    """The positions that lie in `span`, counted from its start."""
    near, far = (span.start, span.stop) if positions.step > 0 else (span.stop - 1, span.start - 1)
    first, stop = (len(range(positions.start, edge, positions.step)) for edge in (near, far))
    kept = positions[first:stop]
    return range(kept.start - span.start, kept.stop - span.start, kept.step)


def _restride(shape: Dims, strides: Dims, new_shape: Dims) -> Dims:
    """The strides that visit the same elements in the same order, in another shape."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size > 1:
            continues = bool(runs) and runs[-1][1] == size * stride
            runs.append((size * runs.pop()[0] if continues else size, stride))
    new_strides = []
    left, stride = 1, 0
    for size in reversed(new_shape):
        if size > 1 and left == 1:
            left, stride = runs.pop()
        if left % size:
            raise _NoStrides
        new_strides.append(stride if size > 1 else 0)
        left, stride = left // size, stride * size
    return tuple(reversed(new_strides))
