"""Floats as unsigned integers in the same order. Both zeros have one key, and NaN has key 0."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorwright._compiler.llvm.assembly import Register, integer_like, select
from tensorwright._compiler.llvm.types import DType


def keys_of(values: NDArray[Any]) -> NDArray[Any]:
    signed, unsigned = (integer_like(values.dtype, kind) for kind in "iu")
    bits = (values + 0).view(signed)
    bits ^= (bits >> (8 * signed.itemsize - 1)) | np.iinfo(signed).min
    bits[np.isnan(values)] = 0
    return np.asarray(bits.view(unsigned))


def emit_key(value: Register) -> Register:
    """`keys_of` in machine code."""
    last_bit = 8 * value.dtype.itemsize - 1
    bits = (value + 0.0).bitcast(integer_like(value.dtype))
    flipped = bits ^ ((bits >> last_bit) | -(1 << last_bit))
    return select(value.is_nan(), 0, flipped).bitcast(integer_like(value.dtype, "u"))


def floor_keys(values: NDArray[np.float64], dtype: DType) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The key of the largest `dtype` that is not above each value, and whether they are equal."""
    if dtype == values.dtype:
        return keys_of(values), values == values
    with np.errstate(over="ignore"):
        nearest = values.astype(dtype)
    return keys_of(nearest) - (nearest > values), nearest == values
