"""The services' protobuf messages, and the maps of tensors in them."""

import itertools
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cache
from typing import Any

from tensorwright._base.errors import DecodeError, Error, with_context
from tensorwright._wire import Encoding, Format, Record, encode, framing
from tensorwright._wire.schema import Message, message_class, parse

MOST_TENSORS = 4096
_MOST_NAME_LENGTH = 1024
_MOST_FIELDS = 4 * MOST_TENSORS
_FILES = {
    "inference": "kserve",
    "tensorflow.serving": "tensorflow_serving",
    "hydrosphere.serving": "hydrosphere",
    "grpc.health.v1": "health",
}


@cache
def message(name: str) -> Any:
    """The class of the message with this full name."""
    file = _FILES[name.rpartition(".")[0]]
    return message_class(f"tensorwright/serving/_codecs/protos/{file}.proto", name)


def read_message(name: str, data: bytes) -> Message:
    """Parse a message, unless it is a flood of tiny fields that would swell in memory."""
    if len(data) > 2 * _MOST_FIELDS:
        try:
            excess = next(itertools.islice(framing.fields(data), _MOST_FIELDS, None), None)
        except DecodeError:
            excess = None  # The parser gives a better account.
        if excess:
            raise DecodeError(f"The message has over {_MOST_FIELDS:,} fields.")
    return parse(message(name), data)


def write_message(name: str, /, **fields: object) -> bytes:
    """Serialize a message from its fields; nested messages may be dicts."""
    data: bytes = message(name)(**fields).SerializeToString()
    return data


def check_name(name: str, earlier: Container[str]) -> None:
    """Refuse a tensor's name that came before, or that no model would have."""
    if len(name) > _MOST_NAME_LENGTH:
        raise DecodeError(f"The name {name[:40]!r}... has over {_MOST_NAME_LENGTH:,} characters.")
    if name in earlier:
        raise DecodeError(f"The message has two tensors called {name[:80]!r}.")


def about(name: str, error: Error) -> Error:
    """The same error, saying which tensor it concerns."""
    return with_context(f"Tensor {name[:80]!r}", error)


def read_tensors(
    entries: Iterable[Message], decode: Callable[[str, bytes], Record]
) -> dict[str, Record]:
    """Decode a map of tensors; `decode` gets each one's name and bytes."""
    records: dict[str, Record] = {}
    for entry in entries:
        name = entry.name
        check_name(name, records)
        try:
            records[name] = decode(name, entry.tensor)
        except Error as error:
            raise about(name, error) from None
    return records


def write_tensors(
    records: Mapping[str, Record], format: Format, encoding: Encoding | None = None
) -> list[dict[str, object]]:
    """The entries of a map of tensors."""
    entries: list[dict[str, object]] = []
    for name, record in records.items():
        try:
            entries.append({"name": name, "tensor": encode(record, format, encoding)})
        except Error as error:
            raise about(name, error) from None
    return entries
