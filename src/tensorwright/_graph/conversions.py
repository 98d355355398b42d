"""A short name for the cast of an `Output` to each type."""

# mypy objects to a union as the type of `self`, yet checks calls against it correctly.
# mypy: disable-error-code="misc"

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from tensorwright import dtypes
from tensorwright._graph.kinds import (
    Castable,
    Has,
    Ordered,
    Storage,
    T,
)
from tensorwright._graph.output_like import OutputLike
from tensorwright.dtypes import (
    Boolean,
    DataType,
)

if TYPE_CHECKING:
    from tensorwright._graph.output import Output

# A model's result is an `Output[DataType]`, which may be cast without being narrowed first.
Convertible: TypeAlias = "Has[Castable] | Output[DataType]"
Spellable: TypeAlias = "Has[Ordered | Boolean | dtypes.String | Storage] | Output[DataType]"


class Conversions(OutputLike[T]):
    __slots__ = ()

    def to_boolean(self: Convertible) -> Output[dtypes.Boolean]:
        """`cast(Boolean)`."""
        return _cast(self, dtypes.Boolean)

    def to_string(self: Spellable) -> Output[dtypes.String]:
        """`cast(String)`."""
        return _cast(self, dtypes.String)

    def to_float16(self: Convertible) -> Output[dtypes.Float16]:
        """`cast(Float16)`."""
        return _cast(self, dtypes.Float16)

    def to_bfloat16(self: Convertible) -> Output[dtypes.BFloat16]:
        """`cast(BFloat16)`."""
        return _cast(self, dtypes.BFloat16)

    def to_float32(self: Convertible) -> Output[dtypes.Float32]:
        """`cast(Float32)`."""
        return _cast(self, dtypes.Float32)

    def to_float64(self: Convertible) -> Output[dtypes.Float64]:
        """`cast(Float64)`."""
        return _cast(self, dtypes.Float64)

    def to_complex64(self: Convertible) -> Output[dtypes.Complex64]:
        """`cast(Complex64)`."""
        return _cast(self, dtypes.Complex64)

    def to_complex128(self: Convertible) -> Output[dtypes.Complex128]:
        """`cast(Complex128)`."""
        return _cast(self, dtypes.Complex128)

    def to_int8(self: Convertible) -> Output[dtypes.Int8]:
        """`cast(Int8)`."""
        return _cast(self, dtypes.Int8)

    def to_int16(self: Convertible) -> Output[dtypes.Int16]:
        """`cast(Int16)`."""
        return _cast(self, dtypes.Int16)

    def to_int32(self: Convertible) -> Output[dtypes.Int32]:
        """`cast(Int32)`."""
        return _cast(self, dtypes.Int32)

    def to_int64(self: Convertible) -> Output[dtypes.Int64]:
        """`cast(Int64)`."""
        return _cast(self, dtypes.Int64)

    def to_uint8(self: Convertible) -> Output[dtypes.UInt8]:
        """`cast(UInt8)`."""
        return _cast(self, dtypes.UInt8)

    def to_uint16(self: Convertible) -> Output[dtypes.UInt16]:
        """`cast(UInt16)`."""
        return _cast(self, dtypes.UInt16)

    def to_uint32(self: Convertible) -> Output[dtypes.UInt32]:
        """`cast(UInt32)`."""
        return _cast(self, dtypes.UInt32)

    def to_uint64(self: Convertible) -> Output[dtypes.UInt64]:
        """`cast(UInt64)`."""
        return _cast(self, dtypes.UInt64)

    def to_qint8(self: Convertible) -> Output[dtypes.QInt8]:
        """`cast(QInt8)`."""
        return _cast(self, dtypes.QInt8)

    def to_qint16(self: Convertible) -> Output[dtypes.QInt16]:
        """`cast(QInt16)`."""
        return _cast(self, dtypes.QInt16)

    def to_qint32(self: Convertible) -> Output[dtypes.QInt32]:
        """`cast(QInt32)`."""
        return _cast(self, dtypes.QInt32)

    def to_quint8(self: Convertible) -> Output[dtypes.QUInt8]:
        """`cast(QUInt8)`."""
        return _cast(self, dtypes.QUInt8)

    def to_quint16(self: Convertible) -> Output[dtypes.QUInt16]:
        """`cast(QUInt16)`."""
        return _cast(self, dtypes.QUInt16)

    def to_resource(self: Has[dtypes.Resource]) -> Output[dtypes.Resource]:
        """`cast(Resource)`."""
        return _cast(self, dtypes.Resource)

    def to_variant(self: Has[dtypes.Variant]) -> Output[dtypes.Variant]:
        """`cast(Variant)`."""
        return _cast(self, dtypes.Variant)


def _cast(x: Any, dtype: object) -> Output[Any]:
    cast: Output[Any] = x.cast(dtype)
    return cast
