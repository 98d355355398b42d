"""`Weights`: where one binary's packed weights lie, and which of them it shares with others."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from tensorwright._base import progress
from tensorwright._compiler.graph import building
from tensorwright._compiler.graph.block_weights import BlockWeights
from tensorwright._compiler.graph.nodes import Dense
from tensorwright._compiler.kernels import packing
from tensorwright._compiler.kernels.blocks import pack_blocks
from tensorwright._compiler.kernels.formats import Format
from tensorwright._compiler.llvm.types import FLOAT32, INT32, UINT8
from tensorwright._compiler.runtime.background import share_out
from tensorwright._compiler.runtime.buffers import aligned_zeros

_LEAST_SHARED_BYTES = 1 << 22
_IN_USE: WeakValueDictionary[Hashable, packing.Packed] = WeakValueDictionary()
"""The branches of a merged decoder, and the sessions of one model, pack each matrix once."""


class Matrix(NamedTuple):
    """Weights `[inputs, outputs]`, and how they are packed. Equal keys mean equal packed bytes."""

    key: Hashable
    read: Callable[[], Any]
    """Gives an array or, for a format of blocks, `Blocks`."""
    outputs: int
    form: Format
    panel: int

    @staticmethod
    def of(layer: Dense, form: Format, panel: int) -> Matrix:
        weights, outputs = layer.operands[1], layer.width
        key = building.content_key(weights, form, panel)
        if isinstance(weights, BlockWeights):
            return Matrix(key, weights.blocks, outputs, form, panel)
        return Matrix(key, partial(building.array_of, weights), outputs, form, panel)


class Weights:
    """Room for some matrices, which `pack` fills."""

    def __init__(self, matrices: Iterable[Matrix]) -> None:
        distinct = {matrix.key: matrix for matrix in matrices}
        self._packed = {key: x for key in distinct if (x := _IN_USE.get(key))}
        self._unfilled = [x for key, x in distinct.items() if key not in self._packed]
        sizes = [packing.packed_bytes(x.form, x.outputs, x.panel) for x in self._unfilled]
        # The new ones lie in one block, in the order of use, so that prefetching runs on.
        block = aligned_zeros(sum(sizes), UINT8)
        for matrix, size in zip(self._unfilled, sizes, strict=True):
            room, block = block[:size], block[size:]
            columns = (aligned_zeros(matrix.outputs, dtype) for dtype in (FLOAT32, INT32))
            self._packed[matrix.key] = packing.Packed(room, *columns)

    def __getitem__(self, matrix: Matrix) -> packing.Packed:
        return self._packed[matrix.key]

    def pack(self, threads: int) -> None:
        matrices, self._unfilled = self._unfilled, []
        is_large = sum(self[x].panels.nbytes for x in matrices) >= _LEAST_SHARED_BYTES
        matrices.sort(key=lambda x: -self[x].panels.nbytes)
        pending = progress.counted("Packing weights", matrices)
        share_out(self._fill, pending, threads if is_large else 1)

    def _fill(self, matrix: Matrix) -> None:
        key, read, _, form, panel = matrix
        if form.blocks:
            pack_blocks(read(), form.blocks, panel, self._packed[key].panels)
        else:
            packing.pack(read, form, panel, self._packed[key])
        _IN_USE[key] = self._packed[key]
