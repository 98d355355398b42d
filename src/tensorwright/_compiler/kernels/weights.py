"""`Weights`: where one binary's packed weights lie, and which of them it shares with others."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from weakref import WeakValueDictionary

from tensorwright._compiler.graph import building
from tensorwright._compiler.graph.nodes import Dense
from tensorwright._compiler.kernels import packing
from tensorwright._compiler.kernels.formats import Format
from tensorwright._compiler.llvm.types import FLOAT32, INT32, UINT8
from tensorwright._compiler.runtime.buffers import aligned_zeros

_IN_USE: WeakValueDictionary[Hashable, packing.Packed] = WeakValueDictionary()
"""The branches of a merged decoder, and the sessions of one model, pack each matrix once."""


class Weights:
    """Room for the dense layers' weights, which `pack` fills."""

    def __init__(self, formats: Mapping[Dense, Format], panel: int) -> None:
        self._formats, self._panel = formats, panel
        self._keys = {x: building.content_key(x.operands[1], formats[x], panel) for x in formats}
        self._packed = {key: x for key in self._keys.values() if (x := _IN_USE.get(key))}
        self._unfilled = {key: x for x, key in self._keys.items() if key not in self._packed}
        sizes = {
            key: packing.packed_bytes(formats[layer], _outputs(layer), panel)
            for key, layer in self._unfilled.items()
        }
        # The new ones lie in one block, in the order of use, so that prefetching runs on.
        block = aligned_zeros(sum(sizes.values()), UINT8)
        for key, layer in self._unfilled.items():
            room, block = block[: sizes[key]], block[sizes[key] :]
            columns = (aligned_zeros(_outputs(layer), dtype) for dtype in (FLOAT32, INT32))
            self._packed[key] = packing.Packed(room, *columns)

    def __getitem__(self, layer: Dense) -> packing.Packed:
        return self._packed[self._keys[layer]]

    def pack(self) -> None:
        while self._unfilled:
            key, layer = self._unfilled.popitem()
            read = partial(building.array_of, layer.operands[1])
            packing.pack(read, self._formats[layer], self._panel, self._packed[key])
            _IN_USE[key] = self._packed[key]


def _outputs(layer: Dense) -> int:
    return building.fixed_shape([layer.dim(-1)])[0]
