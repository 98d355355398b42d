"""`Method`: a kernel with its tables, run over a call's rows on several threads."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorwright._base.cache import kept
from tensorwright._base.cancellation import Cancellation
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.llvm.assembly import module_text
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import CACHE_LINE, DType
from tensorwright._compiler.runtime.buffers import address_of
from tensorwright._compiler.runtime.thread_pool import ThreadPool
from tensorwright._compiler.trees.blocks import PARAMETERS, Block, Job, Word, Words
from tensorwright._compiler.trees.forest import Aggregate
from tensorwright._compiler.trees.reading import Array

Rows: TypeAlias = Array | list[Array]
"""A matrix, or its columns as vectors of one length."""
_Emitter: TypeAlias = Callable[[Block], None]
_Job = ctypes.c_int64 * len(Job)


class Workers(NamedTuple):
    """Who runs one call."""

    pool: ThreadPool
    threads: int
    cancellation: Cancellation | None


def row_count(x: Rows) -> int:
    return len(x[0]) if isinstance(x, list) else len(x)


@cache
def _kernel(
    emit: _Emitter, processor: Processor, dtype: DType, aggregate: Aggregate
) -> jit.NativeFunction:
    def compiled() -> bytes:
        text = module_text({"kernel": Block(processor, dtype, aggregate).for_each(emit)})
        return jit.Compilation(text, processor).object_file()

    code = kept((emit.__name__, processor, dtype, aggregate), compiled)
    return jit.MachineCode([code], processor).function("kernel", PARAMETERS)


class Method:
    """`scratch` is the bytes that the kernel needs for each row of a block, and besides."""

    def __init__(
        self,
        emit: _Emitter,
        processor: Processor,
        aggregate: Aggregate,
        words: Words,
        bases: Array,
        scratch: tuple[int, int],
    ) -> None:
        self._arguments = emit, processor, aggregate, words, bases, scratch
        self._kernel, self._bases = _kernel(emit, processor, bases.dtype, aggregate), bases
        self._words: Words = {**words, Word.BASES: bases, Word.TARGET_COUNT: len(bases)}
        given: Words = dict.fromkeys(Word, 0)
        given.update(self._words)
        numbers = [x if isinstance(x, int) else address_of(x) for x in given.values()]
        self._record = (ctypes.c_int64 * len(Word))(*numbers)
        self.row_bytes, self._other_bytes = scratch[0] + bases.nbytes, scratch[1]

    def __reduce__(self) -> tuple[object, ...]:
        """Addresses hold in one process only."""
        return Method, self._arguments

    def run(self, x: Rows, block: int, workers: Workers) -> Array:
        """Each row's sums. `x` must have every feature that the trees read."""
        dtype, rows, job = self._bases.dtype, row_count(x), _Job()
        x = [np.asarray(each, dtype) for each in x] if isinstance(x, list) else np.asarray(x, dtype)
        sources, results = _sources(x), np.empty((rows, len(self._bases)), dtype)
        arguments = self._record, address_of(sources), rows, address_of(results), block

        def work() -> None:
            scratch = self._scratch(block)
            self._kernel(*arguments, (address_of(scratch) + CACHE_LINE - 1) & -CACHE_LINE, job)

        helpers = min(workers.threads, -(-rows // max(block, 1))) - 1
        run = partial(workers.pool.share, work, helpers) if helpers > 0 else work
        if workers.cancellation is None:
            run()
        else:
            with workers.cancellation.stopping(partial(job.__setitem__, Job.IS_STOPPED, 1)):
                run()
        return results

    def for_one_row(self, features: int) -> Callable[[Rows], Array]:
        """`run` for one thread and one row, in memory of its own.

        Finding the addresses of new arrays takes as long as the trees.
        """
        row, results = (np.empty((1, n), self._bases.dtype) for n in (features, len(self._bases)))
        held, job = (_sources(row), results, self._scratch(1)), _Job()
        sources, sums, scratch = map(address_of, held)
        words = ctypes.addressof(self._record), sources, 1, sums, 1, scratch, ctypes.addressof(job)
        kernel, arguments = self._kernel, tuple(map(ctypes.c_void_p, words))
        next_row = Job.NEXT_ROW.value

        def run(x: Rows) -> Array:
            x = np.concatenate(x) if isinstance(x, list) else x
            row[...] = x if x.size == features else x[..., :features]
            job[next_row] = 0
            kernel(*arguments)
            return held[1].copy()

        return run

    def _scratch(self, block: int) -> Array:
        return np.empty(block * self.row_bytes + self._other_bytes + CACHE_LINE, np.uint8)


def _sources(x: Rows) -> Array:
    if isinstance(x, list):
        return np.array([(address_of(column), column.strides[0]) for column in x], np.int64)
    sources = np.full((x.shape[1], 2), x.strides[0], np.int64)
    sources[:, 0] = address_of(x) + np.arange(x.shape[1]) * x.strides[1]
    return sources
