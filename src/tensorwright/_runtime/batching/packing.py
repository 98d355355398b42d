"""Packing blocks of rows into batches, with padding, and cutting the results apart again.

A block is a call's arrays for some rows of one shape: every array has a leading axis of rows.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorwright._base.errors import (
    Error,
    InputError,
    ShapeError,
    no_such,
    with_context,
)
from tensorwright._base.shape import Dim
from tensorwright._engines.protocol import PaddedFeeds
from tensorwright._runtime.batching.axis import RowAxis
from tensorwright._runtime.batching.work import WorkModel
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor import Field, Signature, tensor
from tensorwright._tensor.incoming import Array

# Taking in longer rows may waste this share of a batch on padding the shorter ones.
_PADDING_ALLOWANCE = 1 / 16


def rows_in(block: Arrays) -> int:
    return len(next(iter(block.values())))


class BlockSlice(NamedTuple):
    """Rows `start` to `stop` of the block at position `block`."""

    block: int
    start: int
    stop: int
    arrays: Arrays

    @property
    def rows(self) -> int:
        return self.stop - self.start

    def cut(self, start: int, stop: int) -> "BlockSlice":
        """The rows `start` to `stop`, counted from this piece's first."""
        arrays = {name: array[start:stop] for name, array in self.arrays.items()}
        return BlockSlice(self.block, self.start + start, self.start + min(stop, self.rows), arrays)


class Packer:
    """Knows which rows of a signature fit together, and how to join and split them."""

    def __init__(
        self, signature: Signature, axis: RowAxis, pad: Mapping[str, object], work: WorkModel
    ) -> None:
        self._inputs, self._axis, self._work = dict(signature.inputs), axis, work
        self._fill = {name: _pad_value(signature, name, value) for name, value in pad.items()}
        self._fixed_lengths = {
            name: length for name in pad if (length := _fixed_length(self._inputs[name]))
        }
        padded_axes: dict[Dim, tuple[str, int]] = {
            dim: (name, index)
            for name in pad
            for index, dim in enumerate(self._inputs[name].shape.dims or ())
            if index and isinstance(dim, str)
        }
        self._trims = {
            field.name: [padded_axes.get(dim) for dim in field.shape[1:]]
            for field in signature.outputs.values()
            if field.shape.dims
        }
        self.row_fields = {name: self._row_field(field) for name, field in self._inputs.items()}

    def _row_field(self, field: Field) -> Field:
        """The input as one row gives it."""
        if field.name not in self._axis.inputs or field.shape.dims is None:
            return field
        dims = [*field.shape[1:]]
        if field.name in self._fixed_lengths:
            dims[0] = None
        return Field(field.name, field.dtype, dims, optional=field.optional)

    def work_of(self, block: Arrays) -> float:
        """The work in one row of `block`."""
        shapes = self._shapes(block)
        call = {name: (1,) * (name in self._axis.inputs) + shape for name, shape in shapes.items()}
        return max(self._work.of_row(self._inputs, shapes), self._work.of_memory(call))

    def plan(self, given: Sequence[Arrays]) -> list[list[BlockSlice]]:
        """Group rows of similar size into batches of about equal work, the longest rows first."""
        blocks = [BlockSlice(at, 0, rows_in(block), block) for at, block in enumerate(given)]
        if len(blocks) == 1 and blocks[0].rows == 1:
            return [[blocks[0]]]
        kinds = defaultdict(list)
        for block in blocks:
            kinds[self._kind(block.arrays)].append((self.work_of(block.arrays), block))
        batches: list[list[BlockSlice]] = []
        for kind in kinds.values():
            kind.sort(key=lambda entry: entry[0])
            batches.extend(self._fill_batches(kind))
        return batches[::-1]

    def _fill_batches(self, blocks: list[tuple[float, BlockSlice]]) -> Iterator[list[BlockSlice]]:
        budget = self._work.budget
        batch: list[BlockSlice] = []
        rows, useful = 0, 0.0
        for work, block in blocks:
            capacity = self._axis.size or max(int(budget / work), 1)
            taken = 0
            while taken < block.rows:
                wasteful = (
                    not self._axis.size and rows * work - useful > budget * _PADDING_ALLOWANCE
                )
                if batch and (wasteful or rows >= capacity):
                    yield batch
                    batch, rows, useful = [], 0, 0.0
                piece = block.cut(taken, taken + capacity - rows)
                batch.append(piece)
                taken, rows, useful = (
                    taken + piece.rows,
                    rows + piece.rows,
                    useful + piece.rows * work,
                )
        if batch:
            yield batch

    def _kind(self, block: Arrays) -> frozenset[tuple[str, object]]:
        """Blocks of one kind differ only where padding can make up for it."""
        return frozenset(
            (name, array.ndim if name in self._fill else array.shape[1:])
            for name, array in block.items()
        )

    def _shapes(self, block: Arrays) -> dict[str, tuple[int, ...]]:
        shapes = {name: array.shape[1:] for name, array in block.items()}
        for name, length in self._fixed_lengths.items():
            if name in shapes:
                shapes[name] = (max(length, shapes[name][0]), *shapes[name][1:])
        return shapes

    def needs_padding(self, batch: Sequence[BlockSlice]) -> bool:
        """Whether the rows of `batch` differ in shape."""
        first = self._shapes(batch[0].arrays)
        return any(self._shapes(piece.arrays) != first for piece in batch[1:])

    def join(self, batch: Sequence[BlockSlice]) -> Arrays:
        """The inputs of the call that computes `batch`."""
        first, axis = batch[0].arrays, self._axis
        if len(batch) == 1 and not (self._fill or axis.size) and axis.inputs.issuperset(first):
            return dict(first)
        feeds = {name: self._join(name, [p.arrays[name] for p in batch]) for name in first}
        if not self._fill or not self.needs_padding(batch):
            return feeds
        padded = PaddedFeeds(feeds)
        padded.rows = [(piece.rows, self._shapes(piece.arrays)) for piece in batch]
        return padded

    def _join(self, name: str, arrays: list[Array]) -> Array:
        if name not in self._axis.inputs:
            return arrays[0][0, ...]
        rows = sum(map(len, arrays))
        shape = [max(sizes) for sizes in zip(*(array.shape[1:] for array in arrays), strict=True)]
        if length := self._fixed_lengths.get(name):
            if shape[0] > length:
                raise ShapeError(f"Input {name!r} takes {length} values at most, got {shape[0]}.")
            shape[0] = length
        if all(list(array.shape[1:]) == shape for array in arrays):
            joined = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
        else:
            joined = np.full([rows, *shape], self._fill[name], arrays[0].dtype)
            start = 0
            for array in arrays:
                joined[(slice(start, start + len(array)), *map(slice, array.shape[1:]))] = array
                start += len(array)
        if self._axis.size and rows < self._axis.size:
            # Copies of a real row are valid inputs, which zeros need not be.
            joined = np.concatenate([joined, joined[-1:].repeat(self._axis.size - rows, axis=0)])
        return joined

    def split(
        self, batch: Sequence[BlockSlice], names: Sequence[str], results: Sequence[Array]
    ) -> list[list[Array]]:
        """Each piece's rows of the results, without padding."""
        rows = self._axis.size or sum(piece.rows for piece in batch)
        for name, result in zip(names, results, strict=True):
            if name in self._axis.outputs and result.shape[:1] != (rows,):
                raise MiscountedRows(
                    f"output {name!r} has shape {list(result.shape)} for a batch of {rows}"
                )
        parts, start = [], 0
        for piece in batch:
            span = slice(start, start + piece.rows)
            parts.append(
                [
                    result[(span, *self._unpadded(name, piece))]
                    if name in self._axis.outputs
                    else result[None]
                    for name, result in zip(names, results, strict=True)
                ]
            )
            start = span.stop
        return parts

    def _unpadded(self, output: str, piece: BlockSlice) -> Iterator[slice]:
        for source in self._trims.get(output, ()):
            if source and source[0] in piece.arrays:
                yield slice(piece.arrays[source[0]].shape[source[1]])
            else:
                yield slice(None)


class MiscountedRows(ShapeError):
    """An output does not have the row axis that its signature promises."""


def _pad_value(signature: Signature, name: str, value: object) -> Array:
    if name not in signature.inputs:
        raise InputError(f"Cannot pad. {no_such('input', name, signature.inputs)}")
    try:
        return tensor(value, signature.inputs[name].dtype, ())._array
    except Error as error:
        raise with_context(f"The padding of {name!r}", error) from None


def _fixed_length(field: Field) -> int | None:
    """The length to pad up to, for an input that has no open axis to pad."""
    dims = field.shape.dims or ()
    length = dims[1] if len(dims) > 1 and field.shape[1:].is_fully_defined else None
    return length if isinstance(length, int) else None
