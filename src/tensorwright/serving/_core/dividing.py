"""Cutting a large request's rows into parts, between which other callers get their turns."""

from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error
from tensorwright._runtime.batching import Batcher, Outcome
from tensorwright._runtime.batching.packing import rows_in
from tensorwright._runtime.batching.work import string_bytes
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor.incoming import Array

_BATCHES_PER_STREAM = 2
"""The most in one part, which is enough to keep every thread busy."""
_TURN_SECONDS = 0.25
"""How long a part should take, and so how long others wait."""
_LEAST_CALLS = 8
"""A part may last as long as this many of the smallest calls, or batching would gain little."""
_GROWTH = 4
"""Parts start small, and may grow by this much each, until their time shows the model's speed."""


class Rows(NamedTuple):
    """Some rows of the block at position `block`."""

    block: int
    positions: range | Array


class Turn(NamedTuple):
    """One part of the rows, and its work."""

    rows: list[Rows]
    work: float


class Divider:
    """Divides one model's requests. Shapes do not tell its speed, so it goes by earlier parts."""

    def __init__(self, batcher: Batcher, *, is_text: bool) -> None:
        self._batcher, self._is_text = batcher, is_text
        self._most = _BATCHES_PER_STREAM * batcher.streams.count * batcher.work.budget
        self._part_work = self._most / _GROWTH**2

    def is_large(self, blocks: Sequence[Arrays]) -> bool:
        """Whether the blocks hold more work than one part."""
        room = self._part_work
        for block in blocks:
            size = string_bytes(block) // rows_in(block)
            row = self._batcher.packer.work_of(block) + self._batcher.work_of_bytes(size)
            room -= rows_in(block) * row
            if room < 0:
                return len(blocks) > 1 or rows_in(block) > 1
        return False

    def divide(self, blocks: Sequence[Arrays]) -> Iterator[Turn]:
        """Each part is sized when it is asked for. Rows of like size stay together, to pad less."""
        part, done = list[Rows](), 0.0
        works = [self._batcher.packer.work_of(block) for block in blocks]
        for position in sorted(range(len(blocks)), key=works.__getitem__, reverse=True):
            rows, sizes = self._ordered(blocks[position])
            start = 0
            while start < len(rows):
                work = works[position] + self._batcher.work_of_bytes(int(sizes[rows[start]]))
                if part and done + work > self._part_work:
                    yield Turn(part, done)
                    part, done = [], 0.0
                taken = rows[start : start + max(int((self._part_work - done) / work), 1)]
                part.append(Rows(position, taken))
                start, done = start + len(taken), done + len(taken) * work
        yield Turn(part, done)

    def run(
        self,
        blocks: Sequence[Arrays],
        part: Turn,
        outputs: Sequence[str],
        cancellation: Cancellation,
        quickest: float,
    ) -> list[Outcome]:
        """A part's outcomes, numbered as in `blocks`. `quickest` is the least that a call takes."""
        own = [_taken(blocks[block], positions) for block, positions in part.rows]
        start = perf_counter()
        outcomes = self._batcher.start(own, outputs, cancellation)()
        self._learn(part.work, perf_counter() - start, max(_TURN_SECONDS, _LEAST_CALLS * quickest))
        return [placed for x in outcomes for placed in _placed(x, part.rows[x.block])]

    def _learn(self, work: float, seconds: float, allowed: float) -> None:
        fitting = work * allowed / max(seconds, 1e-9)
        if seconds > allowed:
            self._part_work = max(fitting, self._part_work / _GROWTH)
        else:  # A request's last few rows are slow for their work, and that is no reason to shrink.
            self._part_work = max(self._part_work, min(fitting, work * _GROWTH))
        self._part_work = min(self._part_work, self._most)

    def _ordered(self, block: Arrays) -> tuple[range | Array, Array]:
        """A block's rows in the order to run them, and the bytes of each one's strings."""
        if self._is_text:
            sizes = _text_bytes(block)
            return np.argsort(-sizes, kind="stable"), sizes
        return range(rows_in(block)), np.full(rows_in(block), string_bytes(block) // rows_in(block))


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


def _text_bytes(block: Arrays) -> Array:
    sizes = np.zeros(rows_in(block), np.int64)
    for array in block.values():
        if array.dtype.hasobject and array.ndim == 1:
            sizes += np.fromiter(map(len, array), np.int64, len(array))
    return sizes
