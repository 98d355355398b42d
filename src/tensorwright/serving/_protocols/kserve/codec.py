"""The Open Inference Protocol's tensors: raw bytes, gRPC's typed contents, and JSON."""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorwright import dtypes
from tensorwright._base.errors import DecodeError, DTypeError, Error, listing
from tensorwright._tensor import Field
from tensorwright._tensor.incoming import Array, convert_array, object_array
from tensorwright._tensor.json_reader import JsonReader
from tensorwright._wire import DecodeLimits, Record, framing, varints
from tensorwright._wire.schema import Message
from tensorwright.dtypes import Boolean, DataType, String
from tensorwright.serving._codecs.documents import Document, member, read_document
from tensorwright.serving._codecs.messages import ProtoFile
from tensorwright.serving._codecs.streaming import Body, joined, tensor_value, write_document
from tensorwright.serving._codecs.tensors import check_name, naming_tensor

MESSAGES = ProtoFile("tensorwright/serving/_protocols/kserve/messages.proto", "inference")
INFERENCE_SERVICE = "/inference.GRPCInferenceService/"
HEADER_LENGTH = "inference-header-content-length"
"""The HTTP header that says where a body's JSON ends and its binary tensors start."""
BINARY_EXTENSION = "binary_tensor_data"

TYPES: dict[str, type[DataType]] = {
    "BOOL": Boolean,
    "UINT8": dtypes.UInt8,
    "UINT16": dtypes.UInt16,
    "UINT32": dtypes.UInt32,
    "UINT64": dtypes.UInt64,
    "INT8": dtypes.Int8,
    "INT16": dtypes.Int16,
    "INT32": dtypes.Int32,
    "INT64": dtypes.Int64,
    "FP16": dtypes.Float16,
    "BF16": dtypes.BFloat16,
    "FP32": dtypes.Float32,
    "FP64": dtypes.Float64,
    "BYTES": String,
}
DATATYPES = {dtype: datatype for datatype, dtype in TYPES.items()}

# Each type's field in InferTensorContents, and the type of that field's elements.
_CONTENTS: dict[type[DataType], tuple[str, type[DataType]]] = {
    Boolean: ("bool_contents", Boolean),
    **dict.fromkeys((dtypes.Int8, dtypes.Int16, dtypes.Int32), ("int_contents", dtypes.Int32)),
    **dict.fromkeys((dtypes.UInt8, dtypes.UInt16, dtypes.UInt32), ("uint_contents", dtypes.UInt32)),
    dtypes.Int64: ("int64_contents", dtypes.Int64),
    dtypes.UInt64: ("uint64_contents", dtypes.UInt64),
    dtypes.Float32: ("fp32_contents", dtypes.Float32),
    dtypes.Float64: ("fp64_contents", dtypes.Float64),
    String: ("bytes_contents", String),
}
_LENGTH = struct.Struct("<I")


def read_protos(
    tensors: Sequence[Message], raw: Sequence[bytes], limits: DecodeLimits
) -> dict[str, Record]:
    """Decode the tensors of a gRPC request or reply."""
    if raw and len(raw) != len(tensors):
        raise DecodeError(f"There are {len(tensors):,} tensors, but {len(raw):,} raw contents.")
    checker, records = _ShapeChecker(limits), dict[str, Record]()
    for position, tensor in enumerate(tensors):
        name, shape = tensor.name, tensor.shape[:]
        check_name(name, records)
        try:
            dtype, size = checker.check(tensor.datatype, shape)
            if not raw:
                array = _from_contents(dtype, tensor.contents)
            elif tensor.HasField("contents") and tensor.contents.ByteSize():
                raise DecodeError("It has both typed and raw contents; give one.")
            else:
                array = _from_raw(dtype, size, raw[position])
            records[name] = dtype, _shaped(array, shape, size)
        except Error as error:
            raise naming_tensor(name, error) from None
    return records


def write_protos(
    records: Mapping[str, Record], tensors: Message, raw: Message, *, typed: bool = False
) -> None:
    """Fill a gRPC message's two lists. If one type has no typed field, every tensor is raw."""
    typed = typed and all(dtype in _CONTENTS for dtype, _ in records.values())
    for name, (dtype, array) in records.items():
        tensor = tensors.add(name=name, datatype=_datatype(name, dtype), shape=array.shape)
        if typed:
            _fill_contents(tensor.contents, dtype, array.ravel())
        else:
            raw.append(_to_raw(dtype, array))


def split_body(
    body: bytes, header_length: bytes | str | None, limits: DecodeLimits | None = None
) -> tuple[Document, memoryview]:
    """An HTTP body's JSON, and the binary tensors after it."""
    if header_length is None:
        return read_document(body, limits), memoryview(b"")
    is_number = header_length.isascii() and header_length.isdigit() and len(header_length) < 20
    if not (is_number and 0 < int(header_length) <= len(body)):
        raise DecodeError(
            f"Expected {HEADER_LENGTH} to be from 1 to the body's {len(body):,} bytes; "
            f"got {header_length!r:.40}."
        )
    return read_document(body[: int(header_length)], limits), memoryview(body)[int(header_length) :]


def read_entries(entries: list[Any], binary: memoryview, limits: DecodeLimits) -> dict[str, Record]:
    """Decode the tensors of an HTTP request or reply."""
    checker, reader, records, used = (
        _ShapeChecker(limits),
        JsonReader(limits),
        dict[str, Record](),
        0,
    )
    for entry in entries:
        name = member(entry, "name", str)
        check_name(name, records)
        try:
            shape = member(entry, "shape", list)
            dtype, size = checker.check(member(entry, "datatype", str), shape)
            if "binary_data_size" in member(entry, "parameters", dict, {}):
                content = _binary_part(entry, binary[used:])
                array, used = _from_raw(dtype, size, content), used + len(content)
            elif "data" in entry:
                array = reader.read(entry["data"], dtype)[1]
            else:
                raise DecodeError("It has neither 'data' nor a 'binary_data_size' parameter.")
            records[name] = dtype, _shaped(array, shape, size)
        except Error as error:
            raise naming_tensor(name, error) from None
    if used != len(binary):
        raise DecodeError(f"The body has {len(binary) - used:,} bytes that belong to no tensor.")
    return records


def write_body(
    document: Document, key: str, records: Mapping[str, Record], binary: Iterable[str]
) -> tuple[Body, int | None]:
    """An HTTP body with tensors under `key`, and the length of its JSON if bytes follow that."""
    document[key], parts = [], []
    for name, (dtype, array) in records.items():
        entry: Document = {"name": name, "datatype": _datatype(name, dtype), "shape": array.shape}
        if name in binary:
            parts.append(_to_raw(dtype, array))
            entry["parameters"] = {"binary_data_size": len(parts[-1])}
        else:
            entry["data"] = tensor_value((dtype, array.ravel()))
        document[key].append(entry)
    if not parts:
        return write_document(document), None
    head = joined(write_document(document))
    return b"".join((head, *parts)), len(head)


def read_raw_input(field: Field, content: bytes) -> Record:
    """A body that is nothing but one input's bytes. Its length settles the one open size."""
    _datatype(field.name, field.dtype)
    dims = [None] if field.shape.dims is None else field.shape.dims
    if field.dtype is String:
        return String, object_array([content]).reshape([1] * len(dims))
    fixed = [dim for dim in dims if isinstance(dim, int)]
    each = math.prod(fixed) * field.dtype.numpy.itemsize
    # Beside another open size, the first counts rows, and Triton takes such a request as one row.
    open_axes = [axis for axis, dim in enumerate(dims) if not isinstance(dim, int)]
    if len(open_axes) > 1 + (open_axes[:1] == [0]):
        raise DecodeError(f"The length of a raw request cannot settle the shape of {field}.")
    shape = [dim if isinstance(dim, int) else 1 for dim in dims]
    if open_axes:
        shape[open_axes[-1]] = len(content) // max(each, 1)
    return field.dtype, _from_raw(field.dtype, math.prod(shape), content).reshape(shape)


class _ShapeChecker:
    """Checks each tensor's type and shape, and their total size, before any is allocated."""

    __slots__ = ("_bytes", "_limits")

    def __init__(self, limits: DecodeLimits) -> None:
        self._limits, self._bytes = limits, 0

    def check(self, datatype: str, shape: list[Any]) -> tuple[type[DataType], int]:
        dtype = TYPES.get(datatype)
        if dtype is None:
            known = listing(TYPES, len(TYPES))
            raise DecodeError(f"There is no datatype {datatype!r:.40}. They are {known}.")
        self._limits._check_rank(len(shape))
        for dim in shape:
            if type(dim) is not int or not 0 <= dim < 2**63:
                raise DecodeError(f"A shape's sizes are integers of 0 or more; got {dim!r:.40}.")
        size = math.prod(shape)
        # Shape [10**9, 0] holds no bytes, but a model may allocate for each row, so count rows.
        self._bytes += (size or math.prod(filter(None, shape))) * dtype.numpy.itemsize
        if self._bytes > self._limits.max_bytes:
            raise self._limits._exceeded("max_bytes", f"The shape {shape} needs too many bytes")
        return dtype, size


def _datatype(name: str, dtype: type[DataType]) -> str:
    if dtype not in DATATYPES:
        raise DTypeError(
            f"Tensor {name!r} is {dtype}, which the Open Inference Protocol has no type for. "
            "Leave it out, or use TensorFlow Serving's protocol."
        )
    return DATATYPES[dtype]


def _shaped(array: Array, shape: list[int], size: int) -> Array:
    if array.size != size:
        raise DecodeError(f"The shape {shape} needs {size:,} values; there are {array.size:,}.")
    if array.ndim > 1 and size and list(array.shape) != shape:
        raise DecodeError(f"The shape is {shape}, but the data is nested as {list(array.shape)}.")
    return array.reshape(shape)


def _binary_part(entry: Document, rest: memoryview) -> memoryview:
    length = member(entry["parameters"], "binary_data_size", int)
    if entry.get("data") is not None:
        raise DecodeError("It has both 'data' and a 'binary_data_size' parameter; give one.")
    if not 0 <= length <= len(rest):
        raise DecodeError(f"Its binary_data_size is {length}, but {len(rest):,} bytes remain.")
    return rest[:length]


def _from_raw(dtype: type[DataType], size: int, content: framing.Bytes) -> Array:
    if dtype is String:
        return _split_strings(bytes(content), size)
    if len(content) != size * dtype.numpy.itemsize:
        raise DecodeError(
            f"Its shape needs {size * dtype.numpy.itemsize:,} bytes of {dtype}; "
            f"there are {len(content):,}."
        )
    if dtype is Boolean:
        booleans: Array = np.frombuffer(content, np.uint8) != 0
        return booleans
    return np.frombuffer(content, dtype.numpy)


def _split_strings(content: bytes, size: int) -> Array:
    strings, position = list[bytes](), 0
    while len(strings) < size and position + _LENGTH.size <= len(content):
        start = position + _LENGTH.size
        position = start + _LENGTH.unpack_from(content, position)[0]
        strings.append(content[start:position])
    if len(strings) != size or position != len(content):
        raise DecodeError(
            f"Its {len(content):,} bytes are not {size:,} strings, each after a 4-byte length."
        )
    return object_array(strings)


def _to_raw(dtype: type[DataType], array: Array) -> bytes:
    if dtype is String:
        return b"".join([_LENGTH.pack(len(string)) + string for string in array.flat])
    return array.tobytes()


def _from_contents(dtype: type[DataType], contents: Message) -> Array:
    if dtype not in _CONTENTS and contents.ByteSize():
        raise DecodeError(f"{DATATYPES[dtype]} has no typed field; send it as raw contents.")
    field, element = _CONTENTS.get(dtype, ("", dtype))
    filled = [descriptor.name for descriptor, _ in contents.ListFields()]
    if wrong := [name for name in filled if name != field]:
        raise DecodeError(f"The values of {DATATYPES[dtype]} belong in {field}, not {wrong[0]}.")
    if not filled:
        return np.empty(0, dtype.numpy)
    if dtype is String:
        return object_array(contents.bytes_contents[:])
    # Reading the packed bytes is far quicker than reading values one by one, and exact for NaNs.
    packed = next(framing.fields(contents.SerializeToString()))[2]
    if dtype.is_floating_point:
        return np.frombuffer(packed, dtype.numpy)
    encoded = np.frombuffer(packed, np.uint8)
    values = varints.decode(encoded, varints.count(encoded)).astype(element.numpy)
    return convert_array(values, element, dtype)


def _fill_contents(contents: Message, dtype: type[DataType], values: Array) -> None:
    field = _CONTENTS[dtype][0]
    if dtype is String:
        contents.bytes_contents.extend(values.tolist())
    elif values.size:
        packed = values if dtype.is_floating_point or dtype is Boolean else varints.encode(values)
        tag = framing.tag(contents.DESCRIPTOR.fields_by_name[field].number)
        contents.MergeFromString(framing.delimited(tag, packed.tobytes()))
