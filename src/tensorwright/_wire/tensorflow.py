"""TensorFlow's `TensorProto`, and the layout that Hydrosphere took from it."""

from collections.abc import Mapping

from tensorwright import dtypes
from tensorwright._base.errors import DecodeError
from tensorwright._wire import framing
from tensorwright._wire.format import Dims, Format
from tensorwright._wire.limits import DecodeLimits
from tensorwright._wire.schema import Message, has_unknown_field
from tensorwright.dtypes import DataType
from tensorwright.dtypes._lookup import BY_PROTO_TYPE

_TYPED_FIELDS: dict[type[DataType], str] = {
    dtypes.Boolean: "bool_val",
    dtypes.String: "string_val",
    dtypes.Float16: "half_val",
    dtypes.BFloat16: "half_val",
    dtypes.Float32: "float_val",
    dtypes.Float64: "double_val",
    dtypes.Complex64: "scomplex_val",
    dtypes.Complex128: "dcomplex_val",
    dtypes.Int64: "int64_val",
    dtypes.UInt32: "uint32_val",
    dtypes.UInt64: "uint64_val",
    dtypes.Map: "map_val",
}
_TYPE_TAG, _SHAPE_TAG = 0x08, 0x12


class TensorFlowLayout(Format):
    """The type in field 1, a shape message in field 2, and TensorFlow's typed fields."""

    def type_codes(self) -> Mapping[type[DataType], int]:
        return {dtype: code for code, dtype in BY_PROTO_TYPE.items() if dtype._kind != "object"}

    def typed_field_name(self, dtype: type[DataType]) -> str:
        return _TYPED_FIELDS.get(dtype, "int_val" if dtype._kind == "int" else "float8_val")

    def write_header(self, code: int, dims: Dims) -> Message:
        message = self.message_class(dtype=code)
        self.write_shape(message.tensor_shape, dims)
        return message

    def read_header(self, message: Message, limits: DecodeLimits) -> tuple[int, Dims | None]:
        if message.HasField("tensor_shape"):
            return message.dtype, self.read_shape(message.tensor_shape, limits)
        if has_unknown_field(message, _SHAPE_TAG >> 3):
            raise DecodeError(f"The message is laid out like the onnx format, not {self.name}.")
        return message.dtype, None

    def header_size(self, data: bytes) -> int:
        usual = len(data) > 3 and data[0] == _TYPE_TAG and data[2] == _SHAPE_TAG
        return 4 + data[3] if usual and data[1] | data[3] < 0x80 else 0

    def write_shape(self, shape: Message, dims: Dims) -> None:
        """Fill an empty shape message."""
        shape.SetInParent()
        for size in dims:
            shape.dim.add(size=size)

    def read_shape(self, shape: Message, limits: DecodeLimits) -> Dims | None:
        """The sizes in a shape message, or `None` if its rank is unknown."""
        limits._check_rank(len(shape.dim))
        if not shape.dim and has_unknown_field(shape, 1):
            raise DecodeError(f"The shape is laid out as in hydrosphere3, not {self.name}.")
        if shape.unknown_rank and shape.dim:
            raise DecodeError("The shape has dimensions, yet says that its rank is unknown.")
        return None if shape.unknown_rank else tuple([dim.size for dim in shape.dim])


class TensorFlow(TensorFlowLayout):
    name = "tensorflow"
    proto_file = "tensorwright/_wire/protos/tensorflow.proto"
    message_name = "tensorflow.TensorProto"
    raw_field_name = "tensor_content"
    default_encoding = "raw"
    fills = True

    def read_header(self, message: Message, limits: DecodeLimits) -> tuple[int, Dims]:
        code, dims = super().read_header(message, limits)
        return code, dims or ()

    def split_strings(self, raw: bytes, count: int) -> list[bytes]:
        """TensorFlow's C++ writes every length as a varint, then every string."""
        problem = DecodeError(
            f"The {len(raw):,} bytes of tensor_content are not {count:,} strings."
        )
        if count > len(raw):
            raise problem
        sizes, position = [], 0
        try:
            for _ in range(count):
                size, position = framing.read_varint(raw, position)
                sizes.append(size)
        except DecodeError:
            raise problem from None
        if position + sum(sizes) != len(raw):
            raise problem
        return [raw[position : (position := position + size)] for size in sizes]
