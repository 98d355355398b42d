"""Universal Binary JSON, as XGBoost writes it. An array of one type becomes a NumPy view."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorwright._base.errors import DecodeError
from tensorwright._tensor.incoming import Array

_CODES = dict(zip(b"iUIlLdD", "bBhiqfd", strict=True))
_NUMBERS = {marker: struct.Struct(f">{code}") for marker, code in _CODES.items()}
_TYPES = {marker: np.dtype(f">{code}") for marker, code in _CODES.items()}
_EMPTY_ARRAYS = {b"[$%c#L" % marker: np.frombuffer(b"", x) for marker, x in _TYPES.items()}
"""By the bytes that begin an array of their type, with a count of 64 bits."""
_SHORT_STRING = b"SL" + bytes(7)
_COUNT_OF_64_BITS = struct.Struct(">Q").unpack_from
_WORDS = {ord("Z"): None, ord("T"): True, ord("F"): False}
_STRING, _CHARACTER, _ARRAY, _END_OF_ARRAY, _OBJECT, _END_OF_OBJECT, _TYPE, _COUNT = b"SC[]{}$#"


class _Member(NamedTuple):
    head: bytes
    """Its bytes up to its value or, if that is an array of one type, up to its count."""
    size: int
    key: str
    empty: Array | None
    """For such an array, an empty one of its type."""
    inner: _Layout


_Layout: TypeAlias = list[_Member]


def parse(data: bytes) -> Any:
    """The document, or `DecodeError`."""
    try:
        return _value(data, 0, [])[0]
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


def _value(data: bytes, at: int, layout: _Layout) -> tuple[Any, int]:
    """The value that starts at `at`, and where the next does."""
    if data.startswith(_SHORT_STRING, at) and (end := at + 10 + data[at + 9]) <= len(data):
        return data[at + 10 : end].decode(), end
    marker, at = data[at], at + 1
    if marker == _STRING:
        length, at = _length(data, at)
        return data[at : at + length].decode(), at + length
    if marker == _ARRAY:
        return _array(data, at, layout)
    if marker == _OBJECT:
        return _object(data, at, layout)
    if marker in _WORDS:
        return _WORDS[marker], at
    if marker == _CHARACTER:
        return data[at], at + 1
    number = _NUMBERS[marker]
    return number.unpack_from(data, at)[0], at + number.size


def _object(data: bytes, at: int, layout: _Layout) -> tuple[dict[str, Any], int]:
    """A model is thousands of objects with the same members, most of them short arrays.

    So the members are first taken to begin as those of the object before did, in `layout`.
    """
    members: dict[str, Any] = {}
    matched = 0
    for head, size, key, empty, inner in layout:
        if not data.startswith(head, at):
            break
        matched, at = matched + 1, at + size
        if empty is None:
            members[key], at = _value(data, at, inner)
        elif count := _COUNT_OF_64_BITS(data, at)[0]:
            items = members[key] = np.frombuffer(data, empty.dtype, count, at + 8)
            at += 8 + items.nbytes
        else:
            members[key], at = empty, at + 8
    del layout[matched:]
    while data[at] != _END_OF_OBJECT:
        length, start = _length(data, at)
        key, end = data[start : start + length].decode(), start + length
        empty = _EMPTY_ARRAYS.get(data[end : end + 5])
        head = data[at : end if empty is None else end + 5]
        layout.append(_Member(head, len(head), key, empty, inner := []))
        members[key], at = _value(data, end, inner)
    return members, at + 1


def _array(data: bytes, at: int, layout: _Layout) -> tuple[Any, int]:
    if data[at] == _TYPE:
        dtype, (count, at) = _TYPES[data[at + 1]], _length(data, at + 3)
        return np.frombuffer(data, dtype, count, at), at + count * dtype.itemsize
    count, at = _length(data, at + 1) if data[at] == _COUNT else (-1, at)
    items: list[Any] = []
    while len(items) != count:
        if count < 0 and data[at] == _END_OF_ARRAY:
            return items, at + 1
        item, at = _value(data, at, layout)
        items.append(item)
    return items, at
