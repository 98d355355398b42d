"""Batching rows of text and pictures, on the sizes that they have once the prefix has run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error, InputError, RunError
from tensorwright._runtime.batching.axis import RowAxis
from tensorwright._runtime.batching.batcher import Batcher, Outcome, Streams
from tensorwright._runtime.prefix import Prefix
from tensorwright._runtime.runner import Arrays, Run
from tensorwright._tensor import Signature

_Place: TypeAlias = tuple[int, int]
"""A block's position, and a row's position in it."""
# The network starts on rows once they fill this many bytes, and the prefix goes on meanwhile.
_ROUND_BYTES = 16 << 20
_STEP_ROWS = 256


class RawBatcher(Batcher):
    """Runs the prefix on each row, and hands the results to the network's own batcher."""

    def __init__(
        self, signature: Signature, axis: RowAxis, whole: Run, prefix: Prefix, network: Batcher
    ) -> None:
        super().__init__(
            signature, axis, Streams(whole), work=replace(network.work, footprint=None)
        )
        self.network, self._prefix = network, prefix
        self.streams = Streams(whole, network.streams.count)

    def explain(self) -> str:
        return self.network.explain()

    @property
    def knows_output_sizes(self) -> bool:
        return self.network.knows_output_sizes

    def work_of_bytes(self, size: int) -> float:
        shapes, work = self._prefix.likely_shapes(size), self.network.work
        memory = work.of_memory({name: (1, *shape) for name, shape in shapes.items()})
        return size + max(work.of_row(self.network.signature.inputs, shapes), memory)

    def start(
        self,
        blocks: Sequence[Arrays],
        outputs: Sequence[str],
        cancellation: Cancellation | None = None,
    ) -> Callable[[], list[Outcome]]:
        outcomes: list[Outcome] = []
        running: Callable[[], list[Outcome]] = list
        for rows in self._rounds(blocks, outcomes, cancellation):
            following = self._start_network(rows, outputs, cancellation)
            outcomes += running()
            running = following
        return lambda: sorted([*outcomes, *running()], key=lambda outcome: outcome[:2])

    def _rounds(
        self, blocks: Sequence[Arrays], failures: list[Outcome], cancellation: Cancellation | None
    ) -> Iterator[dict[_Place, Arrays]]:
        """The network's inputs for each row, a bounded number of bytes at a time."""
        ready: dict[_Place, Arrays] = {}
        size, step = 0, self._prefix.threads
        for position, block in enumerate(blocks):
            start, count = 0, len(next(iter(block.values())))
            while start < count:
                piece = {name: array[start : start + step] for name, array in block.items()}
                rows, before = self._rows(piece, cancellation), size
                for at, row in enumerate(rows, start):
                    if isinstance(row, Error):
                        failures.append(Outcome(position, at, at + 1, row))
                    else:
                        ready[position, at] = row
                        size += sum(array.nbytes for array in row.values())
                start += len(rows)
                fitting = _ROUND_BYTES * len(rows) // max(4 * (size - before), 1)
                step = max(min(fitting, 4 * step, _STEP_ROWS), self._prefix.threads)
                if size >= _ROUND_BYTES:
                    yield ready
                    ready, size = {}, 0
        yield ready

    def _rows(self, piece: Arrays, cancellation: Cancellation | None) -> list[Arrays | Error]:
        count = len(next(iter(piece.values())))
        try:
            rows = self._prefix.rows(piece, cancellation)
        except (InputError, RunError) as error:  # An op before the host's failed, on some row.
            if cancellation is not None:
                cancellation.check()
            singles = ({name: x[at : at + 1] for name, x in piece.items()} for at in range(count))
            return [error] if count == 1 else [self._rows(x, cancellation)[0] for x in singles]
        for name in piece.keys() & self.network.signature.inputs.keys():
            for at, row in enumerate(rows):
                if not isinstance(row, Error):
                    row[name] = piece[name][at, ...]
        return rows

    def _start_network(
        self, rows: dict[_Place, Arrays], outputs: Sequence[str], cancellation: Cancellation | None
    ) -> Callable[[], list[Outcome]]:
        by_shape: dict[object, list[_Place]] = defaultdict(list)
        for place, row in rows.items():
            by_shape[tuple((name, array.shape) for name, array in row.items())].append(place)
        groups = list(by_shape.values())
        blocks = [
            {name: np.stack([rows[place][name] for place in group]) for name in rows[group[0]]}
            for group in groups
        ]
        wait = self.network.start(blocks, outputs, cancellation)

        def outcomes() -> list[Outcome]:
            found = []
            for group, start, stop, result in wait():
                for at, (block, row) in enumerate(groups[group][start:stop]):
                    own = result if isinstance(result, Error) else [x[at : at + 1] for x in result]
                    found.append(Outcome(block, row, row + 1, own))
            return found

        return outcomes
