"""Casts between every pair of types, rounding as NumPy does."""

from __future__ import annotations

import numpy as np

from tensorwright._compiler.llvm.assembly import Register, element_type, select, vector_type
from tensorwright._compiler.llvm.types import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    HALVES,
    DType,
)

_UINT16 = np.dtype(np.uint16)
_UINT32 = np.dtype(np.uint32)
_FLOAT16_BIAS_GAP = (127 - 15) << 23
_FLOAT16_SMALLEST_NORMAL = 2.0**-14


def cast(x: Register, dtype: DType) -> Register:
    """Convert each lane to `dtype`."""
    if x.dtype == dtype:
        return x
    if x.dtype in HALVES:
        return cast(_from_float16(x) if x.dtype == FLOAT16 else _from_bfloat16(x), dtype)
    if dtype in HALVES:
        exact = x.dtype == FLOAT32 or x.dtype.itemsize < 4
        single = cast(x, FLOAT32) if exact else _rounded_to_odd(x)
        return _to_float16(single) if dtype == FLOAT16 else _to_bfloat16(single)
    if dtype == BOOL:
        return ~x.equals(0)
    grows = x.dtype == BOOL or dtype.itemsize > x.dtype.itemsize
    if dtype.kind == "f":
        return x.converted(x.by_kind("sitofp", "uitofp", "fpext" if grows else "fptrunc"), dtype)
    if x.dtype.kind == "f":
        return _to_integer(x, dtype)
    if grows:
        return x.converted("sext" if x.dtype.kind == "i" else "zext", dtype)
    return x.converted("trunc" if dtype.itemsize < x.dtype.itemsize else "bitcast", dtype)


def _to_integer(x: Register, dtype: DType) -> Register:
    if dtype.itemsize < 4:
        return cast(_to_integer(x, np.dtype(np.int32)), dtype)
    whole = x.converted("fptosi" if dtype.kind == "i" else "fptoui", dtype)
    # Out of range the result is unspecified; freezing makes it at least an ordinary integer.
    return whole.then(f"freeze {whole}")


def _from_bfloat16(x: Register) -> Register:
    return (x.converted("zext", _UINT32) << 16).bitcast(FLOAT32)


def _to_bfloat16(x: Register) -> Register:
    bits = x.bitcast(_UINT32)
    rounded = select(x.is_nan(), bits | (1 << 22), bits + 0x7FFF + ((bits >> 16) & 1))
    return (rounded >> 16).converted("trunc", BFLOAT16)


def _from_float16(x: Register) -> Register:
    if x.code.processor.converts_float16:
        half = vector_type("half", x.lanes)
        held = x.code.emit(f"bitcast {x} to {half}")
        return x.then(f"fpext {half} {held} to {vector_type('float', x.lanes)}", FLOAT32)
    bits = x.converted("zext", _UINT32)
    magnitude = bits & 0x7FFF
    wide = (magnitude << 13) + _FLOAT16_BIAS_GAP
    wide = select(magnitude >= 0x7C00, wide + _FLOAT16_BIAS_GAP, wide)
    wide = select(magnitude < 0x400, (cast(magnitude, FLOAT32) * 2.0**-24).bitcast(_UINT32), wide)
    return (wide | ((bits & 0x8000) << 16)).bitcast(FLOAT32)


def _to_float16(x: Register) -> Register:
    if x.code.processor.converts_float16:
        half = vector_type("half", x.lanes)
        held = x.code.emit(f"fptrunc {x} to {half}")
        stored = vector_type(element_type(_UINT16), x.lanes)
        return x.then(f"bitcast {half} {held} to {stored}", FLOAT16)
    magnitude = x.intrinsic("fabs")
    bits = magnitude.bitcast(_UINT32)
    narrow = ((bits - _FLOAT16_BIAS_GAP + 0xFFF + ((bits >> 13) & 1)) >> 13).at_most(0x7C00)
    # The floats just above 0.5 are spaced as float16's subnormals are, so the addition rounds.
    subnormal = (magnitude + 0.5).bitcast(_UINT32) & 0x7FF
    narrow = select(magnitude < _FLOAT16_SMALLEST_NORMAL, subnormal, narrow)
    narrow = select(x.is_nan(), 0x7E00, narrow)
    return (narrow | ((x.bitcast(_UINT32) >> 16) & 0x8000)).converted("trunc", FLOAT16)


def _rounded_to_odd(x: Register) -> Register:
    """A float32 that rounds to the same 16-bit float as `x` would directly."""
    if x.dtype.kind != "f" and x.dtype.itemsize == 8:
        # Gather the digits that float64 has no room for into one that it has.
        sticky = (x | ((x & 0x7FF) + 0x7FF)) & ~0x7FF
        x = select(cast(x, FLOAT64).intrinsic("fabs") >= 2.0**53, sticky, x)
    x = cast(x, FLOAT64)
    nearest = cast(x, FLOAT32)
    back = cast(nearest, FLOAT64)
    toward_zero = nearest.bitcast(_UINT32) - cast(
        back.intrinsic("fabs") > x.intrinsic("fabs"), _UINT32
    )
    return (toward_zero | cast(~back.equals(x), _UINT32)).bitcast(FLOAT32)
