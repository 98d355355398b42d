"""The threads that run calls for callers who must not block."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING

from tensorwright._runtime.cpus import available_cpus

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

# A timed call has a caller blocked on it, so callers bound their number; this is a backstop.
_MOST_TIMED_CALLS = 1024


@functools.cache
def awaited_calls() -> ThreadPoolExecutor:
    """Runs awaited tasks, a few more at once than there are CPUs; the rest queue."""
    return _pool(available_cpus() + 4, "await")


@functools.cache
def timed_calls() -> ThreadPoolExecutor:
    """Runs blocking calls that have a timeout, so that their callers can leave on time."""
    return _pool(_MOST_TIMED_CALLS, "timed")


@functools.cache
def streams(count: int) -> ThreadPoolExecutor:
    """Runs batches, `count` at once."""
    return _pool(count, "stream")


def _pool(size: int, purpose: str) -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(size, f"tensorwright-{purpose}")


if hasattr(os, "register_at_fork"):  # A child has the pools but none of their threads.
    for _pools in (awaited_calls, timed_calls, streams):
        os.register_at_fork(after_in_child=_pools.cache_clear)
