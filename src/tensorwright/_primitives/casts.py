"""Conversions of values, and of bits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorwright import dtypes
from tensorwright._base.errors import DTypeError, ShapeError
from tensorwright._primitives import complexes, size_values
from tensorwright._primitives.lowering import (
    Builder,
    Lowered,
    Pair,
    Value,
    integer_type,
    packed,
    pick,
    stack_last,
    unpacked,
)
from tensorwright._primitives.primitive import Primitive, follow_each, symbols_of
from tensorwright._primitives.spec import Accepts, Spec
from tensorwright._tensor.incoming import Array, encode_strings, object_array
from tensorwright.dtypes import Boolean, DataType, Float32, Float64, Int64, String, UInt8, UInt64
from tensorwright.dtypes._lookup import stored_type
from tensorwright.dtypes._scalars import FLOAT_SPELLING, INTEGER_SPELLING

FIRST_OPSET: dict[type[DataType], int] = {
    dtypes.Float4E2M1FN: 23,
    dtypes.Float8E8M0FNU: 24,
    dtypes.Int2: 25,
    dtypes.UInt2: 25,
    dtypes.Float6E2M3FN: 28,
    dtypes.Float6E3M2FN: 28,
}
"""The types that opset 21 lacks."""

_MANTISSA_BITS: dict[type, int] = {dtypes.BFloat16: 7, dtypes.Float16: 10, Float32: 23, Float64: 52}
_NUMERIC = Accepts("numbers", dtypes.NumericDataType)


@dataclass(frozen=True)
class Cast(Primitive):
    """NumPy's `astype`. With `truncate`, a float that narrows loses its extra bits unrounded."""

    dtype: type[DataType]
    truncate: bool
    _source: type[DataType]

    def infer(self, x: Spec) -> Spec:
        if "object" in (x.dtype._kind, self.dtype._kind):
            raise DTypeError(f"{x.dtype} has no meaning as {self.dtype}.")
        if x.dtype.is_complex and self.dtype is String:
            raise DTypeError("a complex number has no spelling. Cast tw.real(x) and tw.imag(x).")
        return Spec(self.dtype, x.dims)

    def compute(self, x: Array) -> Any:
        if String in (self._source, self.dtype):
            cast = [self.dtype.cast(element) for element in x.flat]
            return object_array(encode_strings(cast) if self.dtype is String else cast).reshape(
                x.shape
            )
        if self._source.is_complex and self.dtype._kind in ("int", "float"):
            x = x.real
        if dropped := self._dropped_bits():
            parts = np.ascontiguousarray(x).reshape(-1).view(x.real.dtype)
            masked = (parts.view(f"i{parts.itemsize}") & -(1 << dropped)).view(parts.dtype)
            x = np.where(np.isnan(parts), parts, masked).view(x.dtype).reshape(x.shape)
        if _is_storage(self._source):
            x = x.astype(np.int64 if self._source._kind == "int" else np.float32)
        if _is_storage(self.dtype):
            x = x.astype(np.int64 if self.dtype._kind == "int" else np.float32)
        return x.astype(self.dtype.numpy)

    def follow(self, operands: Sequence[Spec]) -> Any:
        if self.dtype is Boolean:
            return follow_each(size_values.is_true, operands)
        return symbols_of(operands[0])

    def _dropped_bits(self) -> int:
        source, target = (_MANTISSA_BITS.get(t.real) for t in (self._source, self.dtype))
        return max(source - target, 0) if self.truncate and source and target else 0

    def lower(self, x: Value) -> Lowered:
        part = self._convert(x, self.dtype.real)
        if not self.dtype.is_complex:
            return part
        return Pair(part, part.constant(0).expand(part.shape()))

    def lower_complex(self, z: Pair) -> Lowered:
        if self.dtype is Boolean:
            return ~complexes.is_zero(z)
        if self.dtype.is_complex:
            return Pair(self._convert(z.re, self.dtype.real), self._convert(z.im, self.dtype.real))
        return self._convert(z.re, self.dtype)

    def _convert(self, x: Value, target: type[DataType]) -> Value:
        for dtype in (self._source, target):
            x.builder.require(FIRST_OPSET.get(dtype, 0), dtype.name)
        if self._source is String:
            x = _parse(x, target)
        elif _is_storage(self._source):
            x = _unstore(x, self._source)
        elif dropped := self._dropped_bits():
            masked = x.bitcast(integer_type(x.bits, signed=True)) & -(1 << dropped)
            x = x.is_nan().where(x, masked.bitcast(x.dtype))
        if _is_storage(target):
            return _store(x, target)
        if target is String:
            x = x.widened(dtypes.Float16, dtypes.BFloat16)
        return x.cast(stored_type(target))


def _is_storage(dtype: type[DataType]) -> bool:
    return not issubclass(dtype, dtypes.ReducibleDataType)


def _parse(text: Value, target: type[DataType]) -> Value:
    pattern = INTEGER_SPELLING if target._kind == "int" else FLOAT_SPELLING
    misspelt = ~text.op("RegexFullMatch", to=Boolean, pattern=pattern)
    unsigned = "uint" in target.name
    number = text.cast((UInt64 if unsigned else Int64) if target._kind == "int" else Float64)
    return number * number.constant(1).checked(misspelt, "a string does not spell a number")


def _unstore(x: Value, source: type[DataType]) -> Value:
    if source.onnx_type:
        return x.cast(dtypes.Int8 if source._kind == "int" else Float32)
    every_value = np.arange(256, dtype=np.uint8).view(source.numpy)
    return x.constant(every_value, Float32).op("Gather", x.cast(dtypes.Int32))


def _store(x: Value, target: type[DataType]) -> Value:
    if target._kind == "int":  # Straight from a float, ONNX would round where NumPy truncates.
        return x.cast(Int64).cast(target)
    x = x.cast(Float32)
    if target is dtypes.Float8E4M3B11FNUZ:  # Its bits are those of a bias of 8, times 2 ** -3.
        return (x * 8).cast(dtypes.Float8E4M3FNUZ, saturate=0).bitcast(UInt8)
    if target is dtypes.Float8E8M0FNU:
        return x.cast(target, saturate=0, round_mode="nearest")
    return x.cast(target, saturate=0)


@dataclass(frozen=True)
class Bitcast(Primitive):
    """The same little-endian bytes as another type. Widths that differ add or use a last axis."""

    dtype: type[DataType]

    def infer(self, x: Spec) -> Spec:
        _NUMERIC.check(x, hint="Only numbers have bits to reinterpret.")
        _NUMERIC.check(Spec(self.dtype, None), hint="Only numbers have bits to reinterpret.")
        source, target = x.dtype.numpy.itemsize, self.dtype.numpy.itemsize
        if source == target or x.dims is None:
            return Spec(self.dtype, x.dims)
        if source > target:
            return Spec(self.dtype, (*x.dims, source // target))
        if not x.dims or (isinstance(x.dims[-1], int) and x.dims[-1] != target // source):
            raise ShapeError(f"to make {self.dtype}, the last axis must be {target // source}.")
        return Spec(self.dtype, x.dims[:-1])

    def compute(self, x: Array) -> Array:
        flat = np.ascontiguousarray(x).reshape(-1).view(self.dtype.numpy)
        ratio = x.itemsize // flat.itemsize
        return flat.reshape(x.shape if ratio == 1 else (*x.shape, ratio) if ratio else x.shape[:-1])

    def emit(self, builder: Builder, operands: Sequence[Lowered]) -> Sequence[Lowered]:
        [x] = operands
        parts = [x.re, x.im] if isinstance(x, Pair) else [x]
        part_type = stored_type(self.dtype)
        source, target = parts[0].bits * len(parts), self.dtype._bits or 0
        if source == target and len(parts) == 1 and not self.dtype.is_complex:
            return [parts[0].bitcast(part_type)]
        words = [part.bitcast(integer_type(part.bits, signed=False)) for part in parts]
        if source < target:
            words = [word for at in _positions(words, target // source) for word in at]
        words = _regrouped(words, part_type._bits or 0)
        if source <= target:
            numbers = [word.bitcast(part_type) for word in words]
            return [Pair(*numbers) if self.dtype.is_complex else numbers[0]]
        if not self.dtype.is_complex:
            return [stack_last(words).bitcast(part_type)]
        pairs = [packed(Pair(*words[at : at + 2])) for at in range(0, len(words), 2)]
        first, *rest = (pair.op("Unsqueeze", [-2]) for pair in pairs)
        floats = first.op("Concat", *rest, axis=-2).bitcast(part_type)
        return [unpacked(builder, floats.name, self.dtype)]


def _positions(parts: list[Value], count: int) -> list[list[Value]]:
    """The parts at each position of the last axis, which must have `count` of them."""
    zero = parts[0].constant(0, Int64)
    if parts[0].dims is None or parts[0].dims[-1] != count:
        wrong = ~pick(parts[0].shape(), -1).eq(count)
        zero = zero.checked(wrong, f"the last axis must be {count}")
        return [[part.op("Gather", zero + at, axis=-1) for part in parts] for at in range(count)]
    return [[pick(part, at) for part in parts] for at in range(count)]


def _regrouped(words: list[Value], bits: int) -> list[Value]:
    """Unsigned words, lowest first, cut or joined into words of `bits`."""
    have, unsigned = words[0].bits, integer_type(bits, signed=False)
    if have >= bits:
        return [
            (word.op("BitShift", shift, direction="RIGHT") if shift else word).cast(unsigned)
            for word in words
            for shift in range(0, have, bits)
        ]
    joined: list[Value] = []
    for position, word in enumerate(words):
        if shift := position * have % bits:
            joined[-1] |= word.cast(unsigned).op("BitShift", shift, direction="LEFT")
        else:
            joined.append(word.cast(unsigned))
    return joined
