"""TensorFlow Serving's JSON: tensors in its REST API, and signatures in its metadata."""

import base64
from collections.abc import Mapping
from functools import partial
from typing import Any

import orjson

from tensorwright._base.errors import Error
from tensorwright._tensor import Field, Signature
from tensorwright._tensor.incoming import object_array
from tensorwright._tensor.json_reader import JsonReader
from tensorwright._tensor.json_writer import write_json
from tensorwright._wire import FORMATS, DecodeLimits, Record
from tensorwright.dtypes import String, Variant
from tensorwright.dtypes._lookup import BY_PROTO_TYPE
from tensorwright.serving._codecs.documents import Document, member
from tensorwright.serving._codecs.messages import ProtoFile
from tensorwright.serving._codecs.streaming import tensor_value
from tensorwright.serving._codecs.tensors import check_name, naming_tensor

MESSAGES = ProtoFile(
    "tensorwright/serving/_protocols/tensorflow/messages.proto", "tensorflow.serving"
)
PREDICTION_SERVICE = "/tensorflow.serving.PredictionService/"
DEFAULT_SIGNATURE = "serving_default"


def read_columns(
    columns: Mapping[str, Any], fields: Mapping[str, Field], limits: DecodeLimits
) -> dict[str, Record]:
    """Decode named JSON values, each as its field says."""
    reader, records = JsonReader(limits), dict[str, Record]()
    for name, value in columns.items():
        check_name(name, records)
        try:
            records[name] = reader.read(value, fields.get(name))
        except Error as error:
            raise naming_tensor(name, error) from None
    return records


def is_named(value: object, fields: Mapping[str, Field]) -> bool:
    """Whether a JSON value holds tensors by name, or is itself the only field's value."""
    if type(value) is not dict:
        return False
    if len(fields) != 1 or value.keys() == fields.keys():
        return True
    (field,) = fields.values()
    return not (field.dtype._kind == "object" or (field.dtype is String and "b64" in value))


def write_value(name: str, record: Record) -> object:
    """A tensor's JSON, with NaN and infinities bare, and base64 where the name asks for it."""
    return tensor_value(record, partial(_text, name))


def _text(name: str, record: Record) -> bytes:
    dtype, array = record
    if dtype is String and name.endswith("_bytes"):
        encoded = object_array([{"b64": base64.b64encode(s).decode()} for s in array.flat])
        return orjson.dumps(encoded.reshape(array.shape).tolist())
    try:
        text = write_json(record)
    except Error as error:
        raise naming_tensor(name, error) from None
    return text.replace(b'"', b"") if dtype._kind in ("float", "complex") else text


def write_signature(signature: Signature) -> Document:
    """A `SignatureDef`. A type that TensorFlow lacks is called a variant."""
    types = _type_enum().values_by_number

    def info(field: Field) -> Document:
        dims = [
            {"size": str(dim if isinstance(dim, int) else -1), "name": ""}
            for dim in field.shape.dims or ()
        ]
        code = field.dtype.proto_type if field.dtype in BY_PROTO_TYPE.values() else None
        return {
            "name": f"{field.name}:0",
            "dtype": types[code or Variant.proto_type].name,
            "tensor_shape": {"dim": dims, "unknown_rank": field.shape.rank is None},
        }

    return {
        "inputs": {name: info(field) for name, field in signature.inputs.items()},
        "outputs": {name: info(field) for name, field in signature.outputs.items()},
        "method_name": "tensorflow/serving/predict",
    }


def read_signature(document: Document, name: str) -> Signature:
    """Read a `SignatureDef`. Its maps have no order, so the fields are sorted by name."""
    types = _type_enum().values_by_name

    def field(name: str, info: object) -> Field:
        shape = member(info, "tensor_shape", dict, {})
        sizes = [member(dim, "size", str, "0") for dim in member(shape, "dim", list, [])]
        dims = [int(size) if size.isdecimal() else None for size in sizes]
        code = types.get(member(info, "dtype", str, ""))
        return Field(
            name,
            BY_PROTO_TYPE.get(code.number if code else 0, Variant),
            None if shape.get("unknown_rank") else dims,
        )

    inputs, outputs = (
        [field(*item) for item in sorted(member(document, side, dict, {}).items())]
        for side in ("inputs", "outputs")
    )
    return Signature(inputs, outputs, name=name)


def _type_enum() -> Any:
    return FORMATS["tensorflow"].message_class.DESCRIPTOR.fields_by_name["dtype"].enum_type
