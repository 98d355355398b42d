"""Reading and writing the protobuf messages of a protocol."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorwright._base.errors import DecodeError
from tensorwright._wire import DecodeLimits, framing, varints
from tensorwright._wire.schema import Message, message_class, parse

_MAX_FIELDS = 2**14
_FIELD_BYTES = 64
"""About what a field of two bytes or more takes once it is parsed."""
_MAX_DEPTH = 100  # Where protobuf's own parser stops.


@dataclass(frozen=True)
class ProtoFile:
    """The messages of one .proto file, by their names within its package."""

    path: str
    """The file's path as other .proto files import it."""
    package: str

    def message_class(self, name: str) -> Any:
        """The class of the message `name`."""
        return message_class(self.path, f"{self.package}.{name}")

    def read(self, name: str, data: bytes, limits: DecodeLimits | None = None) -> Message:
        """Parse a message, unless it is a flood of tiny fields that would swell in memory."""
        if limits:
            check_swelling(self.message_class(name), data, limits)
        if len(data) > 2 * _MAX_FIELDS:  # A field takes two bytes or more.
            try:
                excess = next(itertools.islice(framing.fields(data), _MAX_FIELDS, None), None)
            except DecodeError:
                excess = None  # Parsing it will raise the error for a malformed message.
            if excess:
                raise DecodeError(f"The message has over {_MAX_FIELDS:,} fields.")
        return parse(self.message_class(name), data)

    def write(self, name: str, /, **fields: object) -> bytes:
        """Serialize a message from its fields; nested messages may be dicts."""
        data: bytes = self.message_class(name)(**fields).SerializeToString()
        return data


def check_swelling(kind: Any, data: bytes, limits: DecodeLimits) -> None:
    """Refuse a message of so many small values that parsing it would take more than `limits`."""
    if len(data) * _FIELD_BYTES > 2 * limits.max_bytes:
        for total in itertools.accumulate(_parsed_sizes(kind.DESCRIPTOR, memoryview(data))):
            limits._check_bytes(total)


def _parsed_sizes(descriptor: Any, data: memoryview, depth: int = 0) -> Iterator[int]:
    with contextlib.suppress(DecodeError):  # Parsing it will raise the error.
        for number, wire_type, content in framing.fields(data):
            yield _FIELD_BYTES
            field = descriptor.fields_by_number.get(number)
            if field is None or wire_type != framing.DELIMITED:
                continue
            if field.message_type and depth < _MAX_DEPTH:
                yield from _parsed_sizes(field.message_type, content, depth + 1)
            elif field.type in (field.TYPE_INT32, field.TYPE_UINT32):
                yield 4 * varints.count(np.frombuffer(content, np.uint8))
            elif field.type in (field.TYPE_INT64, field.TYPE_UINT64):
                yield 8 * varints.count(np.frombuffer(content, np.uint8))
