"""Memory for results, used again once nothing refers to it.

The system clears each page of a fresh large array when it is first written, which takes longer
than a fused loop does.
"""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.errors import RunError
from tensorwright._compiler.llvm.types import CACHE_LINE, DType

_LEAST_BYTES = 1 << 17  # The allocator itself reuses smaller blocks.
_MOST_IDLE_BYTES = 1 << 28
_MOST_IDLE_BLOCKS = 8
_PAGE = 4096
_OBJECT_HEADER, _word_at = object.__basicsize__, ctypes.c_size_t.from_address


class BufferPool:
    """Blocks that no array uses. It takes no lock, since a block may come back at any moment."""

    def __init__(self) -> None:
        self._idle: dict[int, NDArray[np.uint8]] = {}
        self._closed = False

    def empty(
        self, shape: tuple[int, ...], dtype: DType, source: NDArray[Any] | None
    ) -> NDArray[Any]:
        """An array that shares memory with no other, to be computed mostly from `source`."""
        size = math.prod(shape) * dtype.itemsize
        try:
            if size < _LEAST_BYTES:
                return np.empty(shape, dtype)
            block = self._take(size + _PAGE)
        except (MemoryError, ValueError):
            raise RunError(f"There is no memory for a {dtype} tensor of {list(shape)}.") from None
        # Processors match loads to earlier stores by their place in a page. A loop that writes
        # just ahead of where it reads takes nearly twice as long; just behind, it loses nothing.
        place = 0 if source is None else address_of(source) // CACHE_LINE * CACHE_LINE
        return np.asarray(_Lease(self, block, size, place)).view(dtype).reshape(shape)

    def close(self) -> None:
        """Free the idle blocks, and the others as they come back."""
        self._closed = True
        self._idle.clear()

    def _take(self, size: int) -> NDArray[np.uint8]:
        for key, block in reversed(self._idle.copy().items()):
            if size <= block.size <= 2 * size and self._idle.pop(key, None) is block:
                return block
        return np.empty(size, np.uint8)

    def _give_back(self, block: NDArray[np.uint8]) -> None:
        if self._closed or block.size > _MOST_IDLE_BYTES:
            return
        self._idle[id(block)] = block
        total = 0
        for count, (key, idle) in enumerate(reversed(self._idle.copy().items()), 1):
            total += idle.size
            if total > _MOST_IDLE_BYTES or count > _MOST_IDLE_BLOCKS:
                self._idle.pop(key, None)


class _Lease:
    """The base of a result and of every view of it, so it outlives them all."""

    def __init__(self, pool: BufferPool, block: NDArray[np.uint8], size: int, place: int) -> None:
        self._pool = pool
        self._block = block
        start = address_of(block)
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (start + (place - start) % _PAGE, False),
        }

    def __del__(self) -> None:
        self._pool._give_back(self._block)


def address_of(array: NDArray[Any]) -> int:
    """The first field of NumPy's C struct. `array.ctypes.data` takes ten times as long."""
    return _word_at(id(array) + _OBJECT_HEADER).value


def aligned_zeros(count: int, dtype: DType) -> NDArray[Any]:
    """A vector that starts a cache line."""
    room = np.zeros(count * dtype.itemsize + CACHE_LINE, np.uint8)
    start = -address_of(room) % CACHE_LINE
    return room[start : start + count * dtype.itemsize].view(dtype)
