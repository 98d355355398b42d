"""Surviving a fork, which copies the engines' objects but not the threads that they wait for."""

import ctypes
import os
import threading
import weakref
from typing import Protocol


class ForkAware(Protocol):
    """Something that holds native objects."""

    def after_fork(self) -> None:
        """In the child, stop using the parent's native objects."""


_watching: "weakref.WeakSet[ForkAware]" = weakref.WeakSet()


def watch_forks(holder: ForkAware) -> None:
    """Tell `holder` of every fork for as long as it lives."""
    _watching.add(holder)


class ForkSafeLock:
    """A reentrant lock that is free in a forked child, even if a thread of the parent held it."""

    def __init__(self) -> None:
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def acquire(self, timeout: float = -1) -> bool:
        return self._lock.acquire(timeout=timeout)

    def release(self) -> None:
        self._lock.release()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


def abandon(*objects: object) -> None:
    """Never free these, even at exit: their destructors would join threads that are not there."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))


def _notify() -> None:
    for holder in list(_watching):
        holder.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_notify)
