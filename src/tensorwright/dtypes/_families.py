"""Families of data types: `issubclass` tests membership, and a TypeVar takes one as its bound."""

from tensorwright.dtypes._base import DataType


class ReducibleDataType(DataType):
    """Numbers, `Boolean` and `String`."""


class NumericDataType(ReducibleDataType):
    """Integers, floats, complex numbers and the quantized types."""

    is_numeric = True


class QuantizedDataType(NumericDataType):
    """Integers that stand for scaled reals. They carry no scale, and have no arithmetic."""

    is_quantized = True
    _kind = "int"


class NonQuantizedDataType(NumericDataType):
    """Integers, floats and complex numbers."""


class MathDataType(NonQuantizedDataType):
    """The types with arithmetic: the same members as `NonQuantizedDataType`."""


class ComplexDataType(MathDataType):
    """`Complex64` and `Complex128`."""

    is_complex = True
    _kind = "complex"


class RealDataType(MathDataType):
    """Integers and floats."""


class IntOrUInt(RealDataType):
    """Signed and unsigned integers of 8 to 64 bits."""

    is_integer = True
    _kind = "int"


class DecimalDataType(RealDataType):
    """`BFloat16`, `Float16`, `Float32` and `Float64`."""

    is_floating_point = True
    _kind = "float"


class Int32OrInt64OrFloat16OrFloat32OrFloat64(RealDataType):
    """The types in its name."""


class Int32OrInt64OrFloat32OrFloat64(Int32OrInt64OrFloat16OrFloat32OrFloat64):
    """The types in its name."""


class UInt8OrInt32OrInt64(IntOrUInt):
    """The types in its name."""


class Int32OrInt64(UInt8OrInt32OrInt64, Int32OrInt64OrFloat32OrFloat64):
    """The types in its name."""


class BFloat16OrFloat32OrFloat64(DecimalDataType):
    """The types in its name."""


class BFloat16OrFloat16OrFloat32(DecimalDataType):
    """The types in its name."""


class Float16OrFloat32OrFloat64(DecimalDataType, Int32OrInt64OrFloat16OrFloat32OrFloat64):
    """The types in its name."""


class Float32OrFloat64(
    BFloat16OrFloat32OrFloat64, Float16OrFloat32OrFloat64, Int32OrInt64OrFloat32OrFloat64
):
    """The types in its name."""
