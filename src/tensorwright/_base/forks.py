"""Surviving a fork, which copies the engines' objects but not the threads that they wait for."""

import ctypes
import functools
import os
import threading
import weakref
from contextlib import nullcontext
from typing import TYPE_CHECKING, Protocol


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

    def __reduce__(self) -> tuple[object, ...]:
        """A copy is free too."""
        return ForkSafeLock, ()

    def acquire(self, timeout: float = -1) -> bool:
        return self._lock.acquire(timeout=timeout)

    def release(self) -> None:
        self._lock.release()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """The standard one as it is from Python 3.12 on, with no lock.

        Python 3.11 holds one lock for all instances while it computes a value. A child that is
        forked meanwhile would wait for that lock forever.
        """

        def __init__(self, function):
            super().__init__(function)
            self.lock = nullcontext()


def abandon(*objects: object) -> None:
    """Never free these, even at exit: their destructors would join threads that are not there."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))


def _notify() -> None:
    for holder in list(_watching):
        holder.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_notify)
