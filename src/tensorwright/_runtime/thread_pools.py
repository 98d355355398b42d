"""The threads that run calls for callers who must not block."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorwright._base.forks import watch_forks
from tensorwright._runtime.cpus import available_cpus

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

# A timed call has a caller blocked on it, so callers bound their number; this is a backstop.
_MOST_TIMED_CALLS = 1024


class _Pools:
    """The process's pools, each started on first use."""

    def __init__(self) -> None:
        self._started: dict[tuple[str, int | None], ThreadPoolExecutor] = {}
        watch_forks(self)

    def get(self, purpose: str, size: int | None = None) -> ThreadPoolExecutor:
        """The pool of this purpose and size; by default, a few more threads than CPUs."""
        if (pool := self._started.get((purpose, size))) is None:
            from concurrent.futures import ThreadPoolExecutor

            pool = ThreadPoolExecutor(size or available_cpus() + 4, f"tensorwright-{purpose}")
            pool = self._started.setdefault((purpose, size), pool)
        return pool

    def after_fork(self) -> None:
        """Forget the parent's pools, whose threads the child lacks."""
        self._started.clear()


_pools = _Pools()


def awaited_calls() -> ThreadPoolExecutor:
    """Runs awaited tasks, a few more at once than there are CPUs; the rest queue."""
    return _pools.get("await")


def timed_calls() -> ThreadPoolExecutor:
    """Runs blocking calls that have a timeout, so that their callers can leave on time."""
    return _pools.get("timed", _MOST_TIMED_CALLS)


def streams(count: int) -> ThreadPoolExecutor:
    """Runs batches, `count` at once."""
    return _pools.get("stream", count)


def prefixes(count: int) -> ThreadPoolExecutor:
    """Tokenizes and decodes rows, on `count` threads."""
    return _pools.get("prefix", count)
