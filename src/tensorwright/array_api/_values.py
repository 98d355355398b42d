"""What an array holds: NumPy data if it is a constant, and otherwise an output."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from tensorwright._base.errors import DTypeError, InputError
from tensorwright._graph import Output
from tensorwright._graph.interpreter import interpret
from tensorwright._graph.op import needed_ops
from tensorwright._graph.output import apply
from tensorwright._ops.arguments import sizes_of
from tensorwright._primitives.movement import Expand
from tensorwright._primitives.opaque import ManyResults
from tensorwright._primitives.primitive import Constant, VariableValue
from tensorwright._primitives.spec import Spec
from tensorwright._tensor import tensor
from tensorwright.dtypes import String
from tensorwright.dtypes._lookup import dtype as find_dtype

Data: TypeAlias = np.ndarray[Any, Any]
Value: TypeAlias = Output[Any] | Data
DType: TypeAlias = np.dtype[Any]


def numpy_type(dtype: Any) -> DType:
    """A data type of NumPy's, of Python's or of ours, as NumPy's. Strings are objects."""
    found: DType = np.dtype(getattr(dtype, "numpy", dtype))
    return np.dtype(object) if found.kind in "SUT" else found


def strict_type(dtype: Any) -> Any:
    """A data type as `Output` has it."""
    found = numpy_type(dtype)
    return String if found.hasobject else find_dtype(found)


def data_of(given: object, dtype: Any = None) -> Data:
    """A copy of host data, in the type that NumPy would give it."""
    is_text = dtype is not None and numpy_type(dtype).hasobject
    data = np.array(given, None if dtype is None or is_text else numpy_type(dtype))
    if np.ma.is_masked(given):
        raise DTypeError("A masked array would lose its mask. Call filled() on it first.")
    if strict_type(data.dtype.newbyteorder("=")) is String:
        return tensor(data.tolist(), String)._array.reshape(data.shape)
    return data.astype(data.dtype.newbyteorder("="), copy=False)


def settled(output: Output[Any]) -> Value:
    """The output's data if constants alone decide it, so that its graph need not be kept."""
    if output._spec.value is not None:
        return output._spec.value
    if not output._op._is_constant:
        return output
    ops = needed_ops([output], lambda x: x._spec.value is not None)
    if any(isinstance(op._primitive, VariableValue | ManyResults) for op in ops):
        return output
    return interpret([output])[0]


def output_of(value: Value) -> Output[Any]:
    """The value as an operand. Data that repeats along an axis is stored once."""
    if isinstance(value, Output):
        return value
    repeats = [
        not stride and size > 1 for stride, size in zip(value.strides, value.shape, strict=True)
    ]
    if any(repeats) and value.size:
        once = value[tuple(slice(1 if is_repeated else None) for is_repeated in repeats)]
        return apply(Expand(), output_of(once), sizes_of(value.shape))
    return apply(Constant(Spec(strict_type(value.dtype), value.shape, value)))


def check_device(device: object) -> None:
    """The standard's `device` argument. A session, and not an array, chooses where a model runs."""
    if device not in (None, "cpu"):
        raise InputError(f"An array's device is 'cpu'; got {device!r}. Give the session a device.")
