"""Arrays to and from runs of varints: by the protobuf runtime, until compiled loops pay off."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorwright._base.errors import DecodeError
from tensorwright._wire import framing
from tensorwright._wire.format import Array
from tensorwright._wire.schema import message_class, parse

if TYPE_CHECKING:
    from tensorwright._wire.varint_kernels import VarintKernels

_SHORT_RUN = 32
"""Below this many values, calling a compiled loop costs more than it saves."""
_BREAK_EVEN = 500_000
"""The runtime takes about as long over this many values as compiling the loops does."""
_VALUES_TAG = framing.tag(1)


class _Accelerator:
    """Compiles the loops once a process has spent about their price on the slower way."""

    def __init__(self) -> None:
        self._kernels: VarintKernels | None = None
        self._values_seen = 0
        self._attempt = threading.Lock()  # Taken once, for good: other threads do not wait.

    def kernels_for(self, count: int) -> VarintKernels | None:
        if count < _SHORT_RUN:
            return None
        self._values_seen += count
        if self._values_seen >= _BREAK_EVEN and self._attempt.acquire(blocking=False):
            try:
                from tensorwright._wire.varint_kernels import VarintKernels

                self._kernels = VarintKernels()
            except (ImportError, OSError, RuntimeError):
                return None
        return self._kernels


_accelerator = _Accelerator()


def encode(values: Array) -> Array:
    """The bytes of a vector of integers as varints. Negative ones take ten bytes."""
    if values.itemsize == 1 and values.view(np.uint8).max(initial=0) < 0x80:
        return values.view(np.uint8)
    wide = np.ascontiguousarray(values if values.itemsize == 8 else values.astype(np.int64))
    if kernels := _accelerator.kernels_for(wide.size):
        return kernels.encode(wide.view(np.uint64))
    field = _varints_class()(values=wide.view(np.uint64).tolist()).SerializeToString()
    start = framing.read_varint(field, len(_VALUES_TAG))[1] if field else 0
    return np.frombuffer(field, np.uint8, offset=start)


def count(encoded: Array) -> int:
    """How many varints a vector of bytes holds."""
    if encoded.size and encoded[-1] >= 0x80:
        raise DecodeError("The last number among the values is cut short.")
    return int(np.count_nonzero(encoded < 0x80))


def decode(encoded: Array, count: int) -> Array:
    """The values of a vector of bytes that holds exactly `count` varints, as unsigned integers."""
    if count == encoded.size:
        return encoded
    values = np.empty(count, np.uint64)
    kernels = _accelerator.kernels_for(count)
    done, used = kernels.decode(encoded, values) if kernels else (0, 0)
    rest = parse(_varints_class(), framing.delimited(_VALUES_TAG, encoded[used:].tobytes())).values
    values[done:] = rest if hasattr(rest, "__array__") else rest[:]  # Protobuf 6 has no __array__.
    return values


def _varints_class() -> Any:
    return message_class("tensorwright/_wire/protos/varints.proto", "tensorwright.wire.Varints")
