"""Protobuf's framing: the tags and lengths around a field's bytes."""

from collections.abc import Iterator
from typing import TypeAlias

from tensorwright._base.errors import DecodeError

Bytes: TypeAlias = bytes | memoryview

VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)
MAX_VARINT_BYTES = 10
MAX_MESSAGE_BYTES = 2**31 - 1

_FIXED_SIZES = {FIXED64: 8, FIXED32: 4, GROUP_START: 0, GROUP_END: 0}


def varint(number: int) -> bytes:
    """Encode one number of 0 or more."""
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def read_varint(data: Bytes, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    number = shift = 0
    for byte in data[position : position + MAX_VARINT_BYTES]:
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
        shift += 7
    too_long = shift == 7 * MAX_VARINT_BYTES
    raise DecodeError("a number is longer than ten bytes" if too_long else "a number is cut short")


def tag(field_number: int) -> bytes:
    """The bytes that start a length-delimited field."""
    return varint(field_number << 3 | DELIMITED)


def delimited(field_tag: bytes, content: bytes) -> bytes:
    """A whole length-delimited field."""
    return b"".join((field_tag, varint(len(content)), content))


def fields(data: Bytes) -> Iterator[tuple[int, int, memoryview]]:
    """The number, wire type and content of each field of a message."""
    view, position = memoryview(data), 0
    while position < len(view):
        key, start = read_varint(view, position)
        number, wire_type = key >> 3, key & 7
        if not 0 < number < 2**29:
            raise DecodeError(f"{number} is not a field number")
        if wire_type == VARINT:
            position = read_varint(view, start)[1]
        elif wire_type == DELIMITED:
            size, start = read_varint(view, start)
            position = start + size
        elif wire_type in _FIXED_SIZES:
            position = start + _FIXED_SIZES[wire_type]
        else:
            raise DecodeError(f"field {number} has wire type {wire_type}, which does not exist")
        if position > len(view):
            raise DecodeError(
                f"it is cut short: field {number} needs {position - start} bytes, "
                f"and {len(view) - start} remain"
            )
        yield number, wire_type, view[start:position]
