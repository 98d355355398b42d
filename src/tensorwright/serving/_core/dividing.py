"""Cutting a large request's rows into parts, between which other callers get their turns."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error
from tensorwright._runtime.batching import Batcher, Outcome
from tensorwright._runtime.batching.work import string_bytes
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor.incoming import Array

_BATCHES_PER_STREAM = 2
"""In one part. More would make others wait longer, and fewer leave threads idle at its end."""


class Rows(NamedTuple):
    """Some rows of the block at position `block`."""

    block: int
    positions: range | Array


def is_large(batcher: Batcher, blocks: Sequence[Arrays]) -> bool:
    """Whether the blocks hold more work than one part."""
    room = _part_work(batcher)
    for block in blocks:
        room -= _count(block) * _row_work(batcher, block)
        if room < 0:
            return len(blocks) > 1 or _count(block) > 1
    return False


def divide(batcher: Batcher, blocks: Sequence[Arrays], *, is_text: bool) -> list[list[Rows]]:
    """Parts of about equal work. Rows of like size stay together, so that they pad little."""
    parts: list[list[Rows]] = [[]]
    room = whole = _part_work(batcher)
    works = [batcher.packer.work_of(block) for block in blocks]
    for position in sorted(range(len(blocks)), key=works.__getitem__, reverse=True):
        block, start = blocks[position], 0
        rows: range | Array = range(_count(block))
        sizes = np.full(len(rows), string_bytes(block) // len(rows))
        if is_text:
            sizes = _text_bytes(block)
            rows = np.argsort(-sizes, kind="stable")
        while start < len(rows):
            work = works[position] + batcher.work_of_bytes(int(sizes[rows[start]]))
            if work > room and parts[-1]:
                parts.append([])
                room = whole
            taken = rows[start : start + max(int(room / work), 1)]
            parts[-1].append(Rows(position, taken))
            start, room = start + len(taken), room - len(taken) * work
    return parts


def run_part(
    batcher: Batcher,
    blocks: Sequence[Arrays],
    part: Sequence[Rows],
    outputs: Sequence[str],
    cancellation: Cancellation,
) -> list[Outcome]:
    """The outcomes of a part, numbered as the rows of `blocks`."""
    own = [_taken(blocks[block], positions) for block, positions in part]
    outcomes = batcher.start(own, outputs, cancellation)()
    return [placed for outcome in outcomes for placed in _placed(outcome, part[outcome.block])]


def _taken(block: Arrays, positions: range | Array) -> Arrays:
    index = slice(positions.start, positions.stop) if isinstance(positions, range) else positions
    return {name: array[index] for name, array in block.items()}


def _placed(outcome: Outcome, rows: Rows) -> Iterator[Outcome]:
    positions, result = rows.positions[outcome.start : outcome.stop], outcome.result
    if isinstance(positions, range):
        yield Outcome(rows.block, positions.start, positions.stop, result)
        return
    for at, row in enumerate(positions.tolist()):
        own = result if isinstance(result, Error) else [array[at : at + 1] for array in result]
        yield Outcome(rows.block, row, row + 1, own)


def _part_work(batcher: Batcher) -> float:
    return _BATCHES_PER_STREAM * batcher.streams.count * batcher.work.budget


def _row_work(batcher: Batcher, block: Arrays) -> float:
    size = string_bytes(block) // _count(block)
    return batcher.packer.work_of(block) + batcher.work_of_bytes(size)


def _text_bytes(block: Arrays) -> Array:
    sizes = np.zeros(_count(block), np.int64)
    for array in block.values():
        if array.dtype.hasobject and array.ndim == 1:
            sizes += np.fromiter(map(len, array), np.int64, len(array))
    return sizes


def _count(block: Arrays) -> int:
    return len(next(iter(block.values())))
