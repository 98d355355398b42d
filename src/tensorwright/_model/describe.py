"""The signature of an ONNX graph."""

from collections.abc import Mapping
from typing import Any

import onnx
import onnx_ir as ir

from tensorwright._errors import Error, ModelError
from tensorwright._model.boundary import read_notes, stored_type
from tensorwright._model.opaque_maps import reveal_maps
from tensorwright._shape import Dim
from tensorwright._tensor import Field, Signature
from tensorwright._tensor.field import Container
from tensorwright.dtypes import DataType, Variant
from tensorwright.dtypes._lookup import BY_NAME, BY_ONNX_TYPE

# Exporters write these for "unknown", so two of them need not be the same size.
_NOT_NAMES = frozenset({"", "?", "-1", "None", "*"})


def signature_of(model: ir.Model) -> Signature:
    """Describe the model's inputs and outputs, with the true types that its metadata records."""
    notes = read_notes(model.metadata_props)
    graph = model.graph
    try:
        return Signature(
            [_field(value, notes, is_input=True) for value in graph.inputs],
            [_field(value, notes, is_input=False) for value in dict.fromkeys(graph.outputs)],
        )
    except Error as error:
        raise ModelError(f"The model's signature is not valid. {error}") from error


def _field(value: ir.Value, notes: Mapping[str, Mapping[str, Any]], *, is_input: bool) -> Field:
    name = value.name or ""
    declared = ir.serde.serialize_value(value).type
    reveal_maps(declared)
    field = _declared(name, declared)
    dtype, shape, note = field.dtype, field.shape, notes.get(name, {})
    if "dtype" in note:
        dtype = BY_NAME.get(str(note["dtype"]), dtype)
        paired = not dtype.is_complex or shape.dims is None or shape.dims[-1:] == (2,)
        if dtype.name != note["dtype"] or stored_type(dtype) is not field.dtype or not paired:
            raise ModelError(f"The metadata calls {name!r} {note['dtype']}, but it is {field}.")
        shape = shape[:-1] if dtype.is_complex and shape.dims else shape
    optional = value.const_value is not None or declared.HasField("optional_type")
    return Field(
        name,
        dtype,
        shape,
        optional=is_input and optional,
        labels=note.get("labels"),
        _container=field._container,
    )


def _declared(name: str, declared: onnx.TypeProto) -> Field:
    match declared.WhichOneof("value"):
        case "tensor_type":
            tensor = declared.tensor_type
            dims = map(_dim, tensor.shape.dim) if tensor.HasField("shape") else None
            return Field(name, _element_type(name, tensor.elem_type), dims)
        case "sequence_type":
            container = Container("sequence", _declared(name, declared.sequence_type.elem_type))
        case "optional_type":
            container = Container("optional", _declared(name, declared.optional_type.elem_type))
        case "map_type":
            key = _element_type(name, declared.map_type.key_type)
            container = Container("map", _declared(name, declared.map_type.value_type), key)
        case other:
            raise ModelError(
                f"{name!r} has {other or 'no type'}; expected a tensor, sequence, map or optional."
            )
    return Field(name, Variant, (), _container=container)


def _element_type(name: str, number: int) -> type[DataType]:
    if number not in BY_ONNX_TYPE:
        raise ModelError(f"{name!r} has the unknown element type {number}.")
    return BY_ONNX_TYPE[number]


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in _NOT_NAMES else dim.dim_param
