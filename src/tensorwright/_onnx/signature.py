"""The signature of an ONNX graph."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import onnx

from tensorwright._base.errors import Error, ModelError
from tensorwright._onnx.metadata import read_notes
from tensorwright._onnx.type_protos import field_of
from tensorwright._tensor import Field, Signature
from tensorwright.dtypes._lookup import BY_NAME, stored_type


def signature_of(
    inputs: Iterable[onnx.ValueInfoProto],
    outputs: Iterable[onnx.ValueInfoProto],
    metadata: Mapping[str, str],
    defaults: Collection[str] = (),
) -> Signature:
    """Describe a graph's inputs and outputs, with the true types that the metadata records.

    `defaults` names the inputs that have an initializer.
    """
    notes = read_notes(metadata)
    try:
        return Signature(
            [
                _field(value, notes, value.name in defaults or value.type.HasField("optional_type"))
                for value in inputs
            ],
            [_field(value, notes, False) for value in outputs],
        )
    except Error as error:
        raise ModelError(f"The model's signature is not valid. {error}") from error


def _field(
    value: onnx.ValueInfoProto, notes: Mapping[str, Mapping[str, Any]], optional: bool
) -> Field:
    name, field = value.name, field_of(value.name, value.type)
    dtype, shape, note = field.dtype, field.shape, notes.get(name, {})
    if "dtype" in note:
        dtype = BY_NAME.get(str(note["dtype"]), dtype)
        paired = not dtype.is_complex or shape.dims is None or shape.dims[-1:] == (2,)
        if dtype.name != note["dtype"] or stored_type(dtype) is not field.dtype or not paired:
            raise ModelError(f"The metadata calls {name!r} {note['dtype']}, but it is {field}.")
        shape = shape[:-1] if dtype.is_complex and shape.dims else shape
    return Field(
        name,
        dtype,
        shape,
        optional=optional,
        labels=note.get("labels"),
        categories=note.get("categories"),
        count=note["count"] if note.get("count") in notes else None,
        broadcasts=bool(note.get("broadcasts")),
        _container=field._container,
    )
