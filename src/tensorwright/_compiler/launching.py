"""`Launcher`: one native call for each request."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError
from tensorwright._compiler.geometry import Geometry, RowShapes, ShapeChecker, Unfit
from tensorwright._compiler.image import Image
from tensorwright._compiler.llvm.types import INT64
from tensorwright._compiler.runtime.buffers import BufferPool, address_of, aligned_zeros
from tensorwright._compiler.runtime.requests import WORD, Request
from tensorwright._compiler.runtime.team import Team

if TYPE_CHECKING:
    from tensorwright._compiler.binary import Binary
    from tensorwright._compiler.placements import Placement

_MOST_IDLE_BYTES = 1 << 28
_MOST_STRIDED_ELEMENTS_COPIED = 1 << 14
"""Copying a small strided input costs less than compiling for it."""
_MOST_LAYOUTS = 16
_STEPS_OFFSET = Request.STEPS * WORD


class Launcher:
    """Runs an image. Any number of threads may call it at once.

    Given the loaded binary instead, it can compile again for a large input that is strided.
    """

    def __init__(self, code: Image | Binary, team: Team, pool: BufferPool | None = None) -> None:
        self.image = code if isinstance(code, Image) else code.image
        self.binary = None if isinstance(code, Image) else code
        self.checker, self._steps = ShapeChecker(self.image), self.image.steps
        self._network, self._team, self._pool = self.image.interface, team, pool or BufferPool()
        types = self._network.input_types
        self._types = {x: types[x] for space, x in self.image.arrays if space == "input"}
        count = len(self.image.tables.placed) + len(self.image.arrays)
        self._write_addresses = struct.Struct(f"{count}Q").pack_into
        self._addresses_offset = self.image.tables.first_placed * WORD
        self._idle: list[tuple[NDArray[np.int64], int]] = []
        placed = partial(_placed, self.binary, team, self._pool)
        self._for_strides = lru_cache(_MOST_LAYOUTS)(placed)

    def run(
        self,
        feeds: Mapping[str, NDArray[Any]],
        outputs: Sequence[str],
        threads: int,
        cancellation: Cancellation | None = None,
        rows: RowShapes | None = None,
    ) -> list[NDArray[Any]]:
        """Compute `outputs`. Raises `Unfit` for a call that the code does not cover.

        With `rows`, each row is computed at its own shapes, and the rest of a result holds zeros.
        """
        arrays, placements, strides = self._inputs(feeds)
        launcher = self._for_strides(placements) if placements else self
        checker, padding = launcher.checker, self._network.padding
        shapes = tuple([feeds[name].shape for name in self._network.input_shapes])
        geometry = checker.geometry(shapes, rows, threads)
        if padding and rows is None and padding.outputs.issuperset(outputs):
            rows = checker.rows_by_mask(shapes, feeds[padding.mask])
            geometry = checker.geometry(shapes, rows, threads)
        symbols = np.array(strides, np.int64)[:, None] if placements else ()
        return launcher.launch(geometry, arrays, symbols, outputs, cancellation)

    def launch(
        self,
        geometry: Geometry,
        arrays: Mapping[str, NDArray[Any]],
        symbols: Iterable[NDArray[np.int64]],
        outputs: Sequence[str],
        cancellation: Cancellation | None,
    ) -> list[NDArray[Any]]:
        """Run a checked call. `symbols` has the rows' values for each symbol of the placements."""
        steps, source = self._steps(tuple(outputs)), next(iter(arrays.values()), None)
        results = {name: self._new_result(name, geometry, source) for name in steps.outputs}
        request, start = workspace = self._workspace(geometry.workspace_bytes)
        request[: len(geometry.header)] = geometry.header
        struct.pack_into("3q", request.data, _STEPS_OFFSET, *steps.words)  # NumPy is slower.
        addresses = [*map(address_of, symbols)]
        for space, name in self.image.arrays:
            array = (arrays if space == "input" else results).get(name)
            addresses.append(0 if array is None else address_of(array))
        self._write_addresses(request.data, self._addresses_offset, *addresses)
        self._team.run(request, start, geometry.threads, cancellation)
        failed = request.item(Request.STOP)
        if request.nbytes <= _MOST_IDLE_BYTES:
            self._idle.append(workspace)
        if failed:
            raise RunError(self._network.failures[failed].message)
        return [results[name] for name in outputs]

    def _inputs(
        self, feeds: Mapping[str, NDArray[Any]]
    ) -> tuple[dict[str, NDArray[Any]], tuple[tuple[str, Placement], ...], list[int]]:
        """The arrays to read, the placements of the strided ones, and their symbols' values."""
        arrays, placements, strides = {}, [], list[int]()
        for name, dtype in self._types.items():
            arrays[name] = feed = feeds[name]
            if feed.dtype != dtype:
                raise Unfit(f"Expected {name!r} to be {dtype}, got {feed.dtype}.")
            if feed.flags.c_contiguous:
                continue
            steps, rests = zip(*(divmod(x, dtype.itemsize) for x in feed.strides), strict=True)
            is_small = feed.size <= _MOST_STRIDED_ELEMENTS_COPIED
            if is_small or any(rests) or self._network.has_products or self.binary is None:
                arrays[name] = np.ascontiguousarray(feed)
            else:
                from tensorwright._compiler.placements import strided

                placements.append((name, placement := strided(name, steps)))
                strides += steps[: len(placement.symbols)]
        return arrays, tuple(placements), strides

    def _workspace(self, size: int) -> tuple[NDArray[np.int64], int]:
        """Memory for one call, and its address. Each concurrent caller keeps one."""
        try:
            if (found := self._idle.pop())[0].nbytes >= size:
                return found
        except IndexError:
            pass
        try:  # The size is rounded up, so that calls of similar shapes fit too.
            block = aligned_zeros(1 << (size // WORD - 1).bit_length(), INT64)
        except (MemoryError, ValueError):
            raise RunError(f"There is no memory for {size:,} bytes of working space.") from None
        return block, address_of(block)

    def _new_result(
        self, name: str, geometry: Geometry, source: NDArray[Any] | None
    ) -> NDArray[Any]:
        dtype = self._network.output_types[name]
        result = self._pool.empty(geometry.output_shapes[name], dtype, source)
        if name in geometry.ragged_outputs:
            result.fill(0)
        return result

    def close(self) -> None:
        """Free the idle memory and the threads. Another program's calls start threads again."""
        self._idle.clear()
        self._for_strides.cache_clear()
        self._pool.close()
        self._team.close()


def _placed(
    usual: Binary | None, team: Team, pool: BufferPool, placements: Iterable[tuple[str, Placement]]
) -> Launcher:
    from tensorwright._compiler.binary import Binary

    assert usual is not None
    binary = Binary(usual.network, usual.processor, usual.format_of, dict(placements))
    binary.load()
    return Launcher(binary, team, pool)
