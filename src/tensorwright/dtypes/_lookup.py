"""Finding a data type by its name, its NumPy dtype or its number in a format."""

from typing import Any, TypeVar, overload

import numpy as np

from tensorwright._base.errors import DTypeError, suggestion
from tensorwright.dtypes import _standard, _storage
from tensorwright.dtypes._base import DataType
from tensorwright.dtypes._standard import Int64, Resource, UInt8

T = TypeVar("T", bound=DataType)

ALL_TYPES: tuple[type[DataType], ...] = tuple(
    member
    for module in (_standard, _storage)
    for member in vars(module).values()
    if isinstance(member, type) and issubclass(member, DataType) and "name" in vars(member)
)
BY_NAME = {member.name: member for member in ALL_TYPES}
BY_ONNX_TYPE = {member.onnx_type: member for member in ALL_TYPES if member.onnx_type}
BY_PROTO_TYPE = {member.proto_type: member for member in ALL_TYPES if member.proto_type}

_by_numpy: dict[np.dtype[Any], type[DataType]] = {}


@overload
def dtype(spec: type[T]) -> type[T]: ...
@overload
def dtype(spec: object) -> type[DataType]: ...
def dtype(spec: object) -> type[DataType]:
    """Find a data type by its name or its NumPy dtype.

    >>> dtype("uint64"), dtype(np.float32)
    (UInt64, Float32)
    """
    if isinstance(spec, str):
        if f"{spec}64" in BY_NAME:  # "float" is 64 bits in NumPy, and 32 in TensorFlow.
            raise DTypeError(f"{spec!r} does not say its width; add the number of bits.")
        if spec not in BY_NAME:
            raise DTypeError(f"There is no data type called {spec!r}.{suggestion(spec, BY_NAME)}")
        return BY_NAME[spec]
    if isinstance(spec, type) and issubclass(spec, DataType):
        if "name" not in vars(spec):
            raise DTypeError(f"{spec} is a family; name one of its data types.")
        return spec
    if isinstance(spec, np.dtype):
        return from_numpy(spec)
    if isinstance(spec, type) and issubclass(spec, np.generic):
        try:
            return from_numpy(np.dtype(spec))
        except TypeError as error:
            raise DTypeError(f"NumPy's {spec.__name__} has no data type here.") from error
    raise DTypeError(
        f"Expected a data type such as tw.Float32, its name or a NumPy dtype; got {spec!r}."
    )


def from_numpy(numpy: np.dtype[Any]) -> type[DataType]:
    """The data type of arrays of this dtype, in either byte order."""
    if found := _by_numpy.get(numpy):
        return found
    if numpy.kind in "SUT":
        return _standard.String
    if numpy.name not in BY_NAME:
        raise DTypeError(f"NumPy's {numpy} has no data type here; convert it with astype().")
    return _by_numpy.setdefault(numpy, BY_NAME[numpy.name])


def stored_type(dtype: type[DataType]) -> type[DataType]:
    """The type that stands for `dtype` in a graph of ours.

    A complex number is two floats, a quantized value its integer, a resource a handle that the
    session gives out, and a storage type without an ONNX number its bits.
    """
    if dtype.onnx_type:
        return dtype.real
    if dtype.is_quantized:
        return from_numpy(dtype.numpy)
    if dtype is Resource:
        return Int64
    return UInt8 if dtype._bits else dtype
