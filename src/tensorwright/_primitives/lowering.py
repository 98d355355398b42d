"""The small language that lowerings are written in: arithmetic on values that writes ONNX nodes.

Nodes are written as opset 21 defines them, and only for types that ONNX Runtime has kernels for.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from tensorwright._primitives.spec import Dims
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import (
    BFloat16,
    Boolean,
    DataType,
    Float16,
    Float32,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
)
from tensorwright.dtypes._lookup import from_numpy, stored_type

Operand: TypeAlias = "Value | float"
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
HALVES = (Float16, BFloat16)
NARROW = (Boolean, Int8, Int16, UInt8, UInt16)
_WIDER: dict[type[DataType], type[DataType]] = {
    **dict.fromkeys(HALVES, Float32),
    **dict.fromkeys(NARROW, Int32),
    **dict.fromkeys((UInt32, UInt64), Int64),
}


class Builder(Protocol):
    """Where a lowering writes. Values are known to it by name."""

    def node(
        self,
        op_type: str,
        inputs: list[str],
        attributes: Mapping[str, Any],
        outputs: int = 1,
        label: str = "",
    ) -> list[str]:
        """Add a node, whose `op_type` may start with a domain, and name its results.

        The pseudo-attribute `exact` tells the runtime that the node needs no repair of its own.
        """

    def constant(self, array: Array) -> str:
        """Add a constant."""

    def require(self, opset: int, feature: str) -> None:
        """Note that `feature` exists only from `opset` on."""

    def subgraph(self, body: Any) -> object:
        """Lower a branch or a loop's body, for use as an attribute."""

    def inline(self, call: Any, inputs: Mapping[str, str]) -> Mapping[str, str]:
        """Add a call's ready-made ONNX, unless it is there already, and name all its values."""


class Value:
    """A value in the ONNX graph. `dims` and `known` are set where they are known."""

    __slots__ = ("_name", "builder", "dims", "dtype", "known")

    def __init__(
        self,
        builder: Builder,
        name: str,
        dtype: type[DataType],
        dims: Dims | None = None,
        known: Array | None = None,
    ) -> None:
        self.builder = builder
        self._name = name
        self.dtype = dtype
        self.dims = dims
        self.known = known

    @property
    def name(self) -> str:
        """The value's name. A constant enters the graph only when this is first read."""
        if not self._name and self.known is not None:
            self._name = self.builder.constant(self.known)
        return self._name

    @property
    def bits(self) -> int:
        """The width of one element."""
        return self.dtype._bits or 0

    def constant(self, content: Any, dtype: type[DataType] | None = None) -> Value:
        """A constant in the same graph, by default of the same type."""
        dtype = dtype or self.dtype
        array = np.asarray(content, dtype.numpy)
        return Value(self.builder, "", dtype, array.shape, array)

    def ops(
        self, op_type: str, *others: Any, to: Sequence[type[DataType]], **attributes: Any
    ) -> list[Value]:
        """Apply an operator with several results. Numbers take this value's type; lists, Int64."""
        names = self.builder.node(op_type, self._inputs(others), attributes, len(to))
        return [Value(self.builder, name, dtype) for name, dtype in zip(names, to, strict=True)]

    def op(
        self, op_type: str, *others: Any, to: type[DataType] | None = None, **attributes: Any
    ) -> Value:
        """Apply an operator with one result, by default of this value's type."""
        [name] = self.builder.node(op_type, self._inputs(others), attributes)
        return Value(self.builder, name, to or self.dtype)

    def _inputs(self, others: Sequence[Any]) -> list[str]:
        names = [self.name]
        for other in others:
            if other is not None and type(other) is not Value:
                other = self.constant(other, Int64 if isinstance(other, list | tuple) else None)
            names.append("" if other is None else other.name)
        return names

    def cast(self, dtype: type[DataType], **attributes: Any) -> Value:
        """ONNX's own Cast, under which integers wrap."""
        if dtype is self.dtype:
            return self
        if self.known is not None and dtype.is_numeric and self.dtype.is_numeric:
            with np.errstate(all="ignore"):
                return self.constant(self.known.astype(dtype.numpy), dtype)
        [name] = self.builder.node("Cast", [self.name], {"to": dtype.onnx_type, **attributes})
        return Value(self.builder, name, dtype, self.dims)

    def bitcast(self, dtype: type[DataType]) -> Value:
        """The same bits as another type of the same width."""
        if dtype is self.dtype or (dtype.is_integer and self.dtype.is_integer):
            return self.cast(dtype)
        self.builder.require(26, "reading a float's bits")
        [name] = self.builder.node("BitCast", [self.name], {"to": dtype.onnx_type})
        return Value(self.builder, name, dtype, self.dims)

    def widened(self, *lacking: type[DataType]) -> Value:
        """This value in a type that a kernel has, if its own is `lacking`. Nothing is lost."""
        return self.cast(_WIDER[self.dtype]) if self.dtype in lacking else self

    def as_index(self) -> Value:
        """Integers as Int64. One that does not fit stays out of range, and never turns negative."""
        if self.dtype is UInt64 and self.known is not None:
            return self.constant(np.minimum(self.known, INT64_MAX), Int64)
        capped = self.op("Min", INT64_MAX) if self.dtype is UInt64 else self
        return capped.cast(Int64).shaped(self.dims)

    def shaped(self, dims: Dims | None) -> Value:
        """The same value, known to have `dims`."""
        return Value(self.builder, self._name, self.dtype, dims, self.known)

    def shape(self, **span: int) -> Value:
        """The run-time shape, or the axes from `start` to `end` of it."""
        return self.op("Shape", to=Int64, **span)

    def length(self, axis: int) -> Value:
        """The size of one axis, as a vector of one element."""
        if self.dims is not None and isinstance(self.dims[axis], int):
            return self.constant([self.dims[axis]], Int64)
        return self.shape(start=axis) if axis == -1 else self.shape(start=axis, end=axis + 1)

    def reshape(self, shape: Value | list[int]) -> Value:
        """NumPy's reshape, in which a size of 0 means 0."""
        sizes = shape if isinstance(shape, list) else shape.known
        literal_zeros = {"allowzero": 1} if sizes is None or 0 in sizes else {}
        return self.op("Reshape", shape, to=None, **literal_zeros)

    def expand(self, shape: Value) -> Value:
        """This value and `shape`, broadcast against each other."""
        return self.widened(BFloat16).op("Expand", shape).cast(self.dtype)

    def transpose(self, order: Sequence[int]) -> Value:
        """The axes in another order."""
        return self if list(order) == sorted(order) else self.op("Transpose", perm=list(order))

    def any(self, axes: Sequence[int] | None = None, keepdims: bool = False) -> Value:
        """Whether any Boolean is true. The kernel for Booleans themselves refuses empty input."""
        return self.cast(UInt8).op("ReduceMax", axes, keepdims=keepdims).cast(Boolean)

    def where(self, chosen: Operand, otherwise: Operand) -> Value:
        """`chosen` where this Boolean is true. ONNX Runtime keeps -0.0 only in `otherwise`."""
        typed = chosen if isinstance(chosen, Value) else otherwise
        assert isinstance(typed, Value)
        x, y = (v if isinstance(v, Value) else typed.constant(v) for v in (chosen, otherwise))
        if typed.dtype is Boolean:
            return (self & x) | (~self & y)
        x, y = (v.widened(Int16, UInt16, UInt64, BFloat16) for v in (x, y))
        return self.op("Where", x, y, to=x.dtype).cast(typed.dtype)

    def checked(self, failed: Value, reason: str) -> Value:
        """This number, but the run stops where `failed` holds, at a node named after `reason`."""
        inputs = [self.constant([0]).name, failed.cast(Int64).name]
        [zero] = self.builder.node("Gather", inputs, {}, label=reason)
        return self + Value(self.builder, zero, self.dtype)

    def eq(self, other: Operand) -> Value:
        """Element-wise equality."""
        return self.op("Equal", other, to=Boolean)

    def is_nan(self) -> Value:
        """Which floats are NaN."""
        return self.op("IsNaN", to=Boolean)

    def __add__(self, other: Operand) -> Value:
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.op("Sub", other)

    def __rsub__(self, other: float) -> Value:
        return self.constant(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.op("Div", other)

    def __neg__(self) -> Value:
        return 0 - self if self.dtype.is_unsigned else self.op("Neg")

    def __abs__(self) -> Value:
        return self if self.dtype.is_unsigned else self.op("Abs")

    def __lt__(self, other: Operand) -> Value:
        return self.op("Less", other, to=Boolean)

    def __gt__(self, other: Operand) -> Value:
        return self.op("Greater", other, to=Boolean)

    def __and__(self, other: Operand) -> Value:
        return self.op("And" if self.dtype is Boolean else "BitwiseAnd", other)

    def __or__(self, other: Operand) -> Value:
        return self.op("Or" if self.dtype is Boolean else "BitwiseOr", other)

    def __xor__(self, other: Operand) -> Value:
        return self.op("Xor" if self.dtype is Boolean else "BitwiseXor", other)

    def __invert__(self) -> Value:
        return self.op("Not" if self.dtype is Boolean else "BitwiseNot")


class Pair:
    """A complex value, as its real and imaginary parts."""

    __slots__ = ("im", "re")

    def __init__(self, re: Value, im: Value) -> None:
        self.re = re
        self.im = im

    def shaped(self, dims: Dims | None) -> Pair:
        """The same value, known to have `dims`."""
        return Pair(self.re.shaped(dims), self.im.shaped(dims))

    def cast(self, part_type: type[DataType]) -> Pair:
        """Both parts in another float type."""
        return Pair(self.re.cast(part_type), self.im.cast(part_type))

    def __add__(self, other: Pair) -> Pair:
        return Pair(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Pair) -> Pair:
        return Pair(self.re - other.re, self.im - other.im)

    def __neg__(self) -> Pair:
        return Pair(-self.re, -self.im)

    def __mul__(self, other: Pair) -> Pair:
        return self.product("Mul", other)

    def product(self, op_type: str, other: Pair) -> Pair:
        """The complex product, where `op_type` multiplies real parts."""
        a, b, c, d = self.re, self.im, other.re, other.im
        return Pair(a.op(op_type, c) - b.op(op_type, d), a.op(op_type, d) + b.op(op_type, c))


Lowered: TypeAlias = Value | Pair


def integer_type(bits: int, *, signed: bool) -> type[DataType]:
    """The integer type of a width."""
    return from_numpy(np.dtype(f"{'i' if signed else 'u'}{bits // 8}"))


def stack_last(values: Sequence[Value]) -> Value:
    """Values of one shape, side by side along a new last axis."""
    first, *rest = (value.op("Unsqueeze", [-1]) for value in values)
    return first.op("Concat", *rest, axis=-1) if rest else first


def pick(value: Value, index: int, axis: int = -1) -> Value:
    """One position of an axis, which is dropped."""
    return value.op("Gather", value.constant(index, Int64), axis=axis)


def packed(value: Lowered) -> Value:
    """A value as it crosses a graph's boundary: complex numbers as a trailing pair of floats."""
    return stack_last([value.re, value.im]) if isinstance(value, Pair) else value


def unpacked(builder: Builder, name: str, dtype: type[DataType]) -> Lowered:
    """The value of type `dtype` that came across a graph's boundary as `name`."""
    value = Value(builder, name, stored_type(dtype))
    return Pair(pick(value, 0), pick(value, 1)) if dtype.is_complex else value


def lowered_constant(builder: Builder, dtype: type[DataType], array: Array) -> Lowered:
    """A constant of type `dtype`."""
    if dtype.is_complex:
        re, im = (Value(builder, "", dtype.real, array.shape, a) for a in (array.real, array.imag))
        return Pair(re, im)
    stored = stored_type(dtype)
    return Value(builder, "", stored, array.shape, array.view(stored.numpy))
