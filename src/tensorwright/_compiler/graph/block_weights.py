"""`BlockWeights`: a constant matrix that knows the integers that it was made from."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.nodes import Node
from tensorwright._compiler.llvm.types import FLOAT32, DType


class BlockLayout(NamedTuple):
    """How each column's weights are stored: in blocks that have a scale and a zero point."""

    bits: int
    size: int
    zero_type: DType | None
    """`None` if every zero point is `middle`."""

    @property
    def middle(self) -> int:
        return 1 << self.bits - 1

    @property
    def words(self) -> int:
        """The 32-bit words in a block."""
        return self.size * self.bits // 32


class Blocks(NamedTuple):
    """A matrix as `MatMulNBits` stores it. A weight is `(value - zero) * scale`."""

    values: NDArray[np.uint8]
    """`[outputs, blocks, bytes]`, unsigned. Of two values in a byte, the first is the low one."""
    scales: NDArray[Any]
    """`[outputs, blocks]`."""
    zeros: NDArray[Any] | None


@dataclass(frozen=True, eq=False, repr=False)
class BlockWeights(nodes.Constant):
    """A matrix `[inputs, outputs]` of floats, which a dense layer can read from its `blocks`."""

    layout: BlockLayout
    blocks: Callable[[], Blocks]
    allows_int8: bool
    """Whether the file lets the activations be rounded to int8."""


def block_weights(
    shape: tuple[int, ...],
    layout: BlockLayout,
    blocks: Callable[[], Blocks],
    key: Hashable,
    allows_int8: bool,
) -> Node | None:
    """The matrix, unless the kernels do not read this layout."""
    if layout.bits not in (4, 8) or layout.size < 16 or shape[0] < 2:
        return None
    read = partial(_dequantized, blocks, layout, shape[0])
    return BlockWeights((), shape, FLOAT32, read, key, layout, blocks, allows_int8)


def unpacked(packed: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    """A byte for each value along the last axis."""
    if bits == 8:
        return packed
    return np.stack([packed & 15, packed >> 4], axis=-1).reshape(*packed.shape[:-1], -1)


def _dequantized(blocks: Callable[[], Blocks], layout: BlockLayout, inputs: int) -> NDArray[Any]:
    values, scales, zeros = blocks()
    steps = unpacked(values, layout.bits).astype(FLOAT32)
    steps -= layout.middle if zeros is None else zeros[..., None].astype(FLOAT32)
    steps *= scales[..., None].astype(FLOAT32)
    return steps.reshape(len(steps), -1)[:, :inputs].T
