"""ONNX's `TensorProto`."""

import re
from collections.abc import Mapping

from tensorwright import dtypes
from tensorwright._base.errors import DecodeError
from tensorwright._wire.format import Dims, Format
from tensorwright._wire.limits import DecodeLimits
from tensorwright._wire.schema import Message
from tensorwright.dtypes import DataType
from tensorwright.dtypes._lookup import BY_ONNX_TYPE

_TYPED_FIELDS: dict[type[DataType], str] = {
    dtypes.String: "string_data",
    dtypes.Float32: "float_data",
    dtypes.Complex64: "float_data",
    dtypes.Float64: "double_data",
    dtypes.Complex128: "double_data",
    dtypes.Int64: "int64_data",
    dtypes.UInt32: "uint64_data",
    dtypes.UInt64: "uint64_data",
}
# The dimensions, the type, and perhaps the length of a short name.
_HEADER = re.compile(rb"(?:\x08[\x80-\xff]{0,9}[\0-\x7f]){0,64}\x10[\0-\x7f](?:\x42([\0-\x7f]))?")


class Onnx(Format):
    name = "onnx"
    proto_file = "tensorwright/_wire/protos/onnx.proto"
    message_name = "onnx.TensorProto"
    raw_field_name = "raw_data"
    default_encoding = "raw"
    annotations = ("name", "doc_string", "metadata_props")

    def type_codes(self) -> Mapping[type[DataType], int]:
        return {dtype: code for code, dtype in BY_ONNX_TYPE.items()}

    def typed_field_name(self, dtype: type[DataType]) -> str:
        return _TYPED_FIELDS.get(dtype, "int32_data")

    def write_header(self, code: int, dims: Dims) -> Message:
        return self.message_class(dims=dims, data_type=code)

    def read_header(self, message: Message, limits: DecodeLimits) -> tuple[int, Dims]:
        if message.data_location == message.EXTERNAL:
            raise DecodeError(
                "The tensor's data is in an external file. Load it into the message first, "
                "with onnx.external_data_helper.load_external_data_for_tensor."
            )
        if message.HasField("segment"):
            raise DecodeError("The message is one segment of a tensor; join the segments first.")
        limits._check_rank(len(message.dims))
        return message.data_type, tuple(message.dims)

    def header_size(self, data: bytes) -> int:
        match = _HEADER.match(data)
        return 0 if match is None else match.end() + ord(match[1] or b"\0")

    def packed_bits(self, dtype: type[DataType], raw: bool) -> int | None:
        return dtype._bits if dtype._bits in (2, 4) or (dtype._bits == 6 and raw) else None
