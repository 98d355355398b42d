"""Reading ONNX's type messages as fields."""

import onnx

from tensorwright._base.errors import ModelError
from tensorwright._base.shape import Dim
from tensorwright._tensor import Field
from tensorwright._tensor.field import Container
from tensorwright.dtypes import DataType, Variant
from tensorwright.dtypes._lookup import BY_ONNX_TYPE

# Exporters write these for "unknown", so two of them need not be the same size.
_NOT_NAMES = frozenset({"", "?", "-1", "None", "*"})


def field_of(name: str, declared: onnx.TypeProto) -> Field:
    """The field that ONNX's type describes."""
    match declared.WhichOneof("value"):
        case "tensor_type":
            tensor = declared.tensor_type
            dims = map(_dim, tensor.shape.dim) if tensor.HasField("shape") else None
            return Field(name, _element_type(name, tensor.elem_type), dims)
        case "sequence_type":
            container = Container("sequence", field_of(name, declared.sequence_type.elem_type))
        case "optional_type":
            container = Container("optional", field_of(name, declared.optional_type.elem_type))
        case "map_type":
            key = _element_type(name, declared.map_type.key_type)
            container = Container("map", field_of(name, declared.map_type.value_type), key)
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
