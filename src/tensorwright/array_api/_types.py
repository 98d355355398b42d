"""Data types, which are NumPy's, and their promotion, which is NumPy 2's."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensorwright._base.errors import DTypeError
from tensorwright._graph import Output
from tensorwright.array_api._array import Array, array_of
from tensorwright.array_api._dispatch import implements
from tensorwright.array_api._operands import converted, is_weak
from tensorwright.array_api._values import DType, check_device, numpy_type, strict_type

_STANDARD = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64
complex128"""


class FloatInfo(NamedTuple):
    """The result of `finfo`."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


def weak_example(x: Any) -> Any:
    """For promotion: a Python number of the kind of `x` if it is one, or else its data type."""
    if is_weak(x):
        return x.dtype.type(0).item() if isinstance(x, Array) else x
    return numpy_type(x) if isinstance(x, np.dtype | type) else array_of(x).dtype


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> DType:
    """The type that promotion gives."""
    return np.result_type(*map(weak_example, arrays_and_dtypes))


def promoted(*operands: Any) -> list[Output[Any]]:
    """The operands as outputs of one type."""
    arrays = [x if is_weak(x) else array_of(x) for x in operands]
    dtype = result_type(*arrays)
    return [converted(x, dtype) for x in arrays]


def inexact(x: Any) -> Output[Any]:
    """`x` as an output, with integers and Booleans as float64."""
    array = array_of(x)
    return converted(array, np.float64) if array.dtype.kind in "biu" else array.output


def ordered(x: Output[Any]) -> Output[Any]:
    """Booleans as integers, since only those have an order among outputs."""
    return x.to_uint8() if x.dtype.is_boolean else x


@implements(np.astype)
def astype(x: Array, dtype: Any, /, *, copy: bool = True, device: object = None) -> Array:
    """`x` in another type."""
    check_device(device)
    asked = np.dtype(getattr(dtype, "numpy", dtype))
    if (asked.kind in "SU" and asked.itemsize) or (dtype is object and not x.dtype.hasobject):
        raise DTypeError(f"A graph has numbers, and strings of any length; it has no {asked}.")
    if not copy and x.dtype == numpy_type(dtype):
        return x
    if numpy_type(dtype).hasobject and x.dtype.kind not in "iuO":
        raise DTypeError(f"A graph would spell {x.dtype} values otherwise than NumPy does.")
    result = Array(x.output.cast(strict_type(dtype)))
    result._is_scalar = x._is_scalar
    return result


@implements(np.can_cast)
def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion would convert the one to the other."""
    return np.can_cast(weak_example(from_), numpy_type(to))


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a float type, or of an array's."""
    found: Any = np.finfo(weak_example(type))
    numbers = found.eps, found.max, found.min, found.smallest_normal
    return FloatInfo._make([found.bits, *map(float, numbers), found.dtype])


def iinfo(type: Any, /) -> np.iinfo[Any]:
    """The limits of an integer type, or of an array's."""
    return np.iinfo(weak_example(type))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a type is of a kind, such as `"integral"`, or of any of a tuple."""
    return np.isdtype(dtype, kind)


class Info:
    """What this namespace can do."""

    def capabilities(self) -> dict[str, Any]:
        """The optional features."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        """The one device."""
        return "cpu"

    def devices(self) -> tuple[str, ...]:
        """All the devices."""
        return ("cpu",)

    def default_dtypes(self, *, device: object = None) -> dict[str, DType]:
        """The types that Python's numbers get, which are NumPy's."""
        check_device(device)
        kinds = {
            "real floating": float,
            "complex floating": complex,
            "integral": int,
            "indexing": int,
        }
        return {kind: np.dtype(number) for kind, number in kinds.items()}

    def dtypes(self, *, device: object = None, kind: Any = None) -> dict[str, DType]:
        """The standard's types, or those of a kind."""
        check_device(device)
        every = {name: np.dtype(name) for name in _STANDARD.split()}
        return {name: x for name, x in every.items() if kind is None or isdtype(x, kind)}
