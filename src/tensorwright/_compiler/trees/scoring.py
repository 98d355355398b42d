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
_LEAST_SHARED_VOTES = 20_000
"""Less work than this is over before a helper has woken."""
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


class Scorer:
    """Any number of threads may share one."""

    def __init__(
        self, forest: Forest, bases: Array, aggregate: Aggregate, processor: Processor
    ) -> None:
        if forest.nodes.nbytes >> 33:
            raise ModelError("it has too many nodes")
        self.dtype, self._targets, self._trees = forest.dtype, len(bases), len(forest.roots)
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
        """`x` is contiguous, of this scorer's type, and has at least `least_features` columns."""
        rows, results = len(x), np.empty((len(x), self._targets), self.dtype)
        threads = threads if rows * self._trees >= _LEAST_SHARED_VOTES else 1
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
            scratch = ctypes.create_string_buffer(block * row_bytes + 2 * CACHE_LINE)
            method.kernel(
                *arguments, (ctypes.addressof(scratch) + CACHE_LINE - 1) & -CACHE_LINE, job
            )

        helpers = min(threads, -(-rows // max(block, 1))) - 1
        run = partial(pool.share, work, helpers) if helpers > 0 else work
        if cancellation is None:
            run()
        else:
            with cancellation.stopping(partial(job.__setitem__, Job.IS_STOPPED, 1)):
                run()
        return results
