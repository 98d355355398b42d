"""The static side of the type rules: one type variable for each set of types that ops accept."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from tensorwright import dtypes
from tensorwright.dtypes import (
    Boolean,
    ComplexDataType,
    DataType,
    DecimalDataType,
    Int64,
    IntOrUInt,
    NonQuantizedDataType,
    QuantizedDataType,
    RealDataType,
    ReducibleDataType,
    String,
    UInt64,
)

T_co = TypeVar("T_co", bound=DataType, covariant=True)


class Has(Protocol[T_co]):
    """Restricts a method to some types. mypy ignores a type variable's bound on `self`."""

    @property
    def dtype(self) -> type[T_co]: ...


Bits: TypeAlias = Boolean | IntOrUInt
Inexact: TypeAlias = DecimalDataType | ComplexDataType
Ordered: TypeAlias = RealDataType | QuantizedDataType
Storage: TypeAlias = (
    dtypes.Float8E4M3FN
    | dtypes.Float8E4M3FNUZ
    | dtypes.Float8E4M3B11FNUZ
    | dtypes.Float8E5M2
    | dtypes.Float8E5M2FNUZ
    | dtypes.Float8E8M0FNU
    | dtypes.Float6E2M3FN
    | dtypes.Float6E3M2FN
    | dtypes.Float4E2M1FN
    | dtypes.Int4
    | dtypes.UInt4
    | dtypes.Int2
    | dtypes.UInt2
)
Castable: TypeAlias = ReducibleDataType | Storage

T = TypeVar("T", bound=DataType)
U = TypeVar("U", bound=DataType)
CastableT = TypeVar("CastableT", bound=Castable)
ElementT = TypeVar("ElementT", bound=ReducibleDataType)
NumericT = TypeVar("NumericT", bound=dtypes.NumericDataType)
NotTextT = TypeVar("NotTextT", bound=dtypes.NumericDataType | Boolean | Storage)
NumberT = TypeVar("NumberT", bound=NonQuantizedDataType)
RealT = TypeVar("RealT", bound=RealDataType)
OrderedT = TypeVar("OrderedT", bound=Ordered)
SortableT = TypeVar("SortableT", bound=Ordered | String)
InexactT = TypeVar("InexactT", bound=Inexact)
FloatT = TypeVar("FloatT", bound=DecimalDataType)
ShortFloatT = TypeVar("ShortFloatT", bound=dtypes.BFloat16OrFloat16OrFloat32)
ComplexT = TypeVar("ComplexT", bound=ComplexDataType)
IntegerT = TypeVar("IntegerT", bound=IntOrUInt)
BitsT = TypeVar("BitsT", bound=Bits)
QuantizedT = TypeVar("QuantizedT", bound=QuantizedDataType)
TruthT = TypeVar("TruthT", bound=Boolean | NonQuantizedDataType)
SummableT = TypeVar("SummableT", bound=Inexact | Int64 | UInt64)

# Host data that may stand beside an output. NumPy's types are checked only when the op is built.
NumPyData: TypeAlias = np.ndarray[Any, Any] | np.generic
BoolData: TypeAlias = bool | Sequence[bool] | NumPyData
IntData: TypeAlias = int | Sequence[int] | NumPyData
FloatData: TypeAlias = float | Sequence[float] | NumPyData
ComplexData: TypeAlias = complex | Sequence[complex] | NumPyData
TextData: TypeAlias = str | bytes | Sequence[str] | NumPyData
