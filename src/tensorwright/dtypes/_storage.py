"""Storage types: cast, fed, fetched and serialised, with no arithmetic and in no family."""

from typing import final

from tensorwright.dtypes._base import DataType


@final
class Float8E4M3FN(DataType):
    """4 exponent and 3 mantissa bits, without infinities."""

    name = "float8_e4m3fn"
    proto_type = 25
    onnx_type = 17
    _bits = 8
    _kind = "float"


@final
class Float8E4M3FNUZ(DataType):
    """4 exponent and 3 mantissa bits, without infinities or negative zero."""

    name = "float8_e4m3fnuz"
    proto_type = 26
    onnx_type = 18
    _bits = 8
    _kind = "float"


@final
class Float8E4M3B11FNUZ(DataType):
    """`Float8E4M3FNUZ` with an exponent bias of 11."""

    name = "float8_e4m3b11fnuz"
    proto_type = 27
    _bits = 8
    _kind = "float"


@final
class Float8E5M2(DataType):
    """5 exponent and 2 mantissa bits."""

    name = "float8_e5m2"
    proto_type = 24
    onnx_type = 19
    _bits = 8
    _kind = "float"


@final
class Float8E5M2FNUZ(DataType):
    """5 exponent and 2 mantissa bits, without infinities or negative zero."""

    name = "float8_e5m2fnuz"
    proto_type = 28
    onnx_type = 20
    _bits = 8
    _kind = "float"


@final
class Float8E8M0FNU(DataType):
    """A power of two, or NaN."""

    name = "float8_e8m0fnu"
    onnx_type = 24
    _bits = 8
    _kind = "float"


@final
class Float6E2M3FN(DataType):
    """2 exponent and 3 mantissa bits, always finite."""

    name = "float6_e2m3fn"
    onnx_type = 27
    _bits = 6
    _kind = "float"


@final
class Float6E3M2FN(DataType):
    """3 exponent and 2 mantissa bits, always finite."""

    name = "float6_e3m2fn"
    onnx_type = 28
    _bits = 6
    _kind = "float"


@final
class Float4E2M1FN(DataType):
    """2 exponent bits and 1 mantissa bit, always finite."""

    name = "float4_e2m1fn"
    proto_type = 33
    onnx_type = 23
    _bits = 4
    _kind = "float"


@final
class Int4(DataType):
    """A signed 4-bit integer."""

    name = "int4"
    proto_type = 29
    onnx_type = 22
    _bits = 4
    _kind = "int"


@final
class UInt4(DataType):
    """An unsigned 4-bit integer."""

    name = "uint4"
    proto_type = 30
    onnx_type = 21
    _bits = 4
    _kind = "int"


@final
class Int2(DataType):
    """A signed 2-bit integer."""

    name = "int2"
    proto_type = 31
    onnx_type = 26
    _bits = 2
    _kind = "int"


@final
class UInt2(DataType):
    """An unsigned 2-bit integer."""

    name = "uint2"
    proto_type = 32
    onnx_type = 25
    _bits = 2
    _kind = "int"
