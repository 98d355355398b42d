"""Move a vector's worth of records between memory and one register for each field."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorwright._compiler.llvm.assembly import Register
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import BOOL, CACHE_LINE
from tensorwright._compiler.loops.kernel_spec import Stream

_BYTE = np.dtype(np.uint8)


def read(stream: Stream, field: int, address: Register, stride: Register, lanes: int) -> Register:
    """Load one field of `lanes` records, touching nothing past the last field in use."""
    code, step = address.code, stream.step
    stored = _BYTE if stream.dtype == BOOL else stream.dtype
    if lanes == 1:
        value = code.load(address + field * stored.itemsize, stored)
    elif step is None:
        scalars = [code.load(address + stride * lane, stored) for lane in range(lanes)]
        value = code.vector(scalars, lanes)
    else:
        # The other fields make the same load, which LLVM then does once.
        records = code.load(address, stored, (lanes - 1) * step + stream.fields)
        value = records.shuffled(range(field, lanes * step, step))
    return cast(value, stream.dtype)


def prefetch(address: Register, size: int) -> None:
    """Start fetching `size` bytes. It is only a hint, so they need not exist."""
    for offset in range(0, size, CACHE_LINE):
        address.code.prefetch(address + offset)


def write(stream: Stream, fields: Sequence[Register], address: Register, stride: Register) -> None:
    """Store every field of the records."""
    code, lanes = address.code, fields[0].lanes
    if stream.dtype == BOOL:
        fields = [cast(field, _BYTE) for field in fields]
    if lanes == 1:
        for position, field in enumerate(fields):
            code.store(address + position * field.dtype.itemsize, field)
    elif stream.step is None:
        for lane in range(lanes):
            code.store(address + stride * lane, fields[0].lane(lane))
    else:
        code.store(address, _interleaved(fields))


def _interleaved(fields: Sequence[Register]) -> Register:
    lanes = fields[0].lanes
    order = [field * lanes + lane for lane in range(lanes) for field in range(len(fields))]
    if len(fields) <= 2:
        return fields[0].shuffled(order, fields[-1])
    front = fields[0].shuffled(range(2 * lanes), fields[1])
    return front.shuffled(order, fields[2].shuffled(range(2 * lanes), fields[-1]))
