"""Operators that the reference evaluator gets wrong. It finds each by its class's name."""

from typing import Any

import numpy as np
from onnx import TensorProto
from onnx.helper import np_dtype_to_tensor_dtype
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_quantize_linear


class QuantizeLinear(op_quantize_linear.QuantizeLinear_25):
    """The original converts to int32 before it saturates, which loses an infinity's sign."""

    def _run(self, x: Any, scale: Any, zero: Any = None, **settings: Any) -> Any:  # type: ignore[override]
        kind = settings["output_dtype"] if zero is None else np_dtype_to_tensor_dtype(zero.dtype)
        if "FLOAT" not in TensorProto.DataType.Name(kind or TensorProto.UINT8):
            x = np.where(np.isinf(x), np.sign(x) * np.abs(scale).max() * 2.0**17, x).astype(x.dtype)
        return super()._run(x, scale, zero, **settings)


def _position(given: Any, count: int, last: int) -> int:
    position = last if given is None else int(given.item())
    if not -count <= position <= last:
        raise IndexError(f"position {position} is out of range for a sequence of {count}")
    return position + count if position < 0 else position


class SequenceInsert(OpRun):
    """The original wraps the position, so that the end becomes the start."""

    def _run(self, tensors: Any, tensor: Any, position: Any = None) -> Any:
        at = _position(position, len(tensors), len(tensors))
        return ([*tensors[:at], tensor, *tensors[at:]],)


class SequenceErase(OpRun):
    """The original wraps a position that is out of range."""

    def _run(self, tensors: Any, position: Any = None) -> Any:
        at = _position(position, len(tensors), len(tensors) - 1)
        return ([*tensors[:at], *tensors[at + 1 :]],)


class ConcatFromSequence(OpRun):
    """The original misplaces a new axis that is counted from the end."""

    def _run(self, tensors: Any, axis: Any = None, new_axis: Any = None) -> Any:
        return (np.stack(tensors, axis) if new_axis else np.concatenate(tensors, axis),)


class StringNormalizer(OpRun):
    """The original drops empty strings, strips accents, and removes stop words inside a string."""

    def _run(self, x: Any, **settings: Any) -> Any:
        key = str if settings["is_case_sensitive"] else _lower
        stopwords = set(map(key, settings["stopwords"] or ()))
        change = {"LOWER": _lower, "UPPER": _upper}.get(settings["case_change_action"], lambda x: x)
        if x.ndim != 1 and x.shape[:-1] != (1,):
            raise ValueError(f"it takes a vector or one row of strings; got the shape {x.shape}")
        kept = [change(text) for text in x.flat if key(text) not in stopwords]
        return (np.array(kept or [""], object).reshape(*x.shape[:-1], -1),)


def _lower(text: str) -> str:
    """Each character changes by itself, as under a C library's locale."""
    return "".join(character.lower()[0] for character in text)


def _upper(text: str) -> str:
    return "".join(upper if len(upper := one.upper()) == 1 else one for one in text)


CORRECTIONS: list[Any] = [
    QuantizeLinear,
    SequenceInsert,
    SequenceErase,
    ConcatFromSequence,
    StringNormalizer,
]
