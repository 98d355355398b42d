"""Running blocks of rows as batches, so that each row gets the answer that it would get alone."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import CALLER_ERRORS, Error, RunError, with_context
from tensorwright._base.forks import ForkSafeLock
from tensorwright._runtime.agreement import first_disagreement
from tensorwright._runtime.batching.axis import RowAxis
from tensorwright._runtime.batching.packing import BlockSlice, MiscountedRows, Packer, rows_in
from tensorwright._runtime.batching.work import WorkModel, string_bytes
from tensorwright._runtime.runner import Arrays, Run
from tensorwright._runtime.thread_pools import thread_pool
from tensorwright._tensor import Signature
from tensorwright._tensor.incoming import Array
from tensorwright._tensor.lists import join_lists

_ROW_ERRORS = (*CALLER_ERRORS, RunError)
# The graph cannot show that padding is inert, nor what an unknown operator does to rows. There,
# spot checks fall on shared batches 1, 8, 64, ..., and likewise among the padded ones.
_CHECK_SPACING = 8


@dataclass(frozen=True)
class Streams:
    """The ways to run a batch."""

    alone: Run
    """Uses every thread for one call."""
    count: int = 1
    together: Run | None = None
    """Shares the threads between `count` calls at once."""


class Outcome(NamedTuple):
    """What became of rows `start` to `stop` of the block at position `block`."""

    block: int
    start: int
    stop: int
    result: list[Array] | Error
    """The outputs asked for, each with a leading axis of these rows, or why one row failed."""

    @property
    def nbytes(self) -> int:
        """The size of the outputs, with their strings' text."""
        if isinstance(self.result, Error):
            return 0
        return sum(x.nbytes for x in self.result) + string_bytes(dict(enumerate(self.result)))


class Batcher:
    """Batches the rows of one signature. Any number of threads may share one."""

    def __init__(
        self,
        signature: Signature,
        axis: RowAxis,
        streams: Streams,
        pad: Mapping[str, object] | None = None,
        work: WorkModel | None = None,
        precision_error: float = 0.0,
    ) -> None:
        self.signature, self.axis, self.streams = signature, axis, streams
        self.work = work or WorkModel()
        self.packer = Packer(signature, axis, pad or {}, self.work)
        self.obstacle = axis.obstacle
        # At lower precision, a batch and a row alone may each be off, in opposite directions.
        self.tolerance = 2 * precision_error
        self._check_lock = ForkSafeLock()
        self._shared_batches = {False: 0, True: 0}
        self._next_check = {False: 1, True: 1}

    def explain(self) -> str:
        """Whether rows share batches, and if not, why."""
        if self.obstacle:
            return f"Rows run singly: {self.obstacle}."
        size = f"of {self.axis.size} rows" if self.axis.size else "sized by their work"
        return f"Rows share batches {size}. Batches that run at once: {self.streams.count}."

    def start(
        self,
        blocks: Sequence[Arrays],
        outputs: Sequence[str],
        cancellation: Cancellation | None = None,
    ) -> Callable[[], list[Outcome]]:
        """Start on checked blocks of rows, and return a function that waits for the outcomes.

        Each array of a block has a leading axis of rows, followed by the shape of its field in
        `packer.row_fields`. The outcomes cover every row once, ordered by block and by row.
        """
        self.axis.refuse_mixing(outputs)
        batches, streams = self.packer.plan(blocks), self.streams
        shared = streams.together if len(batches) >= streams.count else None
        run = partial(_Submission(self, outputs, cancellation).run, shared or streams.alone)
        done: Iterable[list[Outcome]] = map(run, batches)
        if shared and streams.count > 1:
            futures = [thread_pool("stream", streams.count).submit(run, x) for x in batches]
            done = (future.result() for future in futures)
        return lambda: sorted((one for outcomes in done for one in outcomes), key=lambda o: o[:2])

    def run_requests(
        self,
        requests: Sequence[Arrays],
        outputs: Sequence[str],
        cancellation: Cancellation | None = None,
    ) -> list[list[Array] | Error]:
        """Run calls that were checked against the signature, giving each its outputs or its error.

        Small calls share batches, and a large one is divided between several.
        """
        self.axis.refuse_mixing(outputs)
        results: dict[int, list[Array] | Error] = {}
        shared = [index for index, arrays in enumerate(requests) if self._can_share(arrays)]
        if len(shared) > 1 or (shared and self.is_large(requests[shared[0]])):
            outcomes = self.start([requests[index] for index in shared], outputs, cancellation)()
            for block, own in itertools.groupby(outcomes, lambda outcome: outcome.block):
                if (joined := self.join(list(own), outputs)) is not None:
                    results[shared[block]] = joined
        return [
            results[index]
            if index in results
            else _attempt(partial(self.streams.alone, arrays, outputs, cancellation), cancellation)
            for index, arrays in enumerate(requests)
        ]

    def is_large(self, request: Arrays) -> bool:
        """Whether a call has rows enough for a batch on each stream, and is faster divided."""
        if not self._can_share(request) or (rows := rows_in(request)) == 1:
            return False
        if self.axis.quantizes:  # Not for speed: each row needs a scale of its own.
            return True
        row = self.packer.work_of(request) + self.work_of_bytes(string_bytes(request) // rows)
        return rows * row > self.work.budget * max(self.streams.count, 2)

    @property
    def knows_output_sizes(self) -> bool:
        """Whether the work of a row accounts for its results."""
        return bool(self.work.footprint and self.work.footprint.knows_outputs)

    def work_of_bytes(self, size: int) -> float:
        """The work in a row's strings, which its shape does not show."""
        return size

    def join(self, outcomes: list[Outcome], outputs: Sequence[str]) -> list[Array] | Error | None:
        """One call's outputs from those of its rows, or `None` if they do not fit together."""
        parts = []
        for _, start, _, result in outcomes:
            if isinstance(result, Error):
                return with_context(f"Row {start}", result) if len(outcomes) > 1 else result
            parts.append(result)
        if not self._can_divide:
            return None
        if len(parts) == 1:
            return parts[0]
        joined = []
        for name, column in zip(outputs, zip(*parts, strict=True), strict=True):
            if self.signature.outputs[name].count:
                joined.append(join_lists(column))
            elif len({x.shape[1:] for x in column}) == 1:
                joined.append(np.concatenate(column))
            else:
                return None
        return joined

    @property
    def _can_divide(self) -> bool:
        """Whether a call's rows may be run apart, and their results joined."""
        return not self.obstacle or self.axis.quantizes

    def _can_share(self, request: Arrays) -> bool:
        if not self._can_divide or self.axis.size or not self.axis.inputs.issuperset(request):
            return False
        counts = {array.shape[:1] for array in request.values()}
        return len(counts) == 1 and counts.isdisjoint([(), (0,)])

    def _spot_check(self, padded: bool, check: Callable[[], str | None]) -> None:
        """Run `check` if one is due. Other batches wait here, so none escapes a failing check."""
        with self._check_lock:
            due = self._shared_batches[padded] + 1 >= self._next_check[padded]
            if due and not self.obstacle:
                if difference := check():
                    self.obstacle = f"a spot check found that in a batch, {difference}"
                self._next_check[padded] *= _CHECK_SPACING
            self._shared_batches[padded] += 1


@dataclass(frozen=True)
class _Submission:
    """The batches that one caller handed over, and how to run each."""

    batcher: Batcher
    outputs: Sequence[str]
    cancellation: Cancellation | None

    def run(self, run: Run, batch: list[BlockSlice]) -> list[Outcome]:
        """Run a batch, halving it on failure until only the bad rows are left out."""
        batcher = self.batcher
        if len(batch) == 1 and batch[0].rows == 1:
            return [Outcome(*batch[0][:3], self._alone(run, batch[0]))]
        if not batcher.obstacle and batcher.axis.inputs.issuperset(batch[0].arrays):
            try:
                parts = self._compute(run, batch)
            except MiscountedRows as error:
                batcher.obstacle = str(error)
            except _ROW_ERRORS:
                return [one for half in self._halves(batch) for one in self.run(run, half)]
            else:
                padded = batcher.packer.needs_padding(batch)
                if padded or not batcher.axis.is_proved:
                    batcher._spot_check(padded, lambda: self._difference(run, batch, parts))
                if not batcher.obstacle:
                    return [Outcome(*p[:3], part) for p, part in zip(batch, parts, strict=True)]
        return [one for unit in self._units(batch) for one in self.run(run, [unit])]

    def _compute(self, run: Run, batch: list[BlockSlice]) -> list[list[Array]]:
        packer = self.batcher.packer
        if self.cancellation:
            self.cancellation.check()
        results = run(packer.join(batch), self.outputs, self.cancellation)
        return packer.split(batch, self.outputs, results)

    def _alone(self, run: Run, unit: BlockSlice) -> list[Array] | Error:
        return _attempt(lambda: self._compute(run, [unit])[0], self.cancellation)

    def _difference(
        self, run: Run, batch: list[BlockSlice], parts: list[list[Array]]
    ) -> str | None:
        """Compare the batch's first row, which has the most padding, and its last, run alone."""
        first, last = batch[0], batch[-1]
        samples = [
            (first.cut(0, 1), [array[:1] for array in parts[0]]),
            (last.cut(last.rows - 1, last.rows), [array[-1:] for array in parts[-1]]),
        ]
        for unit, batched in samples:
            alone = self._alone(run, unit)
            if isinstance(alone, Error):
                # The row fails only without padding, as an empty one may. Batching is not at fault.
                continue
            if difference := first_disagreement(
                self.outputs, alone, batched, self.batcher.tolerance
            ):
                return difference
        return None

    def _halves(self, batch: list[BlockSlice]) -> list[list[BlockSlice]]:
        if len(batch) > 1:
            return [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
        piece = batch[0]
        return [[piece.cut(0, piece.rows // 2)], [piece.cut(piece.rows // 2, piece.rows)]]

    def _units(self, batch: list[BlockSlice]) -> list[BlockSlice]:
        return [piece.cut(row, row + 1) for piece in batch for row in range(piece.rows)]


def _attempt(
    call: Callable[[], list[Array]], cancellation: Cancellation | None
) -> list[Array] | Error:
    """The outputs, or the error that these inputs caused. A cancellation is raised."""
    try:
        return call()
    except _ROW_ERRORS as error:
        if cancellation:
            cancellation.check()
        return error
