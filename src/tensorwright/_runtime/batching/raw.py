"""Batching rows of text and pictures, on the sizes that they have once the prefix has run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol, TypeAlias

import numpy as np

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error, InputError, RunError
from tensorwright._runtime.batching.axis import RowAxis
from tensorwright._runtime.batching.batcher import Batcher, Outcome, Streams
from tensorwright._runtime.batching.packing import rows_in
from tensorwright._runtime.runner import Arrays, Run
from tensorwright._tensor import Signature
from tensorwright._tensor.incoming import Array

_Place: TypeAlias = tuple[int, int]
"""A block's position, and a row's position in it."""
# The network starts on rows once they fill this many bytes, and the prefix goes on meanwhile.
_ROUND_BYTES = 16 << 20
_STEP_ROWS = 256


class RowSteps(Protocol):
    """What happens to each row before and after the network. `PrefixedModel` explains each."""

    threads: int

    def rows(self, block: Arrays, cancellation: Cancellation | None) -> list[Arrays | Error]: ...
    def windows(self, row: Arrays) -> list[Arrays]: ...
    def network_outputs(self, outputs: Sequence[str]) -> Sequence[str]: ...
    def finish(
        self, row: Arrays, windows: list[list[Array]], outputs: Sequence[str]
    ) -> list[Array]: ...
    def likely_row(self, size: int) -> tuple[int, dict[str, tuple[int, ...]]]: ...


class RawBatcher(Batcher):
    """Runs the prefix on each row, and hands the results to the network's own batcher."""

    def __init__(
        self, signature: Signature, axis: RowAxis, whole: Run, prefix: RowSteps, network: Batcher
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
        (windows, shapes), work = self._prefix.likely_row(size), self.network.work
        memory = work.of_memory({name: (1, *shape) for name, shape in shapes.items()})
        return size + windows * max(work.of_row(self.network.signature.inputs, shapes), memory)

    def start(
        self,
        blocks: Sequence[Arrays],
        outputs: Sequence[str],
        cancellation: Cancellation | None = None,
    ) -> Callable[[], list[Outcome]]:
        self.axis.refuse_mixing(outputs)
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
        """The prefix's results for each row, a bounded number of bytes at a time."""
        ready: dict[_Place, Arrays] = {}
        size, step = 0, self._prefix.threads
        for position, block in enumerate(blocks):
            start, count = 0, rows_in(block)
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
        count = rows_in(piece)
        try:
            return self._prefix.rows(piece, cancellation)
        except (InputError, RunError) as error:  # An op before the host's failed, on some row.
            if cancellation is not None:
                cancellation.check()
            singles = ({name: x[at : at + 1] for name, x in piece.items()} for at in range(count))
            return [error] if count == 1 else [self._rows(x, cancellation)[0] for x in singles]

    def _start_network(
        self, rows: dict[_Place, Arrays], outputs: Sequence[str], cancellation: Cancellation | None
    ) -> Callable[[], list[Outcome]]:
        windows = {place: self._prefix.windows(row) for place, row in rows.items()}
        by_shape: dict[object, list[tuple[_Place, int]]] = defaultdict(list)
        for place, own in windows.items():
            for at, window in enumerate(own):
                by_shape[tuple((name, x.shape) for name, x in window.items())].append((place, at))
        groups, blocks = list(by_shape.values()), []
        for group in groups:
            members = [windows[place][at] for place, at in group]
            blocks.append({name: np.stack([x[name] for x in members]) for name in members[0]})
        wait = self.network.start(blocks, self._prefix.network_outputs(outputs), cancellation)

        def outcomes() -> list[Outcome]:
            results: dict[tuple[_Place, int], list[Array]] = {}
            failures: dict[_Place, Error] = {}
            for group, start, stop, result in wait():
                for row, (place, at) in enumerate(groups[group][start:stop]):
                    if isinstance(result, Error):
                        failures[place] = result
                    else:
                        results[place, at] = [x[row : row + 1] for x in result]

            def finished(place: _Place) -> list[Array] | Error:
                if place in failures:
                    return failures[place]
                own = [results[place, at] for at in range(len(windows[place]))]
                return self._prefix.finish(rows[place], own, outputs)

            return [Outcome(block, row, row + 1, finished((block, row))) for block, row in rows]

        return outcomes
