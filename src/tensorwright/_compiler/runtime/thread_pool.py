"""The threads that help a caller through a large loop.

A loop over millions of elements takes under a millisecond, so they use a bare queue and locks:
futures would add a tenth to it.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue

_current_cpu = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else None


class ThreadPool:
    """Threads that start on first need. The caller works too, and never waits for one to start."""

    def __init__(self, threads: int, streams: int) -> None:
        self._per_call = max(threads // streams, 1) - 1
        self._most = self._per_call * streams
        self._helpers: dict[int, _Helpers] = {}

    def share(self, work: Callable[[], None], most_helpers: int) -> None:
        """Run `work`, which returns once nothing is left to claim, on several threads at once."""
        offers = [_Offer(work) for _ in range(min(self._per_call, most_helpers))]
        if offers:
            self._own_helpers().post(offers)
        work()
        for offer in offers:
            offer.withdraw()

    def start(self, works: Iterable[Callable[[], None]]) -> None:
        """Have a helper begin each piece of work, and return at once."""
        self._own_helpers().post([_Offer(work) for work in works])

    def _own_helpers(self) -> _Helpers:
        process = os.getpid()  # A forked child has none of its parent's threads.
        return self._helpers.get(process) or self._helpers.setdefault(process, _Helpers(self._most))

    def close(self) -> None:
        """Let the threads end."""
        self._helpers.clear()


class _Offer:
    """Work for one helper, if it comes before the caller has finished."""

    __slots__ = ("_busy", "_work")

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        self._busy = threading.Lock()

    def take(self) -> None:
        with self._busy:
            if self._work is not None:
                self._work()

    def withdraw(self) -> None:
        """Wait for the helper only if it has begun."""
        with self._busy:
            self._work = None


class _Helpers:
    """The helpers of one process, which end when this object goes."""

    def __init__(self, size: int) -> None:
        self._offers: SimpleQueue[_Offer | None] = SimpleQueue()
        self._threads: list[int] = []
        self._avoided_cpu = -1
        weakref.finalize(self, self._offers.put, None).atexit = False
        # When no thread can start, as during shutdown, the caller does it all.
        with suppress(RuntimeError):
            for _ in range(size):
                thread = threading.Thread(
                    None, _help, "tensorwright-fused", [self._offers], daemon=True
                )
                thread.start()
                self._threads.append(thread.native_id or 0)

    def post(self, offers: list[_Offer]) -> None:
        # Linux tends to wake a thread on its waker's CPU, and moves it only after milliseconds.
        if _current_cpu is not None and (cpu := _current_cpu()) != self._avoided_cpu:
            self._avoided_cpu = cpu
            with suppress(OSError):  # There is no other CPU, or this is not allowed.
                for thread in self._threads:
                    os.sched_setaffinity(thread, os.sched_getaffinity(0) - {cpu})
        for offer in offers[: len(self._threads)]:
            self._offers.put(offer)


def _help(offers: SimpleQueue[_Offer | None]) -> None:
    while (offer := offers.get()) is not None:
        offer.take()
        del offer  # Its work may hold a whole model.
    offers.put(None)  # For the next helper.
