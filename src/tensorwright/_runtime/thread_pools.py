"""The process's pools of threads, each started on first use."""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING

from tensorwright._runtime.cpus import available_cpus

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor


def thread_pool(purpose: str, size: int | None = None) -> ThreadPoolExecutor:
    """The pool of this purpose and size; by default, a few more threads than CPUs."""
    return _started(purpose, size, os.getpid())  # A forked child lacks its parent's threads.


@cache
def _started(purpose: str, size: int | None, process: int) -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(size or available_cpus() + 4, f"tensorwright-{purpose}")
