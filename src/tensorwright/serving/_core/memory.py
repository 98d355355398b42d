"""The memory of running calls and unsent replies: what a request needs, and what is left."""

import threading
from collections.abc import Mapping, Sequence

from tensorwright._base.cancellation import Cancellation
from tensorwright._runtime.batching import Batcher
from tensorwright._runtime.batching.packing import rows_in
from tensorwright._runtime.core import SessionCore
from tensorwright._runtime.runner import Arrays

STRING_BYTES = 128
"""About what Python and an engine together spend on a string, apart from its text."""
_ROW_BYTES = 512
"""The records that the batcher keeps of a row of text."""
_REPLY_COPIES = 4
"""An output is joined, encoded and framed, and each step may copy it."""
_BATCH_BYTES = 2**25
"""About what a batch of small rows takes."""
_HEADROOM = 1.25
"""Small calls can go on beside the largest one, and so cannot keep it waiting for ever."""
_LOOK_SECONDS = 0.05


class CallMemory:
    """A budget of bytes. A call waits for its share, so a slow reader delays and never fails it."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used, self.waiting = limit, 0, 0
        self._changed = threading.Condition()

    def reserve(self, size: int, cancellation: Cancellation) -> None:
        """Take `size` bytes, as soon as they are free."""
        with self._changed:
            self.waiting += 1
            try:
                while not self.try_reserve(size):
                    cancellation.check()
                    self._changed.wait(_LOOK_SECONDS)
            finally:
                self.waiting -= 1

    def try_reserve(self, size: int) -> bool:
        """Take `size` bytes if they are free now."""
        with self._changed:
            if is_free := self.used + size <= self.limit * _HEADROOM:
                self.used += size
            return is_free

    def add(self, size: int) -> None:
        """Count bytes that exist already or, if `size` is negative, that were freed."""
        with self._changed:
            self.used += size
            self._changed.notify_all()


class Estimator:
    """The bytes that a session needs for a request, from its shapes."""

    def __init__(self, session: SessionCore) -> None:
        self._footprint, self._threads = session.footprint, session.threads
        self._shapes, self._divides_rows = session.network_shapes, session.divides_rows
        self._has_prefix = session.prefixed is not None

    def of_call(self, arrays: Arrays, outputs: Sequence[str], batcher: Batcher | None) -> int:
        """For one call, which `batcher` may divide by rows."""
        shapes = self._shapes(arrays)
        rows = max((shape[0] for shape in shapes.values() if shape), default=1)
        need = self._footprint.of(shapes)
        peak = need.peak
        if rows > 1 and (self._divides_rows or (batcher and batcher.is_large(arrays))):
            peak = self._divided(peak // rows, rows)
        bookkeeping = rows * _ROW_BYTES if self._has_prefix else 0
        return peak + bookkeeping + _reply_bytes(need.outputs, outputs)

    def of_rows(self, blocks: Sequence[Arrays], outputs: Sequence[str], batcher: Batcher) -> int:
        """For blocks of rows, which run a batch at a time."""
        peak, rest = 0, 0
        for block in blocks:
            rows = rows_in(block)
            shapes = self._shapes(block)
            is_rowed = batcher.axis.inputs.issuperset(block)
            need = self._footprint.of({n: (1,) * is_rowed + s[1:] for n, s in shapes.items()})
            peak = max(peak, self._divided(need.peak, rows))
            rest += rows * (_ROW_BYTES + _reply_bytes(need.outputs, outputs))
        return peak + rest

    def _divided(self, each: int, rows: int) -> int:
        """The peak of `rows` rows that need `each` bytes, when every thread runs a batch."""
        return min(each * rows, self._threads * max(each, _BATCH_BYTES))


def _reply_bytes(sizes: Mapping[str, int], outputs: Sequence[str]) -> int:
    """An output that is made after the network, as entities are, has no size until it exists."""
    return _REPLY_COPIES * sum(sizes.get(name, 0) for name in outputs)
