"""From the shapes of one call to the records that describe it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.errors import RunError
from tensorwright._compiler.image import Image
from tensorwright._compiler.runtime.buffers import address_of
from tensorwright._compiler.runtime.requests import (
    WORD,
    WORDS_IN_A_LINE,
    Chunk,
    Request,
)
from tensorwright._primitives.sizes import Size, evaluate

Shapes: TypeAlias = tuple[tuple[int, ...], ...]
"""The shape of each of a network's inputs, in order."""
RowShapes: TypeAlias = tuple[tuple[int, Shapes], ...]
"""Runs of rows: how many there are, and the shapes that one of them would have alone."""

_TOKENS_IN_A_CHUNK = 120
"""Enough to make fetching the weights worth while, and few enough to stay in the cache."""
_MOST_ROWS_KEPT = 1024
_PAGE = 4096
_OPERATIONS_FOR_A_THREAD = 1 << 21
"""About what waking a thread costs."""


class Unfit(RunError):
    """The compiled code does not cover inputs of these shapes."""

    def __init__(self, message: str = "The compiled code does not cover these shapes.") -> None:
        super().__init__(message)


class _Sizes(NamedTuple):
    """What follows from one set of input shapes."""

    bindings: Mapping[str, int]
    outputs: Mapping[str, tuple[int, ...]]
    record: tuple[int, ...]
    """The symbols and the extents, for one row."""
    operations: int


class Geometry(NamedTuple):
    """A call's memory starts with `header`: the request, and then the chunks."""

    header: NDArray[np.int64]
    rows: NDArray[np.int64]
    workspace_bytes: int
    threads: int
    output_shapes: Mapping[str, tuple[int, ...]]
    ragged_outputs: frozenset[str]
    """The outputs that need padding with zeros."""


class ShapeChecker:
    """Checks the shapes of calls against all that the compiled code relies on."""

    def __init__(self, image: Image) -> None:
        self._image, self._network, self._tables = image, image.interface, image.tables
        self._tokens, self._operations = image.tokens, image.operations
        self._sizes = lru_cache(maxsize=4096)(self._new_sizes)
        self._kept = lru_cache(maxsize=256)(self._new_geometry)
        self._shortened = lru_cache(maxsize=4096)(self._new_shortened)

    def geometry(self, shapes: Shapes, rows: RowShapes | None, threads: int) -> Geometry:
        """Rows without shapes of their own have those of the whole call. Raises `Unfit`."""
        batch = self._network.batch
        is_small = not batch or self._sizes(shapes).bindings[batch] <= _MOST_ROWS_KEPT
        build = self._kept if is_small and rows is None else self._new_geometry
        return build(shapes, rows, threads)

    def size_of(self, shapes: Shapes, size: Size) -> int:
        """The value of a size for inputs of these shapes. Raises `Unfit`."""
        return evaluate(size, self._sizes(shapes).bindings)

    def rows_by_mask(self, shapes: Shapes, mask: NDArray[Any]) -> RowShapes | None:
        """Each row cut where its mask's ones end. One with any other mask stays whole."""
        if mask[:, -1:].all():
            return None
        lengths, full = np.count_nonzero(mask, axis=1), mask.shape[1]
        is_plain = (mask == (np.arange(full) < lengths[:, None])).all(axis=1) & (lengths > 0)
        return tuple(
            (1, self._shortened(shapes, n)) for n in np.where(is_plain, lengths, full).tolist()
        )

    def _new_shortened(self, shapes: Shapes, length: int) -> Shapes:
        network = self._network
        assert network.batch and network.padding
        bindings = {
            **self._sizes(shapes).bindings,
            network.batch: 1,
            network.padding.length: length,
        }
        return tuple(_evaluated(shape, bindings) for shape in network.input_shapes.values())

    def _new_sizes(self, shapes: Shapes) -> _Sizes:
        network = self._network
        bindings = network.input_sizes.bind(zip(network.input_shapes, shapes, strict=True))
        try:
            if bindings is None or network.input_sizes.first_unmet(bindings):
                raise Unfit
            expected = tuple(_evaluated(shape, bindings) for shape in network.input_shapes.values())
            single = bindings | {network.batch: 1} if network.batch else bindings
            slacks = (
                evaluate(size, x) for size in network.requirements for x in (bindings, single)
            )
            if expected != shapes or min(slacks, default=0) < 0:
                raise Unfit
            outputs = {name: _evaluated(x, bindings) for name, x in network.output_shapes.items()}
            record = _evaluated((*self._tables.symbols, *self._tables.extents), single)
            operations = sum(_evaluated(self._operations, single))
        except (ZeroDivisionError, KeyError):
            raise Unfit from None
        if max(operations, *record) >= 1 << 60:
            raise RunError(f"The tensors for the shapes {[*map(list, shapes)]} are too large.")
        return _Sizes(bindings, outputs, record, operations)

    def _row_sizes(self, whole: _Sizes, shapes: Shapes, own: Shapes) -> _Sizes:
        """A row's own sizes, if the code covers them and they fit into the call's arrays."""
        placed = self._image.placed
        with suppress(Unfit):
            sizes, inputs = (
                self._sizes(own),
                zip(self._network.input_shapes, own, shapes, strict=True),
            )
            pairs = [(part, full) for name, part, full in inputs if name not in placed]
            pairs += zip(sizes.outputs.values(), whole.outputs.values(), strict=True)
            if all(n <= room for part, full in pairs for n, room in zip(part, full, strict=True)):
                return sizes
        if placed:  # Such a row has no padding to compute instead.
            raise Unfit
        return whole

    def _new_geometry(self, shapes: Shapes, rows: RowShapes | None, threads: int) -> Geometry:
        whole, batch = self._sizes(shapes), self._network.batch
        if not self._network.has_products:
            threads = min(max(whole.operations // _OPERATIONS_FOR_A_THREAD, 1), threads)
        runs = [(whole.bindings[batch] if batch else 1, whole)]
        if rows is not None and batch and sum(count for count, _ in rows) == runs[0][0]:
            distinct = {
                own: self._row_sizes(whole, shapes, own) for own in {own for _, own in rows}
            }
            runs = [(count, distinct[own]) for count, own in rows]
        ragged = frozenset(
            name
            for name, shape in whole.outputs.items()
            if any(sizes.outputs[name][1:] != shape[1:] for _, sizes in runs)
        )
        table = self._row_table(runs)
        totals = table[:, len(self._tables.symbols) :]
        bounds = self._chunk_bounds(totals)
        capacities = np.diff(totals[bounds], axis=0).max(axis=0, initial=0).tolist()
        header, size = self._header(whole, bounds * table.strides[0], capacities, threads)
        header[Request.ROWS : Request.THREADS] = address_of(table), table.strides[0]
        return Geometry(header, table, size, threads, whole.outputs, ragged)

    def _row_table(self, runs: Sequence[tuple[int, _Sizes]]) -> NDArray[np.int64]:
        counts, first = [count for count, _ in runs], len(self._tables.symbols)
        records = np.array([sizes.record for _, sizes in runs], np.int64).repeat(counts, axis=0)
        table = np.zeros((len(records) + 1, records.shape[1]), np.int64)
        table[:-1, :first] = records[:, :first]
        np.cumsum(records[:, first:], axis=0, out=table[1:, first:])
        return table

    def _chunk_bounds(self, totals: NDArray[np.int64]) -> NDArray[np.int64]:
        """The first row of each chunk, and the number of rows."""
        number, extent = self._tokens
        before, rows = totals[:, self._tables.extents.index(extent)], len(totals) - 1
        count = min(round(int(before[-1]) * number / _TOKENS_IN_A_CHUNK), rows)
        if count < 2:
            return np.array([0, rows])
        middles = (before[:-1] + before[1:]) / 2
        return np.unique(
            [0, *middles.searchsorted(np.arange(1, count) * (before[-1] / count)), rows]
        )

    def _header(
        self, whole: _Sizes, row_offsets: NDArray[np.int64], capacities: list[int], threads: int
    ) -> tuple[NDArray[np.int64], int]:
        """The request and the chunks, and the size of the workspace that they start."""
        starts = [0]
        for units, capacity in zip(self._image.region_units, capacities, strict=True):
            starts.append(starts[-1] + _rounded_up(units * capacity, WORD * WORDS_IN_A_LINE))
        arena_bytes, count = _rounded_up(starts.pop() + 1, _PAGE), len(row_offsets) - 1
        request_words = _rounded_up(
            self._tables.first_array + len(self._image.arrays), WORDS_IN_A_LINE
        )
        chunk_words = Chunk.CLAIMS + threads * WORDS_IN_A_LINE
        header = np.zeros(request_words + count * chunk_words, np.int64)
        chunks = header[request_words:].reshape(count, chunk_words)
        chunks[:, Chunk.FIRST_ROW], chunks[:, Chunk.END_ROW] = row_offsets[:-1], row_offsets[1:]
        scratch = _rounded_up(header.nbytes, _PAGE)
        scratch_bytes = _rounded_up(self._image.scratch_bytes, _PAGE)
        arenas = scratch + threads * scratch_bytes
        size = arenas + min(threads, count) * arena_bytes
        if size >= 1 << 62:
            raise Unfit
        header[Request.CHUNKS : Request.ROWS] = request_words * WORD, count, chunk_words * WORD
        header[Request.THREADS : Request.SCRATCH_BYTES] = threads, arenas, arena_bytes, scratch
        header[Request.SCRATCH_BYTES] = scratch_bytes
        symbols = whole.record[: len(self._tables.symbols)]
        header[Request.TABLES : self._tables.first_placed] = *symbols, *starts, *capacities
        return header, size


def _evaluated(sizes: Sequence[Size], bindings: Mapping[str, int]) -> tuple[int, ...]:
    return tuple([evaluate(size, bindings) for size in sizes])


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
