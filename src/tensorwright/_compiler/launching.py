"""`Launcher`: one native call for each request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError
from tensorwright._compiler.binary import Binary
from tensorwright._compiler.geometry import Geometry, RowShapes, ShapeChecker, Unfit
from tensorwright._compiler.graph.nodes import SHORT_AXIS, Shape
from tensorwright._compiler.llvm.types import INT64
from tensorwright._compiler.runtime.buffers import BufferPool, address_of, aligned_zeros
from tensorwright._compiler.runtime.records import WORD, Request
from tensorwright._compiler.runtime.team import Team

_MOST_IDLE_BYTES = 1 << 28
_MOST_STRIDED_ELEMENTS_COPIED = 1 << 14
"""Copying a small strided input costs less than compiling for it."""

_Strided: TypeAlias = tuple[tuple[str, Shape], ...]
"""The inputs that are not contiguous, each with a symbol or a number for each of its strides."""


class Launcher:
    """Runs a loaded binary. Any number of threads may call it at once."""

    def __init__(self, binary: Binary, team: Team) -> None:
        self.binary, self._team, self._network = binary, team, binary.network
        self._checker, self._pool = ShapeChecker(binary), BufferPool()
        inputs = self._network.graph.inputs
        self._types = {x: inputs[x].dtype.numpy for space, x in binary.arrays if space == "input"}
        self._first_input = next(iter(self._types), "")
        self._idle: list[tuple[NDArray[np.int64], int]] = []
        self._for_strides = lru_cache(maxsize=16)(partial(_loaded_for_strides, binary))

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
        arrays, strided, strides = self._inputs(feeds)
        binary, checker = self._for_strides(strided) if strided else (self.binary, self._checker)
        shapes = tuple([feeds[name].shape for name in self._network.input_shapes])
        geometry, padding = checker.geometry(shapes, rows, threads), self._network.padding
        if padding and rows is None and padding.outputs.issuperset(outputs):
            rows = checker.rows_by_mask(shapes, feeds[padding.mask])
            geometry = checker.geometry(shapes, rows, threads)
        steps = binary.steps(tuple(outputs))
        source = arrays.get(self._first_input)
        results = {name: self._new_result(name, geometry, source) for name in steps.outputs}
        request, start = workspace = self._workspace(geometry.workspace_bytes)
        request[: len(geometry.header)] = geometry.header
        request[Request.STEPS : Request.CHUNKS] = steps.words
        tail, first = strides, binary.tables.first_stride
        for space, name in binary.arrays:
            array = arrays[name] if space == "input" else results.get(name)
            tail.append(0 if array is None else address_of(array))
        request[first : first + len(tail)] = tail
        self._team.run(request, start, geometry.threads, cancellation)
        failed = request.item(Request.STOP)
        if request.nbytes <= _MOST_IDLE_BYTES:
            self._idle.append(workspace)
        if failed:
            raise RunError(self._network.failures[failed].message)
        return [results[name] for name in outputs]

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

    def _inputs(
        self, feeds: Mapping[str, NDArray[Any]]
    ) -> tuple[dict[str, NDArray[Any]], _Strided, list[int]]:
        """The arrays to read, which of them are strided, and those strides that are not fixed."""
        arrays, strided, strides = {}, [], list[int]()
        for name, dtype in self._types.items():
            arrays[name] = feed = feeds[name]
            if feed.dtype != dtype:
                raise Unfit(f"Expected {name!r} to be {dtype}, got {feed.dtype}.")
            if feed.flags.c_contiguous:
                continue
            steps, rests = zip(*(divmod(x, dtype.itemsize) for x in feed.strides), strict=True)
            is_small = feed.size <= _MOST_STRIDED_ELEMENTS_COPIED
            if is_small or any(rests) or self._network.has_products:
                arrays[name] = np.ascontiguousarray(feed)
                continue
            # A short last stride is compiled in, so that whole vectors can be loaded.
            fixed = steps[-1:] if 0 <= steps[-1] <= SHORT_AXIS else ()
            opened = steps[: len(steps) - len(fixed)]
            strided.append(
                (name, (*(f"stride {at} of {name}" for at in range(len(opened))), *fixed))
            )
            strides += opened
        return arrays, tuple(strided), strides

    def _new_result(
        self, name: str, geometry: Geometry, source: NDArray[Any] | None
    ) -> NDArray[Any]:
        dtype = self._network.roots[name].dtype
        result = self._pool.empty(geometry.output_shapes[name], dtype, source)
        if name in geometry.ragged_outputs:
            result.fill(0)
        return result

    def close(self) -> None:
        """Free the idle memory and the threads. Another program's calls start threads again."""
        self._idle.clear()
        self._pool.close()
        self._team.close()


def _loaded_for_strides(usual: Binary, strided: _Strided) -> tuple[Binary, ShapeChecker]:
    binary = Binary(usual.network, usual.processor, usual.format_of, dict(strided))
    binary.load()
    return binary, ShapeChecker(binary)
