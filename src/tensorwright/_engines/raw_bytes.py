"""Passing bfloat16, float8 and 4-bit tensors to a native engine, which takes them only as bytes."""

import numpy as np
import onnx_ir as ir

from tensorwright._onnx.weights import from_buffer, to_buffer
from tensorwright._tensor.incoming import Array


def numpy_lacks(dtype: ir.DataType | None) -> bool:
    """Whether arrays of this type come from ml_dtypes, which no engine understands."""
    return dtype is not None and dtype.numpy().type.__module__ != "numpy"


def pack(array: Array, dtype: ir.DataType) -> Array:
    """The array's bytes as ONNX lays them out, with sub-byte types packed."""
    return np.frombuffer(to_buffer(ir.Tensor(array, dtype)), np.uint8)


def unpack(raw: bytes, dtype: ir.DataType, shape: list[int]) -> Array:
    """Undo `pack`."""
    array: Array = from_buffer(raw, dtype, shape).numpy()
    return array
