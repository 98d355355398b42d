"""What one element of a result is, as a formula over elements of buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorwright._compiler.llvm.types import FLOATS, DType

Dims: TypeAlias = tuple[int, ...]

_COSTLY = frozenset({"exp", "log", "tanh", "sigmoid", "erf", "rem"})


def dense_strides(shape: Dims, dtype: DType) -> Dims:
    """The strides of a row-major array, with 0 for each axis of one element."""
    strides = []
    stride = dtype.itemsize
    for size in reversed(shape):
        strides.append(stride if size > 1 else 0)
        stride *= size
    return tuple(reversed(strides))


def reach(shape: Dims, strides: Dims, dtype: DType) -> range:
    """The bytes that a strided array may touch, counted from its first element."""
    jumps = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    low = sum(jump for jump in jumps if jump < 0)
    return range(low, sum(jumps) - low + dtype.itemsize)


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory that holds a feed, a constant, or else what its `loops` write."""

    dtype: DType
    shape: Dims
    strides: Dims
    feed: str | None = None
    constant: NDArray[Any] | None = None
    loops: list[Loop] = field(default_factory=list)

    def whole(self) -> Load:
        """Every element, in order."""
        strides = zip(self.shape, self.strides, strict=True)
        return Load(self, 0, tuple(stride if size > 1 else 0 for size, stride in strides))


class Expression:
    """A formula for each element of a tensor, whose shape is kept elsewhere."""

    __slots__ = ()
    dtype: DType
    operands: tuple[Expression, ...] = ()
    depth: int = 0
    costly: bool = False
    """Too slow to compute again for each element that it is broadcast to."""
    fallible: bool = False
    """It may divide an integer by zero, so none of its elements may be skipped."""


class Literal(Expression):
    """One number, which becomes part of the machine code."""

    __slots__ = ("bits", "dtype")

    def __init__(self, value: Any, dtype: DType) -> None:
        self.dtype = dtype
        self.bits = np.asarray(value, dtype).tobytes()


class Load(Expression):
    """The element of `buffer` at `offset + index · strides` bytes."""

    __slots__ = ("buffer", "dtype", "offset", "strides")

    def __init__(self, buffer: Buffer, offset: int, strides: Dims) -> None:
        self.dtype = buffer.dtype
        self.buffer = buffer
        self.offset = offset
        self.strides = strides

    def sliced(self, axis: int, positions: range) -> Load:
        """Keep only `positions` along `axis`."""
        strides = list(self.strides)
        strides[axis] *= positions.step if len(positions) > 1 else 0
        return Load(self.buffer, self.offset + positions.start * self.strides[axis], tuple(strides))


class Apply(Expression):
    """An operation on elements. `origin` names the node to blame if it can fail."""

    __slots__ = ("costly", "depth", "dtype", "fallible", "op", "operands", "origin")

    def __init__(
        self, op: str, dtype: DType, operands: Sequence[Expression], origin: str | None = None
    ) -> None:
        self.op = op
        self.dtype = dtype
        self.operands = tuple(operands)
        self.origin = origin
        self.depth = 1 + max([operand.depth for operand in operands])
        self.costly = op in _COSTLY or any(operand.costly for operand in operands)
        self.fallible = origin is not None or any(operand.fallible for operand in operands)


class Reduction(Apply):
    """Its one operand, combined by `op` along the last axis."""

    __slots__ = ()


def identity(op: str, dtype: DType) -> float:
    """What a reduction of no elements gives."""
    if op == "add":
        return 0
    if dtype in FLOATS:
        return np.inf if op == "min" else -np.inf
    return np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min


def rewrite(
    root: Expression, change: Callable[[Load], Load], done: dict[Expression, Expression]
) -> Expression:
    """Rebuild a formula with each load changed. `done` keeps what is shared, shared."""
    if root not in done:
        if isinstance(root, Apply):
            operands = [rewrite(operand, change, done) for operand in root.operands]
            done[root] = type(root)(root.op, root.dtype, operands, root.origin)
        else:
            done[root] = change(root) if isinstance(root, Load) else root
    return done[root]


def in_order(roots: Sequence[Expression]) -> list[Expression]:
    """Every part of the formulas once, operands first."""
    seen: dict[Expression, None] = {}

    def visit(expression: Expression) -> None:
        if expression not in seen:
            for operand in expression.operands:
                visit(operand)
            seen[expression] = None

    for root in roots:
        visit(root)
    return list(seen)


@dataclass(eq=False, slots=True)
class Loop:
    """One pass over `shape` that writes each formula to its target."""

    shape: Dims
    reduces: bool
    """Some formulas reduce the last axis."""
    targets: list[Load]
    formulas: list[Expression]

    def loads(self) -> list[Load]:
        """All that it reads."""
        return [part for part in in_order(self.formulas) if isinstance(part, Load)]
