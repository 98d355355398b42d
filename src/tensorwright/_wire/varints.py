"""Arrays to and from runs of varints, by way of a protobuf message that holds nothing else."""

from typing import Any

import numpy as np

from tensorwright._base.errors import DecodeError
from tensorwright._wire import framing
from tensorwright._wire.format import Array
from tensorwright._wire.schema import message_class, parse

_VALUES_TAG = framing.tag(1)
_CONTINUES = 0x80
"""Set in every byte of a varint but its last. So a number below this is its own encoding."""


def encode(values: Array) -> Array:
    """The bytes of a vector of integers as varints. Negative ones take ten bytes."""
    if values.itemsize == 1 and values.view(np.uint8).max(initial=0) < _CONTINUES:
        return values.view(np.uint8)
    field = _varints_class()(values=values.astype(np.uint64).tolist()).SerializeToString()
    start = framing.read_varint(field, len(_VALUES_TAG))[1] if field else 0
    return np.frombuffer(field, np.uint8, offset=start)


def count(encoded: Array) -> int:
    """How many varints a vector of bytes holds."""
    if encoded.size and encoded[-1] >= _CONTINUES:
        raise DecodeError("The last number among the values is cut short.")
    return int(np.count_nonzero(encoded < _CONTINUES))


def decode(encoded: Array, count: int) -> Array:
    """The values of a vector of bytes that holds exactly `count` varints, as unsigned integers."""
    if count == encoded.size:
        return encoded
    try:
        values = parse(_varints_class(), framing.delimited(_VALUES_TAG, encoded.tobytes())).values
    except DecodeError:
        raise DecodeError("A number among the values is longer than ten bytes.") from None
    # Protobuf 6 has no `__array__`, and is quicker to copy to a list than to iterate.
    return np.array(values if hasattr(values, "__array__") else values[:], np.uint64)


def _varints_class() -> Any:
    return message_class("tensorwright/_wire/protos/varints.proto", "tensorwright.wire.Varints")
