"""Between specs and the declared types of inputs and outputs. This module imports onnx."""

import onnx

from tensorwright._base.shape import Shape
from tensorwright._primitives.spec import Spec
from tensorwright._tensor import Field
from tensorwright._tensor.field import Container
from tensorwright.dtypes import Float32, Variant
from tensorwright.dtypes._lookup import stored_type

_USUAL_VARIANT = Container("sequence", Field("", Float32))


def spec_of(field: Field) -> Spec:
    """What a field says of a value."""
    return Spec(field.dtype, field.shape.dims, container=field._container, labels=field.labels)


def declare(spec: Spec) -> onnx.TypeProto:
    """The ONNX type that stands for a value."""
    if spec.dtype is not Variant:
        dims = (spec.shape + Shape([2]) if spec.dtype.is_complex else spec.shape).dims
        return onnx.helper.make_tensor_type_proto(stored_type(spec.dtype).onnx_type or 0, dims)
    container = spec.container or _USUAL_VARIANT
    element = declare(spec_of(container.element))
    if container.key:
        return onnx.helper.make_map_type_proto(container.key.onnx_type or 0, element)
    if container.kind == "sequence":
        return onnx.helper.make_sequence_type_proto(element)
    return onnx.helper.make_optional_type_proto(element)
