"""Thrift's compact protocol, enough to change a few fields of a Parquet footer and keep the rest.

A struct is a dict from field number to `Value`, and a list is its element type with its items.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

from tensorwright._wire.framing import read_varint, varint

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST = range(1, 10)
_STRUCT = 12
_FIXED_SIZES = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}
_LONG_LIST = 15


@dataclass(slots=True)
class Value:
    kind: int
    content: Any


Struct: TypeAlias = dict[int, Value]


def decode(data: bytes) -> Struct:
    """The struct that `data` starts with."""
    struct: Struct = _read(data, 0, _STRUCT)[0]
    return struct


def _read(data: bytes, at: int, kind: int) -> tuple[Any, int]:
    if kind in (_I16, _I32, _I64):
        number, at = read_varint(data, at)
        return (number >> 1) ^ -(number & 1), at
    if kind == _STRUCT:
        return _read_struct(data, at)
    if kind == _LIST:
        count, element, at = data[at] >> 4, data[at] & 15, at + 1
        if count == _LONG_LIST:
            count, at = read_varint(data, at)
        items = []
        for _ in range(count):
            item, at = _read(data, at, element)
            items.append(item)
        return Value(element, items), at
    size, at = read_varint(data, at) if kind == _BINARY else (_FIXED_SIZES[kind], at)
    return data[at : at + size], at + size


def _read_struct(data: bytes, at: int) -> tuple[Struct, int]:
    struct: Struct = {}
    number = 0
    while header := data[at]:
        step, kind = header >> 4, header & 15
        number, at = (number + step, at + 1) if step else _read(data, at + 1, _I16)
        # A Boolean field's value is its kind.
        content, at = (b"", at) if kind in (_TRUE, _FALSE) else _read(data, at, kind)
        struct[number] = Value(kind, content)
    return struct, at + 1


def encode(content: Any, kind: int = _STRUCT) -> bytes:
    """The bytes of a struct. One given as `bytes` is already encoded."""
    if kind in (_I16, _I32, _I64):
        return varint((content << 1) ^ (content >> 63))
    if kind == _LIST:
        count = len(content.content)
        header = bytes([min(count, _LONG_LIST) << 4 | content.kind])
        items = (encode(item, content.kind) for item in content.content)
        return b"".join([header, varint(count) if count >= _LONG_LIST else b"", *items])
    if isinstance(content, bytes):
        return varint(len(content)) + content if kind == _BINARY else content
    parts, last = [], 0
    for number, value in content.items():
        if 0 < number - last < 16:
            parts.append(bytes([(number - last) << 4 | value.kind]))
        else:
            parts.append(bytes([value.kind]) + encode(number, _I16))
        parts.append(encode(value.content, value.kind))
        last = number
    return b"".join([*parts, b"\0"])
