"""Hydrosphere's `ModelSignature`, in both versions, to plain records and back."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias

from tensorwright._base.errors import DecodeError, Error, InputError, listing, with_context
from tensorwright._base.shape import Dim
from tensorwright._wire.hydrosphere import Hydrosphere
from tensorwright._wire.limits import MAX_DEPTH, DecodeLimits
from tensorwright._wire.registry import FORMATS, format_named
from tensorwright._wire.schema import Message, message_class, message_name
from tensorwright.dtypes import DataType, Map

SignatureFormat: TypeAlias = Literal["hydrosphere2", "hydrosphere3"]

_BY_MESSAGE = {f.signature_name: f for f in FORMATS.values() if isinstance(f, Hydrosphere)}


class FieldRecord(NamedTuple):
    name: str
    dtype: type[DataType]
    dims: tuple[Dim, ...] | None
    fields: list[FieldRecord]
    profile: str | None


class SignatureRecord(NamedTuple):
    name: str
    inputs: list[FieldRecord]
    outputs: list[FieldRecord]


def signature_class(name: str) -> Any:
    """The package's own class for signatures in the format called `name`."""
    format = format_named(name)
    if not isinstance(format, Hydrosphere):
        names = listing(format.name for format in _BY_MESSAGE.values())
        raise InputError(f"The {name} format has no signatures. These do: {names}.")
    return message_class(format.signature_file, format.signature_name)


def signature_format(message: object) -> Hydrosphere:
    """The format of a signature from any library, known by its descriptor."""
    name = message_name(message)
    if name not in _BY_MESSAGE:
        raise InputError(f"Expected a message of type {listing(_BY_MESSAGE)}; got {name}.")
    return _BY_MESSAGE[name]


def encode_signature(record: SignatureRecord, name: str) -> bytes:
    """Serialize a signature in the format called `name`."""
    message = signature_class(name)()
    format = signature_format(message)
    try:
        message.signature_name = record.name
        _write_fields(message.inputs, record.inputs, format, 0)
        _write_fields(message.outputs, record.outputs, format, 0)
    except Error:
        raise
    except (TypeError, ValueError) as error:  # A name that is not Unicode, or a size past 2^63.
        raise InputError(f"The {name} format cannot hold this signature: {error}") from None
    serialized: bytes = message.SerializeToString()
    return serialized


def decode_signature(message: Message, limits: DecodeLimits | None) -> SignatureRecord:
    """Read a signature of any pool."""
    format, limits = signature_format(message), DecodeLimits._or_default(limits)
    inputs = _read_fields(message.inputs, format, limits, 0)
    outputs = _read_fields(message.outputs, format, limits, 0)
    return SignatureRecord(message.signature_name, inputs, outputs)


def _write_fields(target: Any, records: list[FieldRecord], format: Hydrosphere, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"Fields can be nested {MAX_DEPTH} deep at most.")
    for record in records:
        field = target.add(name=record.name)
        try:
            if record.fields:
                _write_fields(field.subfields.data, record.fields, format, depth + 1)
            else:
                field.dtype = format.code_of(record.dtype)
            if record.profile is not None:
                field.profile = _profile_number(field, record.profile)
        except Error as error:
            raise with_context(f"Field {record.name!r:.60}", error) from None
        if record.dims is not None:
            sizes = tuple(dim if isinstance(dim, int) else -1 for dim in record.dims)
            format.write_shape(field.shape, sizes)
            for axis, dim in enumerate(record.dims):
                if isinstance(dim, str) and format.names_dims:
                    field.shape.dim[axis].name = dim


def _read_fields(
    fields: Any, format: Hydrosphere, limits: DecodeLimits, depth: int
) -> list[FieldRecord]:
    limits._check_depth(depth)
    records: dict[str, FieldRecord] = {}
    for field in fields:
        if field.name in records:
            raise DecodeError(f"Two fields are called {field.name!r:.60}.")
        try:
            if field.HasField("subfields"):
                dtype: type[DataType] = Map
                nested = _read_fields(field.subfields.data, format, limits, depth + 1)
            else:
                dtype, nested = format.type_of(field.dtype), []
            dims = _read_dims(field, format, limits)
            records[field.name] = FieldRecord(field.name, dtype, dims, nested, _profile(field))
        except DecodeError as error:
            raise with_context(f"Field {field.name!r:.60}", error) from None
    return list(records.values())


def _read_dims(field: Message, format: Hydrosphere, limits: DecodeLimits) -> tuple[Dim, ...] | None:
    sizes = format.read_shape(field.shape, limits) if field.HasField("shape") else None
    if sizes is None:
        return None
    if min(sizes, default=0) < -1:
        raise DecodeError(f"The shape {list(sizes)} has a negative size other than -1.")
    names = [dim.name for dim in field.shape.dim] if format.names_dims else [""] * len(sizes)
    return tuple(
        size if size >= 0 else name or None for size, name in zip(sizes, names, strict=True)
    )


def _profiles(field: Message) -> dict[int, str]:
    values = field.DESCRIPTOR.fields_by_name["profile"].enum_type.values
    return {value.number: value.name.lower() for value in values if value.number}


def _profile(field: Message) -> str | None:
    if field.profile and field.profile not in _profiles(field):
        raise DecodeError(f"There is no data profile with number {field.profile}.")
    return _profiles(field)[field.profile] if field.profile else None


def _profile_number(field: Message, profile: str) -> int:
    numbers = {name: number for number, name in _profiles(field).items()}
    if profile not in numbers:
        raise InputError(f"The profile is one of {listing(numbers)}; got {profile!r:.60}.")
    return numbers[profile]
