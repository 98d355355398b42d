"""Records to serialized messages, with the bytes that the protobuf runtime would write."""

import math
from functools import lru_cache

from tensorwright._base.errors import Error, InputError, with_context
from tensorwright._wire import framing
from tensorwright._wire.format import Array, Dims, Encoding, Format, Record
from tensorwright._wire.limits import MAX_DEPTH
from tensorwright._wire.numbers import number_codec
from tensorwright._wire.schema import Message
from tensorwright.dtypes import DataType, Map, String

_ENTRY_TAG, _KEY_TAG, _VALUE_TAG = framing.tag(1), framing.tag(1), framing.tag(2)


def encode(
    record: Record, format: Format, encoding: Encoding | None = None, depth: int = 0
) -> bytes:
    """Serialize a record. Strings and maps have only a typed encoding."""
    dtype, array = record
    if encoding not in (None, "raw", "typed"):
        raise InputError(f"The encoding is 'raw' or 'typed'; got {encoding!r:.60}.")
    if prefix := _plain_prefix(format, dtype, array.shape, encoding):
        return b"".join((prefix, array.ravel().data))
    header = _header(format, dtype, array.shape)
    if dtype is String:
        strings = {format.typed_fields[String].name: array.ravel().tolist()}
        return _join(header, _serialize(format.message_class(**strings)))
    if dtype is Map:
        return _join(header, _maps(array, format, encoding, depth + 1))
    if not array.size:
        return header
    codec = number_codec(format, dtype, encoding or format.default_encoding)
    content = codec.encode(array)
    return _join(header + codec.opening(content.nbytes), content.data)


def encode_into(
    message: Message, record: Record, format: Format, encoding: Encoding | None
) -> None:
    """Make `message`, which may belong to another library, hold the record."""
    data = encode(record, format, encoding)
    if format.annotations:
        for field in message.DESCRIPTOR.fields:
            if field.name not in format.annotations:
                message.ClearField(field.name)
    else:
        message.Clear()
    message.MergeFromString(data)  # Messages of different pools cannot be copied directly.


@lru_cache(maxsize=1024)
def _header(format: Format, dtype: type[DataType], dims: Dims) -> bytes:
    return _serialize(format.write_header(format.code_of(dtype), dims))


@lru_cache(maxsize=1024)
def _plain_prefix(
    format: Format, dtype: type[DataType], dims: Dims, encoding: Encoding | None
) -> bytes | None:
    """All that precedes the array's own memory, where that is the rest of the message."""
    header = _header(format, dtype, dims)
    size = math.prod(dims) * (dtype.byte_size or 0)
    if not size or dtype.scalar_type.__module__ != "numpy":  # Other types export no buffer.
        return None
    codec = number_codec(format, dtype, encoding or format.default_encoding)
    if not codec.is_plain:
        return None
    prefix = header + codec.opening(size)
    if len(prefix) + size > framing.MAX_MESSAGE_BYTES:
        raise _too_large()
    return prefix


def _maps(array: Array, format: Format, encoding: Encoding | None, depth: int) -> bytes:
    if depth > MAX_DEPTH:
        raise InputError(f"Protobuf's readers take maps nested {MAX_DEPTH} deep at most.")

    def entry(name: str, record: Record) -> bytes:
        try:
            key = framing.delimited(_KEY_TAG, name.encode())
            value = framing.delimited(_VALUE_TAG, encode(record, format, encoding, depth))
        except UnicodeEncodeError:
            raise InputError(f"The key {name!r:.60} is not valid Unicode.") from None
        except Error as error:
            raise with_context(f"Key {name!r:.60}", error) from None
        return framing.delimited(_ENTRY_TAG, key + value)

    tag = format.typed_fields[Map].tag
    elements = (b"".join([entry(*item) for item in element.items()]) for element in array.ravel())
    return b"".join([framing.delimited(tag, element) for element in elements])


def _serialize(message: Message) -> bytes:
    try:
        serialized: bytes = message.SerializeToString()
    except Exception as error:  # Each runtime has a class of its own for a message too large.
        raise _too_large() from error
    return serialized


def _join(header: bytes, content: framing.Bytes) -> bytes:
    if len(header) + memoryview(content).nbytes > framing.MAX_MESSAGE_BYTES:
        raise _too_large()
    return b"".join((header, content))


def _too_large() -> InputError:
    return InputError("A protobuf message holds less than 2 GiB; send this tensor in parts.")
