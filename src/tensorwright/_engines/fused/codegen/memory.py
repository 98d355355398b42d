"""Move a vector's worth of records between memory and one register for each field."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorwright._engines.fused.codegen.assembly import Value
from tensorwright._engines.fused.codegen.blueprint import Stream
from tensorwright._engines.fused.codegen.conversion import cast
from tensorwright._engines.fused.expressions import BOOL, CACHE_LINE

_BYTE = np.dtype(np.uint8)


def read(stream: Stream, field: int, address: Value, stride: Value, lanes: int) -> Value:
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


def prefetch(address: Value, size: int) -> None:
    """Start fetching `size` bytes. It is only a hint, so they need not exist."""
    code = address.code
    code.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
    for offset in range(0, size, CACHE_LINE):
        code.do(
            f"call void @llvm.prefetch.p0({code.pointer(address + offset)}, i32 0, i32 3, i32 1)"
        )


def write(stream: Stream, fields: Sequence[Value], address: Value, stride: Value) -> None:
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


def _interleaved(fields: Sequence[Value]) -> Value:
    lanes = fields[0].lanes
    order = [field * lanes + lane for lane in range(lanes) for field in range(len(fields))]
    if len(fields) <= 2:
        return fields[0].shuffled(order, fields[-1])
    front = fields[0].shuffled(range(2 * lanes), fields[1])
    return front.shuffled(order, fields[2].shuffled(range(2 * lanes), fields[-1]))
