"""Reading and writing the protobuf messages of a protocol."""

import itertools
from dataclasses import dataclass
from typing import Any

from tensorwright._base.errors import DecodeError
from tensorwright._wire import framing
from tensorwright._wire.schema import Message, message_class, parse

_MAX_FIELDS = 2**14


@dataclass(frozen=True)
class ProtoFile:
    """The messages of one .proto file, by their names within its package."""

    path: str
    """The file's path as other .proto files import it."""
    package: str

    def message_class(self, name: str) -> Any:
        """The class of the message `name`."""
        return message_class(self.path, f"{self.package}.{name}")

    def read(self, name: str, data: bytes) -> Message:
        """Parse a message, unless it is a flood of tiny fields that would swell in memory."""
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
