"""Weights in the order and the format that the product reads them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.mapping import release
from tensorwright._compiler.kernels.formats import LONGEST_INT16_VECTOR, Format, rotation_signs
from tensorwright._compiler.llvm.types import BFLOAT16

_VALUES_AT_ONCE = 1 << 17
"""So that the passes over a block of columns stay in the cache."""


@dataclass(frozen=True, eq=False)
class Packed:
    """Room for one layer's weights, which starts as zeros."""

    panels: NDArray[np.uint8]
    """`[panel][word][column][values in a word]`."""
    scales: NDArray[np.float32]
    """For an integer format, what each column's values are multiples of."""
    totals: NDArray[np.int32]
    """For int8, each column's sum, which takes the activations' offset out again."""


def packed_bytes(form: Format, outputs: int, panel: int) -> int:
    return -(-outputs // panel) * panel * form.column_bytes


def pack(read: Callable[[], NDArray[Any]], form: Format, panel: int, packed: Packed) -> None:
    """Fill `packed` from weights of shape `[inputs, outputs]`, and let go of those."""
    weights, in_word = read(), 4 // form.token_dtype.itemsize
    panels = packed.panels.view(form.dtype).reshape(-1, form.words, panel, in_word)
    step = max(_VALUES_AT_ONCE // max(form.depth * panel, 1), 1) * panel
    for first in range(0, weights.shape[1], step):
        columns = slice(first, first + step)
        block = weights[:, columns]
        if form.depth > form.inputs:
            block = np.pad(block, [(0, form.depth - form.inputs), (0, 0)])
        if form.is_integer and not form.is_exact:
            with np.errstate(all="ignore"):  # A column that is not finite gets such a scale.
                block, packed.scales[columns] = _rounded(block, form)
        if form.is_integer:
            packed.totals[columns] = block.sum(axis=0, dtype=np.int32)
        if form.held == BFLOAT16:  # It holds them exactly, and a cast would take time to round.
            block = (block.view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)
        grouped = block.reshape(form.words, in_word, -1)
        for start in range(0, block.shape[1], panel):
            piece, target = grouped[..., start : start + panel], panels[(first + start) // panel]
            for at in range(in_word):
                target[:, : piece.shape[-1], at] = piece[:, at]
    release(weights)


def _rounded(block: NDArray[Any], form: Format) -> tuple[NDArray[Any], NDArray[Any]]:
    """Whole numbers, and each column's scale."""
    if form.precision == "int8":
        block = _rotated(block, form.rotation)
    largest = np.maximum(np.abs(block).max(axis=0), np.float32(2.0**-100))
    unit = block / largest
    if form.precision == "int8":
        steps = np.float32(127)
    else:
        lengths = np.sqrt(np.einsum("ij,ij->j", unit, unit)).clip(1)
        steps = np.minimum(32767, LONGEST_INT16_VECTOR / lengths)
    unit *= steps
    return np.rint(unit, out=unit).astype(form.dtype), largest / steps


def _rotated(block: NDArray[Any], size: int) -> NDArray[np.float32]:
    """In products too small for BLAS to start its threads, which would spin beside ours."""
    (depth, width), narrow = block.shape, 16
    padded = np.zeros((depth, -(-width // narrow) * narrow), np.float32)
    padded[:, :width] = block
    rotated = np.empty_like(padded)
    source, target = (
        x.reshape(depth // size, size, -1, narrow).swapaxes(1, 2) for x in (padded, rotated)
    )
    np.matmul(rotation_matrix(size), source, out=target)
    return rotated[:, :width]


@cache
def rotation_matrix(size: int) -> NDArray[np.float32]:
    """Hadamard's matrix, after the signs. `narrowing` applies its inverse to the activations."""
    pair = np.array([[1, 1], [1, -1]], np.float32)
    hadamard: NDArray[np.float32] = reduce(np.kron, [pair] * (size.bit_length() - 1))
    return hadamard * rotation_signs(size)
