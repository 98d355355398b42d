"""The data types that graphs compute with or carry."""

from typing import final

from tensorwright.dtypes._base import DataType
from tensorwright.dtypes._families import (
    BFloat16OrFloat16OrFloat32,
    BFloat16OrFloat32OrFloat64,
    ComplexDataType,
    Float16OrFloat32OrFloat64,
    Float32OrFloat64,
    Int32OrInt64,
    IntOrUInt,
    QuantizedDataType,
    ReducibleDataType,
    UInt8OrInt32OrInt64,
)


@final
class Boolean(ReducibleDataType):
    """True or false."""

    name = "bool"
    proto_type = 10
    onnx_type = 9
    _bits = 8
    _kind = "bool"
    is_boolean = True


@final
class String(ReducibleDataType):
    """Text or any other bytes."""

    name = "string"
    proto_type = 7
    onnx_type = 8
    _kind = "string"
    scalar_type = str
    zero = ""


@final
class Float16(BFloat16OrFloat16OrFloat32, Float16OrFloat32OrFloat64):
    """IEEE 754 half precision."""

    name = "float16"
    proto_type = 19
    onnx_type = 10
    _bits = 16


@final
class BFloat16(BFloat16OrFloat16OrFloat32, BFloat16OrFloat32OrFloat64):
    """The range of `Float32` with 8 bits of precision."""

    name = "bfloat16"
    proto_type = 14
    onnx_type = 16
    _bits = 16


@final
class Float32(BFloat16OrFloat16OrFloat32, Float32OrFloat64):
    """IEEE 754 single precision."""

    name = "float32"
    proto_type = 1
    onnx_type = 1
    _bits = 32


@final
class Float64(Float32OrFloat64):
    """IEEE 754 double precision."""

    name = "float64"
    proto_type = 2
    onnx_type = 11
    _bits = 64


@final
class Complex64(ComplexDataType):
    """A pair of `Float32`."""

    name = "complex64"
    proto_type = 8
    onnx_type = 14
    _bits = 64
    real = Float32


@final
class Complex128(ComplexDataType):
    """A pair of `Float64`."""

    name = "complex128"
    proto_type = 18
    onnx_type = 15
    _bits = 128
    real = Float64


@final
class Int8(IntOrUInt):
    """A signed 8-bit integer."""

    name = "int8"
    proto_type = 6
    onnx_type = 3
    _bits = 8


@final
class Int16(IntOrUInt):
    """A signed 16-bit integer."""

    name = "int16"
    proto_type = 5
    onnx_type = 5
    _bits = 16


@final
class Int32(Int32OrInt64):
    """A signed 32-bit integer."""

    name = "int32"
    proto_type = 3
    onnx_type = 6
    _bits = 32


@final
class Int64(Int32OrInt64):
    """A signed 64-bit integer."""

    name = "int64"
    proto_type = 9
    onnx_type = 7
    _bits = 64


@final
class UInt8(UInt8OrInt32OrInt64):
    """An unsigned 8-bit integer."""

    name = "uint8"
    proto_type = 4
    onnx_type = 2
    _bits = 8
    is_unsigned = True


@final
class UInt16(IntOrUInt):
    """An unsigned 16-bit integer."""

    name = "uint16"
    proto_type = 17
    onnx_type = 4
    _bits = 16
    is_unsigned = True


@final
class UInt32(IntOrUInt):
    """An unsigned 32-bit integer."""

    name = "uint32"
    proto_type = 22
    onnx_type = 12
    _bits = 32
    is_unsigned = True


@final
class UInt64(IntOrUInt):
    """An unsigned 64-bit integer."""

    name = "uint64"
    proto_type = 23
    onnx_type = 13
    _bits = 64
    is_unsigned = True


@final
class QInt8(QuantizedDataType):
    """A quantized value held as `Int8`."""

    name = "qint8"
    proto_type = 11
    _bits = 8


@final
class QInt16(QuantizedDataType):
    """A quantized value held as `Int16`."""

    name = "qint16"
    proto_type = 15
    _bits = 16


@final
class QInt32(QuantizedDataType):
    """A quantized value held as `Int32`."""

    name = "qint32"
    proto_type = 13
    _bits = 32


@final
class QUInt8(QuantizedDataType):
    """A quantized value held as `UInt8`."""

    name = "quint8"
    proto_type = 12
    _bits = 8


@final
class QUInt16(QuantizedDataType):
    """A quantized value held as `UInt16`."""

    name = "quint16"
    proto_type = 16
    _bits = 16


@final
class Resource(DataType):
    """An opaque host object."""

    name = "resource"
    proto_type = 20
    _kind = "object"
    scalar_type = object


@final
class Variant(DataType):
    """An ONNX sequence, map or optional: a list, a dict or `None`."""

    name = "variant"
    proto_type = 21
    _kind = "object"
    scalar_type = object


@final
class Map(DataType):
    """Named tensors, nested in each element as Hydrosphere nests them."""

    name = "map"
    _kind = "object"
    scalar_type = dict
