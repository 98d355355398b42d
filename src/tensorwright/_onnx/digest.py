"""A model's identity, for the tuning cache and for checkpoints, which must outlast upgrades.

A hash of its bytes would change with the habits of the library that writes them.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import onnx
import onnx_ir as ir

from tensorwright._onnx.skeleton import Skeleton
from tensorwright._onnx.weights import stream

_INCIDENTAL = frozenset({"doc_string", "producer_version", "value_info"})


def digest(model: ir.Model) -> str:
    """A hash of everything that bears on the model's results."""
    proto = Skeleton.of(model).proto
    proto.graph.ClearField("initializer")
    hashed = hashlib.sha256(" ".join(_words(proto)).encode())
    for name, value in sorted(model.graph.initializers.items()):
        if (weight := value.const_value) is not None:
            hashed.update(ascii((name, weight.dtype.value, weight.shape.numpy())).encode())
            if weight.dtype == ir.DataType.STRING:
                hashed.update(ascii([*weight.string_data()]).encode())  # type: ignore[attr-defined]
            else:
                for piece in stream(weight):
                    hashed.update(piece)
    return hashed.hexdigest()


def _words(message: Any) -> Iterator[str]:
    """Every field by number. One that holds its default counts as one that is absent."""
    if isinstance(message, onnx.TensorProto):
        yield hashlib.sha256(message.SerializeToString()).hexdigest()
        return
    for field, value in message.ListFields():
        if field.name in _INCIDENTAL:
            continue
        if field.message_type:
            items = value if field.is_repeated else [value]
            if field.name == "metadata_props":
                items = sorted(items, key=lambda entry: entry.key)
            for item in items:
                yield from (f"{field.number}{{", *_words(item), "}")
        elif field.is_repeated:
            yield f"{field.number}={list(value)!a}"
        elif field.containing_oneof or ascii(value) != ascii(field.default_value):
            yield f"{field.number}={value!a}"
