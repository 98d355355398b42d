"""Hydrosphere Serving's tensors: version 2's `TensorProto` and version 3's `Tensor`."""

from collections.abc import Mapping
from typing import ClassVar

from tensorwright._base.errors import DecodeError
from tensorwright._wire.format import Dims
from tensorwright._wire.limits import DecodeLimits
from tensorwright._wire.schema import Message, has_unknown_field
from tensorwright._wire.tensorflow import TensorFlowLayout
from tensorwright.dtypes import DataType, Map, UInt64


class Hydrosphere(TensorFlowLayout):
    """What both versions share. Their readers ignore the raw field."""

    default_encoding = "typed"
    infers_shape = True
    signature_file: ClassVar[str]
    signature_name: ClassVar[str]
    names_dims: ClassVar[bool]

    def type_codes(self) -> Mapping[type[DataType], int]:
        known = self.message_class.DESCRIPTOR.fields_by_name["dtype"].enum_type
        # After this type the two projects gave the same numbers to different types.
        last_shared = super().type_codes()[UInt64]
        shared = {
            dtype: code
            for dtype, code in super().type_codes().items()
            if code <= last_shared and code in known.values_by_number
        }
        return {**shared, Map: known.values_by_name["DT_MAP"].number}


class Hydrosphere2(Hydrosphere):
    name = "hydrosphere2"
    proto_file = "tensorwright/_wire/protos/hydrosphere2.proto"
    message_name = "hydrosphere.tensorflow.TensorProto"
    raw_field_name = "tensor_content"
    signature_file = "tensorwright/_wire/protos/hydrosphere2_contract.proto"
    signature_name = "hydrosphere.contract.ModelSignature"
    names_dims = True


class Hydrosphere3(Hydrosphere):
    name = "hydrosphere3"
    proto_file = signature_file = "tensorwright/_wire/protos/hydrosphere3.proto"
    message_name = "hydrosphere.serving.contract.Tensor"
    raw_field_name = "binary_val"
    signature_name = "hydrosphere.serving.contract.ModelSignature"
    names_dims = False

    def write_shape(self, shape: Message, dims: Dims) -> None:
        shape.SetInParent()
        shape.dims.extend(dims)

    def read_shape(self, shape: Message, limits: DecodeLimits) -> Dims:
        limits._check_rank(len(shape.dims))
        if not shape.dims and has_unknown_field(shape, 2):
            raise DecodeError(
                f"The shape is laid out as in tensorflow and hydrosphere2, not {self.name}."
            )
        return tuple(shape.dims)
