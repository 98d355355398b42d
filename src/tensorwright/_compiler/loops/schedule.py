"""The compiled loops that compute some tensors, for one set of input shapes and strides."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from numpy.typing import NDArray

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.loops.codegen import KERNEL, assemble
from tensorwright._compiler.loops.expressions import Buffer, Load, Loop, dense_strides
from tensorwright._compiler.loops.kernel_spec import ADDRESSES, FAULT, NEXT_UNIT, KernelSpec
from tensorwright._compiler.loops.lazy import Lazy, store
from tensorwright._compiler.loops.tiling import lay_out
from tensorwright._compiler.runtime.buffers import BufferPool
from tensorwright._compiler.runtime.thread_pool import ThreadPool

_WORK_PER_THREAD = 1 << 21  # Instructions times elements: about what waking a thread costs.
_KERNELS_KEPT = 256
_PAST_EVERY_UNIT = 1 << 62


@lru_cache(_KERNELS_KEPT)
def kernel_for(spec: KernelSpec, processor: Processor) -> jit.NativeFunction:
    """Compile `spec`, unless that was done lately."""
    return jit.MachineCode(assemble(spec, processor), processor).function(KERNEL, 2)


class _Launch:
    """A kernel, with the table that fits it to one loop."""

    def __init__(self, loop: Loop, slots: dict[Buffer, int]) -> None:
        layout = lay_out(loop)
        self.kernel = kernel_for(layout.spec, jit.host())
        self.slots = [slots.setdefault(buffer, len(slots)) for buffer in layout.buffers]
        self.spent: list[int] = []
        """The slots that nothing needs afterwards."""
        self._table = (ctypes.c_int64 * len(layout.table))(*layout.table)
        self._shared = ctypes.c_int64 * (ADDRESSES + len(self.slots))
        self._useful_threads = layout.work // _WORK_PER_THREAD
        self._origins = layout.origins

    def run(
        self, arrays: list[NDArray[Any]], threads: ThreadPool, cancellation: Cancellation | None
    ) -> None:
        shared = self._shared(*[0] * ADDRESSES, *[array.ctypes.data for array in arrays])
        if not self._useful_threads:
            self.kernel(self._table, shared)
        elif cancellation is None:
            threads.share(partial(self._work, shared, arrays), self._useful_threads - 1)
        else:
            with cancellation.stopping(partial(shared.__setitem__, NEXT_UNIT, _PAST_EVERY_UNIT)):
                threads.share(partial(self._work, shared, arrays), self._useful_threads - 1)
        if shared[FAULT]:
            raise RunError(f"{self._origins[shared[FAULT] - 1]}: integer division by zero.")

    def _work(self, shared: object, arrays: object) -> None:
        """Holding `arrays` keeps them alive for a helper whose caller was interrupted."""
        self.kernel(self._table, shared)


class Schedule:
    """Loops in an order that fills each buffer before it is read."""

    def __init__(self, tensors: Sequence[Lazy]) -> None:
        results = _result_buffers(tensors)
        slots: dict[Buffer, int] = {}
        self._results = [
            (slots.setdefault(buffer, len(slots)), tensor.shape)
            for buffer, tensor in zip(results, tensors, strict=True)
        ]
        kept = len(slots)
        self.launches = [_Launch(loop, slots) for loop in _in_running_order(results)]
        last_uses = {slot: launch for launch in self.launches for slot in launch.slots}
        for slot, launch in last_uses.items():
            if slot >= kept:
                launch.spent.append(slot)
        sizes = {buffer.feed: math.prod(buffer.shape) for buffer in slots if buffer.feed}
        self._largest_feed = max(sizes, key=sizes.__getitem__, default="")
        # The formulas are no longer needed, and would make a kept schedule large.
        self._buffers = [Buffer(b.dtype, b.shape, b.strides, b.feed, b.constant) for b in slots]

    def run(
        self,
        feeds: Mapping[str, NDArray[Any]],
        pool: BufferPool,
        threads: ThreadPool,
        cancellation: Cancellation | None,
    ) -> list[NDArray[Any]]:
        """Run the loops on feeds that have the shapes, strides and types planned for."""
        live: dict[int, NDArray[Any]] = {}

        def array(slot: int) -> NDArray[Any]:
            buffer = self._buffers[slot]
            if buffer.feed is not None:
                return feeds[buffer.feed]
            if buffer.constant is not None:
                return buffer.constant
            if slot not in live:
                live[slot] = pool.empty(buffer.shape, buffer.dtype, feeds.get(self._largest_feed))
            return live[slot]

        for launch in self.launches:
            if cancellation is not None:
                cancellation.check()
            launch.run([array(slot) for slot in launch.slots], threads, cancellation)
            for slot in launch.spent:
                live.pop(slot, None)
        return [array(slot).reshape(shape) for slot, shape in self._results]


def _result_buffers(tensors: Sequence[Lazy]) -> list[Buffer]:
    """A dense buffer for each tensor: one that loops fill anyway, or else a new one."""
    found: dict[Lazy, Buffer] = {}
    for tensor in tensors:
        body = tensor.body
        if (
            isinstance(body, Load)
            and body.buffer.loops
            and body.strides == dense_strides(tensor.shape, tensor.dtype)
            and tensor.size == Lazy.of(body.buffer).size
        ):
            found[tensor] = body.buffer
    missing = [tensor for tensor in dict.fromkeys(tensors) if tensor not in found]
    found.update(zip(missing, store(missing), strict=True))
    return [found[tensor] for tensor in tensors]


def _in_running_order(results: Sequence[Buffer]) -> list[Loop]:
    ordered: dict[Loop, None] = {}
    pending = [loop for buffer in results for loop in buffer.loops]
    while pending:
        sources = dict.fromkeys(load.buffer for load in pending[-1].loads())
        waiting = [loop for buffer in sources for loop in buffer.loops if loop not in ordered]
        if waiting:
            pending += waiting
        else:
            ordered[pending.pop()] = None
    return list(ordered)
