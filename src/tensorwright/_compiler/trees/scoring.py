"""`Scorer`: each row's sums over a forest, by the method that suits the trees and the call."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import ModelError
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.llvm.assembly import Assembly, module_text
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import CACHE_LINE, DType
from tensorwright._compiler.runtime.buffers import address_of
from tensorwright._compiler.runtime.thread_pool import ThreadPool
from tensorwright._compiler.trees.blocks import PARAMETERS, Job, Model
from tensorwright._compiler.trees.forest import Aggregate, Forest
from tensorwright._compiler.trees.reading import Array
from tensorwright._compiler.trees.sweeps import BLOCK_ROWS, sweep_kernel, sweep_tables
from tensorwright._compiler.trees.walks import WALKS, walk_kernel, walk_tables

_Emitter = Callable[[Processor, DType, Aggregate], Assembly]
_LEAST_SWEPT_ROWS = 16
_BYTES_IN_A_WALKED_BLOCK = 256 << 10
_LEAST_SHARED_STEPS = 30_000
"""Fewer steps down the trees than this are over before a helper has woken."""
_Job = ctypes.c_int64 * len(Job)


@cache
def _kernel(
    emit: _Emitter, processor: Processor, dtype: DType, aggregate: Aggregate
) -> jit.NativeFunction:
    text = module_text({"kernel": emit(processor, dtype, aggregate)})
    return jit.MachineCode(text, processor).function("kernel", PARAMETERS)


class _Method:
    """A kernel, and the tables that it reads."""

    def __init__(
        self, kernel: jit.NativeFunction, forest: Forest, tables: dict[Model, Array]
    ) -> None:
        self.kernel, self._tables = kernel, tables
        self.columns = len(tables[Model.FEATURES])
        counts = len(forest.roots), self.columns, len(tables[Model.BASES]), forest.width
        addresses = (address_of(tables[x]) if x in tables else 0 for x in [*Model][len(counts) :])
        self.record = (ctypes.c_int64 * len(Model))(*counts, *addresses)


class _OneRow:
    """Memory for a call of one row. Finding new arrays' addresses takes as long as the trees."""

    def __init__(self, method: _Method, features: int, targets: int, dtype: DType) -> None:
        self._kernel, self._job = method.kernel, _Job()
        self._x, self._results = np.empty((1, features), dtype), np.empty((1, targets), dtype)
        self._scratch = np.empty(method.columns + 1 + targets + 2 * WALKS, dtype)
        x, results, scratch = map(address_of, (self._x, self._results, self._scratch))
        words = (
            ctypes.addressof(method.record),
            x,
            0,
            1,
            results,
            1,
            scratch,
            ctypes.addressof(self._job),
        )
        self._arguments = tuple(map(ctypes.c_void_p, words))

    def sums(self, x: Array) -> Array:
        self._x[...] = x if x.shape == self._x.shape else x[:, : self._x.shape[1]]
        self._job[0] = 0
        self._kernel(*self._arguments)
        return self._results.copy()


class Scorer:
    """Any number of threads may share one."""

    def __init__(
        self, forest: Forest, bases: Array, aggregate: Aggregate, processor: Processor
    ) -> None:
        if forest.nodes.nbytes >> 33:
            raise ModelError("it has too many nodes")
        self.dtype, self._targets = forest.dtype, len(bases)
        self._steps = len(forest.roots) * len(forest.levels)
        self._idle: list[_OneRow] = []
        self.least_features = int(forest.features.max(initial=-1)) + 1

        def method(emit: _Emitter, tables: dict[Model, Array]) -> _Method:
            kernel = _kernel(emit, processor, forest.dtype, aggregate)
            return _Method(kernel, forest, tables | {Model.BASES: bases.astype(forest.dtype)})

        self._walks, swept = method(walk_kernel, walk_tables(forest)), sweep_tables(forest)
        self._sweeps = swept and method(sweep_kernel, swept)
        self._walked_row_bytes = (self._walks.columns + 1 + self._targets) * self.dtype.itemsize

    @property
    def has_small_trees(self) -> bool:
        return bool(self._sweeps)

    def sums(
        self, x: Array, pool: ThreadPool, threads: int, cancellation: Cancellation | None
    ) -> Array:
        """`x` has at least `least_features` columns."""
        if (rows := len(x)) == 1:
            try:
                one = self._idle.pop()
            except IndexError:
                one = _OneRow(self._walks, self.least_features, self._targets, self.dtype)
            results = one.sums(x)
            self._idle.append(one)
            return results
        x, results = (
            np.ascontiguousarray(x, self.dtype),
            np.empty((rows, self._targets), self.dtype),
        )
        threads = threads if rows * self._steps >= _LEAST_SHARED_STEPS else 1
        if rows >= _LEAST_SWEPT_ROWS and self._sweeps:
            method, block = self._sweeps, BLOCK_ROWS
            row_bytes = method.columns + 1 + self._targets * self.dtype.itemsize
        else:
            method, row_bytes, block = self._walks, self._walked_row_bytes, rows
            if rows > WALKS:
                most = min(_BYTES_IN_A_WALKED_BLOCK // row_bytes, -(-rows // threads))
                block = -(-max(most, 1) // WALKS) * WALKS
        job = _Job()
        arguments = (
            method.record,
            address_of(x),
            x.shape[1] * x.itemsize,
            rows,
            address_of(results),
            block,
        )

        def work() -> None:
            scratch = np.empty(block * row_bytes + 2 * CACHE_LINE, np.uint8)
            method.kernel(*arguments, (address_of(scratch) + CACHE_LINE - 1) & -CACHE_LINE, job)

        helpers = min(threads, -(-rows // max(block, 1))) - 1
        run = partial(pool.share, work, helpers) if helpers > 0 else work
        if cancellation is None:
            run()
        else:
            with cancellation.stopping(partial(job.__setitem__, Job.IS_STOPPED, 1)):
                run()
        return results
