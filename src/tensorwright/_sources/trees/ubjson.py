"""Universal Binary JSON, as XGBoost writes it. An array of one type becomes a NumPy view."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from tensorwright._base.errors import DecodeError

_CODES = dict(zip(b"iUIlLdD", "bBhiqfd", strict=True))
_NUMBERS = {marker: struct.Struct(f">{code}") for marker, code in _CODES.items()}
_TYPES = {marker: np.dtype(f">{code}") for marker, code in _CODES.items()}
_ARRAY_HEADS = {b"[$%c#L" % marker: dtype for marker, dtype in _TYPES.items()}
_INT64, _COUNT_OF_64_BITS = ord("L"), struct.Struct(">Q").unpack_from
_WORDS = {ord("Z"): None, ord("T"): True, ord("F"): False}
_STRING, _CHARACTER, _ARRAY, _END_OF_ARRAY, _OBJECT, _END_OF_OBJECT, _TYPE, _COUNT = b"SC[]{}$#"


def parse(data: bytes) -> Any:
    """The document, or `DecodeError`."""
    try:
        return _value(data, 0)[0]
    except (IndexError, struct.error):
        raise DecodeError("the UBJSON ends too soon.") from None
    except (KeyError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise DecodeError(f"it is not valid UBJSON ({error}).") from None


def _length(data: bytes, at: int) -> tuple[int, int]:
    number = _NUMBERS[data[at]]
    [length] = number.unpack_from(data, at + 1)
    if not 0 <= length <= len(data) - at:
        raise IndexError
    return length, at + 1 + number.size


def _value(data: bytes, at: int) -> tuple[Any, int]:
    """The value that starts at `at`, and where the next does."""
    marker, at = data[at], at + 1
    if marker == _ARRAY:
        return _array(data, at)
    if marker == _STRING:
        length, at = _length(data, at)
        return data[at : at + length].decode(), at + length
    if marker == _OBJECT:
        return _object(data, at)
    if marker in _WORDS:
        return _WORDS[marker], at
    if marker == _CHARACTER:
        return data[at], at + 1
    number = _NUMBERS[marker]
    return number.unpack_from(data, at)[0], at + number.size


def _object(data: bytes, at: int) -> tuple[dict[str, Any], int]:
    """Most of a model is short arrays of one type under 64-bit lengths, so those are read here."""
    members: dict[str, Any] = {}
    while (marker := data[at]) != _END_OF_OBJECT:
        if marker == _INT64 and not data[at + 1 : at + 8].strip(b"\0"):
            length, at = data[at + 8], at + 9
        else:
            length, at = _length(data, at)
        key, at = data[at : at + length].decode(), at + length
        if (dtype := _ARRAY_HEADS.get(data[at : at + 5])) is not None:
            items = members[key] = np.frombuffer(
                data, dtype, _COUNT_OF_64_BITS(data, at + 5)[0], at + 13
            )
            at += 13 + items.nbytes
        else:
            members[key], at = _value(data, at)
    return members, at + 1


def _array(data: bytes, at: int) -> tuple[Any, int]:
    if data[at] == _TYPE:
        dtype, (count, at) = _TYPES[data[at + 1]], _length(data, at + 3)
        return np.frombuffer(data, dtype, count, at), at + count * dtype.itemsize
    count, at = _length(data, at + 1) if data[at] == _COUNT else (-1, at)
    items: list[Any] = []
    while len(items) != count:
        if count < 0 and data[at] == _END_OF_ARRAY:
            return items, at + 1
        item, at = _value(data, at)
        items.append(item)
    return items, at
