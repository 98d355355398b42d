"""`Format`: what the encoder and the decoder need to know about one kind of tensor message."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

from numpy.typing import NDArray

from tensorwright._base.errors import DecodeError, DTypeError
from tensorwright._base.forks import cached_property
from tensorwright._wire import framing
from tensorwright._wire.limits import DecodeLimits
from tensorwright._wire.schema import Message, message_class
from tensorwright.dtypes import DataType

Array: TypeAlias = NDArray[Any]
Dims: TypeAlias = tuple[int, ...]
Encoding: TypeAlias = Literal["raw", "typed"]
Record: TypeAlias = tuple[type[DataType], Array]
"""A tensor's type and elements. Strings are `bytes`, and a map's elements are dicts of records."""


class ValueField(NamedTuple):
    """A field that holds elements."""

    name: str
    number: int
    tag: bytes
    varint: str | None
    """The NumPy type that protobuf gives the field's varints; `None` if it holds plain bytes."""


class Format(ABC):
    """A tensor message: a header of type and shape, and elements in a raw or a typed field."""

    name: ClassVar[str]
    proto_file: ClassVar[str]
    message_name: ClassVar[str]
    raw_field_name: ClassVar[str]
    default_encoding: ClassVar[Encoding]
    """What every reader of the format understands."""
    fills: ClassVar[bool] = False
    """Whether the last typed value stands for those that are missing."""
    infers_shape: ClassVar[bool] = False
    """Whether the number of values settles a size of -1."""
    annotations: ClassVar[tuple[str, ...]] = ()
    """Fields that say nothing about the value, and so survive when a message is refilled."""

    @abstractmethod
    def type_codes(self) -> Mapping[type[DataType], int]:
        """The number of each type that the format carries."""

    @abstractmethod
    def typed_field_name(self, dtype: type[DataType]) -> str:
        """The typed field for one of those types."""

    @abstractmethod
    def write_header(self, code: int, dims: Dims) -> Message:
        """A message with this type and shape, and no elements."""

    @abstractmethod
    def read_header(self, message: Message, limits: DecodeLimits) -> tuple[int, Dims | None]:
        """A message's type number and shape; `None` leaves the shape to the number of values."""

    @abstractmethod
    def header_size(self, data: bytes) -> int:
        """Where the elements' field starts if `data` begins in the usual way, else 0."""

    def packed_bits(self, dtype: type[DataType], raw: bool) -> int | None:
        """The width of elements that share bytes, or `None` where each has its own."""
        return None

    def split_strings(self, raw: bytes, count: int) -> list[bytes]:
        """Read `count` strings from the raw field."""
        raise DecodeError(f"The {self.name} format holds no strings in {self.raw_field_name}.")

    def code_of(self, dtype: type[DataType]) -> int:
        """The number of `dtype`, or a `DTypeError` if the format lacks it."""
        if dtype not in self._codes:
            raise DTypeError(
                f"The {self.name} format cannot carry {dtype}. "
                f"Use another format, or one of its types: {', '.join(map(str, self._codes))}."
            )
        return self._codes[dtype]

    def type_of(self, code: int) -> type[DataType]:
        """The type with this number, or a `DecodeError`."""
        if code not in self._types:
            problem = f"type number {code}, which names no tensor data" if code else "no data type"
            raise DecodeError(f"The message has {problem}. Is it in the {self.name} format?")
        return self._types[code]

    @cached_property
    def message_class(self) -> Any:
        """The package's own class for the message."""
        return message_class(self.proto_file, self.message_name)

    @cached_property
    def raw_field(self) -> ValueField:
        """The field that holds elements as little-endian bytes."""
        return self._field(self.raw_field_name)

    @cached_property
    def typed_fields(self) -> Mapping[type[DataType], ValueField]:
        """The typed field of each type."""
        return {dtype: self._field(self.typed_field_name(dtype)) for dtype in self._codes}

    @cached_property
    def _codes(self) -> Mapping[type[DataType], int]:
        return self.type_codes()

    @cached_property
    def _types(self) -> Mapping[int, type[DataType]]:
        return {code: dtype for dtype, code in self._codes.items()}

    def _field(self, name: str) -> ValueField:
        field = self.message_class.DESCRIPTOR.fields_by_name[name]
        varint = {
            field.TYPE_BOOL: "bool",
            field.TYPE_INT32: "int32",
            field.TYPE_INT64: "int64",
            field.TYPE_UINT32: "uint32",
            field.TYPE_UINT64: "uint64",
        }.get(field.type)
        return ValueField(name, field.number, framing.tag(field.number), varint)
