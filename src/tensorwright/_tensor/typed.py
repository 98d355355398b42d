"""A tensor class for each data type."""

from tensorwright import dtypes
from tensorwright._tensor.tensor import Tensor


class BooleanTensor(Tensor[dtypes.Boolean], dtype=dtypes.Boolean):
    """A tensor of `Boolean`."""

    __slots__ = ()


class StringTensor(Tensor[dtypes.String], dtype=dtypes.String):
    """A tensor of `String`."""

    __slots__ = ()


class Float16Tensor(Tensor[dtypes.Float16], dtype=dtypes.Float16):
    """A tensor of `Float16`."""

    __slots__ = ()


class BFloat16Tensor(Tensor[dtypes.BFloat16], dtype=dtypes.BFloat16):
    """A tensor of `BFloat16`."""

    __slots__ = ()


class Float32Tensor(Tensor[dtypes.Float32], dtype=dtypes.Float32):
    """A tensor of `Float32`."""

    __slots__ = ()


class Float64Tensor(Tensor[dtypes.Float64], dtype=dtypes.Float64):
    """A tensor of `Float64`."""

    __slots__ = ()


class Complex64Tensor(Tensor[dtypes.Complex64], dtype=dtypes.Complex64):
    """A tensor of `Complex64`."""

    __slots__ = ()


class Complex128Tensor(Tensor[dtypes.Complex128], dtype=dtypes.Complex128):
    """A tensor of `Complex128`."""

    __slots__ = ()


class Int8Tensor(Tensor[dtypes.Int8], dtype=dtypes.Int8):
    """A tensor of `Int8`."""

    __slots__ = ()


class Int16Tensor(Tensor[dtypes.Int16], dtype=dtypes.Int16):
    """A tensor of `Int16`."""

    __slots__ = ()


class Int32Tensor(Tensor[dtypes.Int32], dtype=dtypes.Int32):
    """A tensor of `Int32`."""

    __slots__ = ()


class Int64Tensor(Tensor[dtypes.Int64], dtype=dtypes.Int64):
    """A tensor of `Int64`."""

    __slots__ = ()


class UInt8Tensor(Tensor[dtypes.UInt8], dtype=dtypes.UInt8):
    """A tensor of `UInt8`."""

    __slots__ = ()


class UInt16Tensor(Tensor[dtypes.UInt16], dtype=dtypes.UInt16):
    """A tensor of `UInt16`."""

    __slots__ = ()


class UInt32Tensor(Tensor[dtypes.UInt32], dtype=dtypes.UInt32):
    """A tensor of `UInt32`."""

    __slots__ = ()


class UInt64Tensor(Tensor[dtypes.UInt64], dtype=dtypes.UInt64):
    """A tensor of `UInt64`."""

    __slots__ = ()


class QInt8Tensor(Tensor[dtypes.QInt8], dtype=dtypes.QInt8):
    """A tensor of `QInt8`."""

    __slots__ = ()


class QInt16Tensor(Tensor[dtypes.QInt16], dtype=dtypes.QInt16):
    """A tensor of `QInt16`."""

    __slots__ = ()


class QInt32Tensor(Tensor[dtypes.QInt32], dtype=dtypes.QInt32):
    """A tensor of `QInt32`."""

    __slots__ = ()


class QUInt8Tensor(Tensor[dtypes.QUInt8], dtype=dtypes.QUInt8):
    """A tensor of `QUInt8`."""

    __slots__ = ()


class QUInt16Tensor(Tensor[dtypes.QUInt16], dtype=dtypes.QUInt16):
    """A tensor of `QUInt16`."""

    __slots__ = ()


class ResourceTensor(Tensor[dtypes.Resource], dtype=dtypes.Resource):
    """A tensor of `Resource`."""

    __slots__ = ()


class VariantTensor(Tensor[dtypes.Variant], dtype=dtypes.Variant):
    """A tensor of `Variant`."""

    __slots__ = ()


class MapTensor(Tensor[dtypes.Map], dtype=dtypes.Map):
    """A tensor of `Map`."""

    __slots__ = ()


class Float8E4M3FNTensor(Tensor[dtypes.Float8E4M3FN], dtype=dtypes.Float8E4M3FN):
    """A tensor of `Float8E4M3FN`."""

    __slots__ = ()


class Float8E4M3FNUZTensor(Tensor[dtypes.Float8E4M3FNUZ], dtype=dtypes.Float8E4M3FNUZ):
    """A tensor of `Float8E4M3FNUZ`."""

    __slots__ = ()


class Float8E4M3B11FNUZTensor(Tensor[dtypes.Float8E4M3B11FNUZ], dtype=dtypes.Float8E4M3B11FNUZ):
    """A tensor of `Float8E4M3B11FNUZ`."""

    __slots__ = ()


class Float8E5M2Tensor(Tensor[dtypes.Float8E5M2], dtype=dtypes.Float8E5M2):
    """A tensor of `Float8E5M2`."""

    __slots__ = ()


class Float8E5M2FNUZTensor(Tensor[dtypes.Float8E5M2FNUZ], dtype=dtypes.Float8E5M2FNUZ):
    """A tensor of `Float8E5M2FNUZ`."""

    __slots__ = ()


class Float8E8M0FNUTensor(Tensor[dtypes.Float8E8M0FNU], dtype=dtypes.Float8E8M0FNU):
    """A tensor of `Float8E8M0FNU`."""

    __slots__ = ()


class Float6E2M3FNTensor(Tensor[dtypes.Float6E2M3FN], dtype=dtypes.Float6E2M3FN):
    """A tensor of `Float6E2M3FN`."""

    __slots__ = ()


class Float6E3M2FNTensor(Tensor[dtypes.Float6E3M2FN], dtype=dtypes.Float6E3M2FN):
    """A tensor of `Float6E3M2FN`."""

    __slots__ = ()


class Float4E2M1FNTensor(Tensor[dtypes.Float4E2M1FN], dtype=dtypes.Float4E2M1FN):
    """A tensor of `Float4E2M1FN`."""

    __slots__ = ()


class Int4Tensor(Tensor[dtypes.Int4], dtype=dtypes.Int4):
    """A tensor of `Int4`."""

    __slots__ = ()


class UInt4Tensor(Tensor[dtypes.UInt4], dtype=dtypes.UInt4):
    """A tensor of `UInt4`."""

    __slots__ = ()


class Int2Tensor(Tensor[dtypes.Int2], dtype=dtypes.Int2):
    """A tensor of `Int2`."""

    __slots__ = ()


class UInt2Tensor(Tensor[dtypes.UInt2], dtype=dtypes.UInt2):
    """A tensor of `UInt2`."""

    __slots__ = ()
