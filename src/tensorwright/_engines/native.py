"""What the native engines share: importing them quietly, naming devices, and raw bytes."""

import re

import numpy as np
import onnx_ir as ir

from tensorwright._base.errors import ModelError
from tensorwright._onnx.weights import from_buffer, to_buffer
from tensorwright._tensor.incoming import Array


def parse_device(device: str) -> tuple[str, int | None]:
    """Split a device such as `"gpu:1"` into its kind and its index."""
    match = re.fullmatch(r"([a-z]+)(?::(\d+))?", str(device).lower())
    if not match:
        raise ModelError(f'Expected a device such as "cpu", "gpu" or "gpu:1"; got {device!r}.')
    return match[1], None if match[2] is None else int(match[2])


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


def engine_message(error: Exception) -> str:
    """An engine's message on one line, without the places in its own source code."""
    text = error.object.decode(errors="replace") if isinstance(error, UnicodeDecodeError) else error
    noise = (
        r"\[ONNXRuntimeError\] : \d+ : \w+ : ",
        r"(Exception from|Check '.*?' failed at) \S+:\d+:",
        r"\S+\.(cc|h|cpp):\d+ .*?\)( const)?( \[with .*?\])? ",
    )
    return " ".join(re.sub("|".join(noise), "", str(text)).split())
