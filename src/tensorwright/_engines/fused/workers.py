"""The threads that help a caller through a large loop."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress


class Workers:
    """Threads that start on first need. The caller works too, and never waits for one to start."""

    def __init__(self, threads: int, streams: int) -> None:
        self._per_call = max(threads // streams, 1) - 1
        self._most = max(self._per_call * streams, 1)
        self._pools: dict[int, ThreadPoolExecutor] = {}

    def share(self, work: Callable[[], None], most_helpers: int) -> None:
        """Run `work`, which returns once nothing is left to claim, on several threads at once."""
        helpers: list[Future[None]] = []
        # When no thread can start, as during shutdown, the caller does it all.
        with suppress(RuntimeError):
            for _ in range(min(self._per_call, most_helpers)):
                helpers.append(self._pool().submit(work))
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()

    def close(self) -> None:
        """Let the threads end."""
        if (pool := self._pools.pop(os.getpid(), None)) is not None:
            pool.shutdown(wait=False)

    def _pool(self) -> ThreadPoolExecutor:
        # A forked child has none of its parent's threads, and may find their locks held.
        process = os.getpid()
        return self._pools.get(process) or self._pools.setdefault(
            process, ThreadPoolExecutor(self._most, "tensorwright-fused")
        )
