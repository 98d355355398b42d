"""Why the protobuf runtime refused a message, which the runtime itself does not say."""

from collections.abc import Iterator
from typing import Any

from tensorwright._base.errors import DecodeError
from tensorwright._wire import framing

_RUNTIME_DEPTH = 100
_FIELDS_EXAMINED = 10_000  # Keeps the refusal of a long message quick.
_ELEVEN_BYTES = b"\x80" * framing.MAX_VARINT_BYTES
_TOP_BITS = bytes(byte & 0x80 for byte in range(256))


def diagnose(descriptor: Any, data: bytes) -> str:
    """The first defect in `data`, read as the message that `descriptor` describes."""
    try:
        _examine(descriptor, data, 0, iter(range(_FIELDS_EXAMINED)))
    except DecodeError as error:
        return str(error)
    return "its bytes are not well-formed protobuf"


def _examine(descriptor: Any, data: framing.Bytes, depth: int, allowance: Iterator[int]) -> None:
    if depth > _RUNTIME_DEPTH:
        raise DecodeError(f"it is nested deeper than protobuf's limit of {_RUNTIME_DEPTH} messages")
    open_groups = 0
    for number, wire_type, content in framing.fields(data):
        if next(allowance, None) is None:
            return
        open_groups += (wire_type == framing.GROUP_START) - (wire_type == framing.GROUP_END)
        field = descriptor.fields_by_number.get(number)
        if field is None or open_groups or wire_type != framing.DELIMITED:
            continue
        if field.message_type:
            _examine(field.message_type, content, depth + 1, allowance)
        else:
            _examine_values(field, content)
    if open_groups:
        raise DecodeError("a group's start and end do not match")


def _examine_values(field: Any, content: memoryview) -> None:
    width = {field.TYPE_FLOAT: 4, field.TYPE_DOUBLE: 8}.get(field.type)
    if field.type == field.TYPE_STRING:
        try:
            str(content, "utf-8")
        except UnicodeDecodeError:
            raise DecodeError(f"{field.name} is not UTF-8 text") from None
    elif width and len(content) % width:
        raise DecodeError(f"{field.name} ends in the middle of a value")
    elif field.is_packed and not width and content:
        if content[-1] & 0x80:
            raise DecodeError(f"the last number in {field.name} is cut short")
        if _ELEVEN_BYTES in bytes(content).translate(_TOP_BITS):
            raise DecodeError(f"a number in {field.name} is longer than ten bytes")
