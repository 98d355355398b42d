"""`Scorer`: each row's sums over a forest, by the method that suits the trees and the call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tensorwright._base.errors import ModelError
from tensorwright._base.forks import ForkSafeLock
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.trees import sweeps, walks
from tensorwright._compiler.trees.forest import Aggregate, Forest
from tensorwright._compiler.trees.launching import Method, Rows, Workers, row_count
from tensorwright._compiler.trees.reading import Array
from tensorwright._compiler.trees.sweep_tables import (
    BLOCK_ROWS,
    SmallTrees,
    small_trees,
    sweep_words,
)

_LEAST_SWEPT_ROWS = 16
_BYTES_IN_A_WALKED_BLOCK = 256 << 10
_LEAST_SHARED_STEPS = 30_000
"""Fewer steps down the trees than this are over before a helper has woken."""


class Scorer:
    """Any number of threads may share one. Both methods add the same leaves in the same order."""

    def __init__(
        self, forest: Forest, bases: Array, aggregate: Aggregate, processor: Processor
    ) -> None:
        if (len(forest.nodes) + len(forest.links.keys)) * forest.nodes.itemsize >> 33:
            raise ModelError("it has too many nodes")
        self._steps = len(forest.roots) * len(forest.levels)
        self._idle: list[Callable[[Rows], Array]] = []
        self.least_features = int(forest.features.max(initial=-1)) + 1
        bases, small = bases.astype(forest.dtype), small_trees(forest)
        words, scratch = walks.walk_words(forest)
        self._walks = Method(walks.walk_kernel, processor, aggregate, words, bases, scratch)
        self.has_small_trees = small is not None
        # A server of single rows never needs their tables, which are most of the time to open.
        self._sweeps: Method | Callable[[], Method] | None
        self._sweeps = small and partial(_sweeping, forest, small, bases, aggregate, processor)
        self._lock = ForkSafeLock()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_idle": []}

    def sums(self, x: Rows, workers: Workers) -> Array:
        """`x` has at least `least_features` columns."""
        if (rows := row_count(x)) == 1:
            try:
                run = self._idle.pop()
            except IndexError:
                run = self._walks.for_one_row(self.least_features)
            results = run(x)
            self._idle.append(run)
            return results
        if rows * self._steps < _LEAST_SHARED_STEPS:
            workers = workers._replace(threads=1)
        if rows >= _LEAST_SWEPT_ROWS and self._sweeps:
            with self._lock:
                if not isinstance(self._sweeps, Method):
                    self._sweeps = self._sweeps()
            return self._sweeps.run(x, BLOCK_ROWS, workers)
        block = rows
        if rows > walks.WALKS:
            share = -(-rows // workers.threads)
            most = max(min(_BYTES_IN_A_WALKED_BLOCK // self._walks.row_bytes, share), 1)
            block = -(-most // walks.WALKS) * walks.WALKS
        return self._walks.run(x, block, workers)


def _sweeping(
    forest: Forest, small: SmallTrees, bases: Array, aggregate: Aggregate, processor: Processor
) -> Method:
    words, scratch = sweep_words(forest, small, processor)
    return Method(sweeps.sweep_kernel, processor, aggregate, words, bases, scratch)
