"""Code generation on other threads, while the thread that asked for it runs Python.

A helper waits 5 ms for the GIL after each native call, as long as another thread is busy. So a job
is one long call, and its owner does all that comes before and after. Helpers end when no job waits.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")

lock = threading.Condition()
"""Reentrant. It guards the jobs' state, and every use of LLVM but a job's own."""
_waiting: dict[Job[Any], None] = {}
_running: dict[int, Job[Any]] = {}
_helpers: set[threading.Thread] = set()


class Job(Generic[T]):
    """A call that is made once: by a helper, or else by whoever needs its result."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._results: list[T] = []

    def start(self, helpers: int) -> None:
        """Offer it to helpers, of which there may be this many."""
        with lock:
            if self._results or self in _running.values():
                return
            _waiting[self] = None
            if len(_helpers) < helpers:
                thread = threading.Thread(target=_help, name="tensorwright-compile")
                with suppress(RuntimeError):  # No thread can start.
                    thread.start()
                    _helpers.add(thread)

    def result(self) -> T:
        """While a helper is making this call, the caller makes those that wait."""

        def choose() -> Job[Any] | None:
            lock.wait_for(lambda: _waiting or self not in _running.values())
            if self._results:
                return None
            return next(iter(_waiting)) if self in _running.values() else self

        while not self._results:
            _run(choose)
        return self._results[0]


def _run(choose: Callable[[], Job[Any] | None]) -> bool:
    """Run the job that `choose` gives under the lock. Returns whether there was one."""
    try:
        with lock:
            if (job := choose()) is None:
                return False
            _waiting.pop(job, None)
            _running[threading.get_ident()] = job
        job._results.append(job._work())
        return True
    finally:
        with lock:
            _running.pop(threading.get_ident(), None)
            lock.notify_all()


def _help() -> None:
    def choose() -> Job[Any] | None:
        # After Ctrl-C, jobs that nobody wants must not hold up the exit.
        if _waiting and threading.main_thread().is_alive():
            return next(iter(_waiting))
        _helpers.discard(threading.current_thread())
        return None

    while _run(choose):
        pass


def _before_fork() -> None:
    """No child may find LLVM half way through anything."""
    lock.acquire()
    lock.wait_for(lambda: not _running)


def _in_child() -> None:
    _helpers.clear()
    lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=lock.release, after_in_child=_in_child)
