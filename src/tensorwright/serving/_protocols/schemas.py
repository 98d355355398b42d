"""The parts from which protocols describe their JSON bodies: schemas, and example inputs."""

import math

from tensorwright import dtypes
from tensorwright._tensor.tensor import to_record
from tensorwright.serving._codecs.documents import Document
from tensorwright.serving._core import Servable, Tensors

STRING: Document = {"type": "string"}

_MAX_EXAMPLE_VALUES = 1024
_EXAMPLE_TYPES = {
    *(dtypes.Boolean, dtypes.String),
    *(dtypes.Int8, dtypes.Int16, dtypes.Int32, dtypes.Int64),
    *(dtypes.UInt8, dtypes.UInt16, dtypes.UInt32, dtypes.UInt64),
    *(dtypes.Float16, dtypes.BFloat16, dtypes.Float32, dtypes.Float64),
}


def object_of(required: list[str], **properties: object) -> Document:
    """The schema of an object with these properties."""
    return {"type": "object", "required": required, "properties": properties}


def array_of(items: object) -> Document:
    """The schema of an array."""
    return {"type": "array", "items": items}


def example_inputs(model: Servable) -> Tensors | None:
    """Inputs that the model accepts, unless they are too long to read or of unusual types."""
    fields = model.inputs.values()
    sizes = (math.prod(d for d in field.shape.dims or () if isinstance(d, int)) for field in fields)
    if sum(sizes) > _MAX_EXAMPLE_VALUES or any(
        field.dtype not in _EXAMPLE_TYPES for field in fields
    ):
        return None
    return {name: to_record(tensor) for name, tensor in model.signature.example().items()} or None
