"""Messages to records, within limits.

A message of numbers nearly always is a header and one field. That field is read in place, and the
header once for each shape. The protobuf runtime parses every other message.
"""

import math
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorwright._base.errors import DecodeError, InputError, with_context
from tensorwright._wire import bits, framing
from tensorwright._wire.format import Array, Dims, Format, Record
from tensorwright._wire.limits import DecodeLimits
from tensorwright._wire.numbers import NumberCodec, number_codec
from tensorwright._wire.schema import Message, parse
from tensorwright.dtypes import DataType, Map, String

_POINTER_BYTES = 8
_OBJECT_BYTES = 256
"""About what Python spends on a map's element or on a nested tensor, apart from its data."""
_FRAMING_BYTES = 2**16
"""Room for a message's header and annotations."""
_ANY_RANK = DecodeLimits(max_rank=64)


class _Header(NamedTuple):
    dims: Dims | None
    codecs: list[NumberCodec]
    plain_size: int
    plain_starts: list[bytes]
    """The prefixes after which a message is just the array's memory, of `plain_size` bytes."""


class Decoder:
    """Decodes messages of one format. The limits on size apply to all of them together."""

    __slots__ = ("_bytes", "_filled", "_format", "_limits")

    def __init__(self, format: Format, limits: DecodeLimits | None = None) -> None:
        self._format = format
        self._limits = DecodeLimits._or_default(limits)
        self._bytes = self._filled = 0

    def from_bytes(self, data: bytes | bytearray | memoryview) -> Record:
        """Decode a serialized message. The array may be an unaligned view of `data`."""
        if type(data) is not bytes:
            data = frozen(data)
        position = self._format.header_size(data)
        header = _read_header(self._format, data[:position]) if position else None
        if header and (record := self._in_place(header, data, position)):
            return record
        if len(data) > framing.MAX_VARINT_BYTES * self._limits.max_bytes + _FRAMING_BYTES:
            raise self._limits._exceeded("max_bytes", f"The message has {len(data):,} bytes")
        return self._parsed(parse(self._format.message_class, data), 0, len(data))

    def from_message(self, message: Message) -> Record:
        """Decode a parsed message of any pool."""
        return self._parsed(message, 0)

    def _in_place(self, header: _Header, data: bytes, position: int) -> Record | None:
        """Read the field after the header, unless the message has more to it than that."""
        dims, codecs, size, starts = header
        for start in starts:
            if len(start) + size == len(data) and data.startswith(start):
                self._limits._check_rank(len(dims or ()))
                self._spend(size)
                return codecs[0].dtype, np.ndarray(dims or (), codecs[0].element, data, len(start))
        for codec in codecs:
            if content := _last_field(data, position, codec.field.tag):
                self._limits._check_rank(len(dims or ()))
                return codec.dtype, self._numbers(codec, dims, content)
        return None

    def _parsed(self, message: Message, depth: int, message_size: int | None = None) -> Record:
        format = self._format
        code, dims = format.read_header(message, self._limits)
        dtype = format.type_of(code)
        field = format.typed_fields[dtype]
        raw, values = getattr(message, format.raw_field_name), getattr(message, field.name, ())
        if not raw:
            for name in _other_fields(format, dtype):
                if getattr(message, name, None):
                    raise DecodeError(f"The values of {dtype} belong in {field.name}, not {name}.")
        if dtype is String:
            return dtype, self._strings(dims, raw, values, message_size)
        if dtype is Map:
            if raw:
                raise DecodeError(f"A map's values belong in {field.name}, not in raw bytes.")
            return dtype, self._maps(dims, values, depth + 1)
        codec = number_codec(format, dtype, "raw" if raw else "typed")
        content = raw or (_packed(message, field.number) if values else b"")
        return dtype, self._numbers(codec, dims, content)

    def _numbers(self, codec: NumberCodec, dims: Dims | None, content: framing.Bytes) -> Array:
        count, itemsize = codec.count(content), codec.element.itemsize
        dims, size = self._shape(dims, count, itemsize)
        needed = bits.packed_size(size, codec.shared_bits) if codec.shared_bits else size
        if count == needed:
            return codec.decode(content, count, size).reshape(dims)
        if count > needed or codec.is_raw or not self._format.fills:
            raise _mismatch(dims, needed, count, codec.field.name)
        self._spend_on_fill((size - count) * itemsize)
        return _fill(codec.decode(content, count, size), np.zeros((), codec.element), dims)

    def _strings(
        self, dims: Dims | None, raw: bytes, values: Any, message_size: int | None
    ) -> Array:
        count = len(values)
        dims, size = self._shape(dims, count, _POINTER_BYTES)
        if not raw and count != size and (count > size or not self._format.fills):
            raise _mismatch(dims, size, count, self._format.typed_fields[String].name)
        self._spend(sum(map(len, values), len(raw)) if message_size is None else message_size)
        strings = self._format.split_strings(raw, size) if raw else values[:]
        array = np.fromiter(strings, object, len(strings))
        if array.size == size:
            return array.reshape(dims)
        repeated = (size - count) * len(strings[-1]) if strings else 0
        self._spend_on_fill((size - count) * _POINTER_BYTES + repeated)
        self._spend(repeated)
        return _fill(array, np.array(b"", object), dims)

    def _maps(self, dims: Dims | None, elements: Any, depth: int) -> Array:
        self._limits._check_depth(depth)
        dims, size = self._shape(dims, len(elements), _OBJECT_BYTES)
        if len(elements) != size:
            raise _mismatch(dims, size, len(elements), self._format.typed_fields[Map].name)

        def nested(name: str, message: Message) -> Record:
            self._spend(_OBJECT_BYTES + len(name))
            try:
                return self._parsed(message, depth)
            except DecodeError as error:
                raise with_context(f"Key {name!r:.60}", error) from None

        # Protobuf's maps have no order, and the runtime's differs from one process to the next.
        maps = (
            {name: nested(name, element.subtensors[name]) for name in sorted(element.subtensors)}
            for element in elements
        )
        return np.fromiter(maps, object, size).reshape(dims)

    def _shape(self, dims: Dims | None, count: int, itemsize: int) -> tuple[Dims, int]:
        """The shape and size of a tensor that lists `count` values. It counts towards the limit."""
        if dims is None:
            dims = () if count == 1 else (count,)
            self._limits._check_rank(len(dims))
        elif dims and min(dims) < 0:
            dims = self._infer(dims, count)
        size = math.prod(dims)
        if not size:
            if math.prod(filter(None, dims)) * itemsize >= 2**63:
                raise DecodeError(f"The shape {list(dims)} is too large for an array.")
            # Shape [10**9, 0] takes no memory here, but `tolist` would make a list for each row.
            self._spend_on_fill((math.prod(dims[: dims.index(0)]) - 1) * _POINTER_BYTES)
        self._spend(size * itemsize)
        return dims, size

    def _infer(self, dims: Dims, count: int) -> Dims:
        if min(dims) < -1 or not self._format.infers_shape:
            raise DecodeError(f"The shape {list(dims)} has a negative size.")
        rest = -math.prod(dims)
        if dims.count(-1) > 1 or not rest:
            raise DecodeError(f"The shape {list(dims)} is ambiguous: the values cannot settle -1.")
        if count % rest:
            raise DecodeError(f"{count:,} values do not make shape {list(dims)}.")
        return tuple(count // rest if dim == -1 else dim for dim in dims)

    def _spend(self, size: int) -> None:
        self._bytes += size
        self._limits._check_bytes(self._bytes)

    def _spend_on_fill(self, size: int) -> None:
        self._filled += size
        self._limits._check_fill(self._filled)


def frozen(data: Any) -> bytes:
    """A buffer's bytes, copied if someone could change them."""
    try:
        return data if type(data) is bytes else memoryview(data).tobytes()
    except (TypeError, ValueError):
        hint = " Parsed messages go to from_proto." if hasattr(data, "DESCRIPTOR") else ""
        raise InputError(f"Expected bytes, got a {type(data).__name__}.{hint}") from None


@lru_cache(maxsize=1024)
def _read_header(format: Format, data: bytes) -> _Header | None:
    """What a message that starts with `data` holds, if that is numbers."""
    try:
        code, dims = format.read_header(parse(format.message_class, data), _ANY_RANK)
        dtype = format.type_of(code)
    except DecodeError:
        return None  # A later field may override this one, so parse the whole message.
    if dtype._bits is None:
        return None
    codecs = [number_codec(format, dtype, "raw"), number_codec(format, dtype, "typed")]
    if dims is None or min(dims, default=1) < 1:
        return _Header(dims, codecs, 0, [])
    size = math.prod(dims) * dtype.numpy.itemsize
    return _Header(dims, codecs, size, [data + c.opening(size) for c in codecs if c.is_plain])


def _last_field(data: bytes, position: int, tag: bytes) -> memoryview | None:
    """The content of the field at `position`, if it has this tag and ends the message."""
    if not data.startswith(tag, position):
        return None
    try:
        size, start = framing.read_varint(data, position + len(tag))
    except DecodeError:
        return None
    usual = data[start - 1] != 0  # Neither a length of zero, nor one padded with zeros.
    return memoryview(data)[start:] if usual and start + size == len(data) else None


def _packed(message: Message, field_number: int) -> memoryview:
    """A typed field's values as packed bytes: far quicker than one by one, and exact for NaNs."""
    fields = framing.fields(message.SerializeToString())
    return next(content for number, _, content in fields if number == field_number)


@cache
def _other_fields(format: Format, dtype: type[DataType]) -> list[str]:
    names = {field.name for field in format.typed_fields.values()}
    return sorted(names - {format.typed_fields[dtype].name})


def _fill(values: Array, zero: Array, dims: Dims) -> Array:
    filled = np.empty(math.prod(dims), values.dtype)
    filled[: values.size] = values
    filled[values.size :] = values[-1:] if values.size else zero
    return filled.reshape(dims)


def _mismatch(dims: Dims, needed: int, count: int, field: str) -> DecodeError:
    return DecodeError(f"The shape {list(dims)} needs {needed:,} values; {field} has {count:,}.")
