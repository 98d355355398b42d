"""The signature of an ONNX graph."""

from collections.abc import Mapping
from typing import Any

import onnx
import onnx_ir as ir

from tensorwright._base.errors import Error, ModelError
from tensorwright._onnx.metadata import read_notes
from tensorwright._onnx.opaque_maps import reveal_maps
from tensorwright._onnx.protos import Skeleton
from tensorwright._onnx.type_protos import field_of
from tensorwright._tensor import Field, Signature
from tensorwright.dtypes._lookup import BY_NAME, stored_type


def metadata_of(model: ir.Model | Skeleton) -> Mapping[str, str]:
    """All of the model's metadata, ours included."""
    if isinstance(model, Skeleton):
        return {entry.key: entry.value for entry in model.proto.metadata_props}
    return model.metadata_props


def signature_of(model: ir.Model | Skeleton) -> Signature:
    """Describe the model's inputs and outputs, with the true types that its metadata records."""
    notes = read_notes(metadata_of(model))
    if isinstance(model, Skeleton):
        inputs, outputs = list(model.proto.graph.input), list(model.proto.graph.output)
        defaults = set()
    else:
        inputs = list(map(_declaration, model.graph.inputs))
        outputs = list(map(_declaration, dict.fromkeys(model.graph.outputs)))
        defaults = {value.name for value in model.graph.inputs if value.const_value is not None}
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


def _declaration(value: ir.Value) -> onnx.ValueInfoProto:
    declared = ir.serde.serialize_value(value)
    reveal_maps(declared.type)
    return declared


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
        _container=field._container,
    )
