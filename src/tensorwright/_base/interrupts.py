"""Letting Ctrl-C stop native code.

Python raises `KeyboardInterrupt` in the main thread, and only between bytecodes, so an engine that
is busy on that thread would finish first. But Python also writes each signal's number to a socket,
if asked to. A thread that reads the socket cancels the call, and the engine returns early.
"""

import functools
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError

R = TypeVar("R")


class _Interrupted(RunError):
    """SIGINT arrived during the call."""


class _Watcher:
    def __init__(self) -> None:
        self._reader, self.writer = socket.socketpair()
        self.writer.setblocking(False)
        self.watched: Cancellation | None = None
        threading.Thread(target=self._watch, name="tensorwright-ctrl-c", daemon=True).start()

    def _watch(self) -> None:
        while numbers := self._reader.recv(64):
            if signal.SIGINT in numbers and (watched := self.watched):
                watched.cancel(_Interrupted("The call was interrupted."))


@functools.cache
def _watcher(process: int) -> _Watcher:
    """One for each process, since a forked child has none of its parent's threads."""
    return _Watcher()


def interruptibly(call: Callable[[Cancellation | None], R], outer: Cancellation | None) -> R:
    """The result of `call`, whose cancellation is set by `outer` and also by Ctrl-C."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return call(outer)  # No KeyboardInterrupt will come.
    try:
        watcher = _watcher(os.getpid())
    except (OSError, RuntimeError):  # No socket or no thread can be had, as during shutdown.
        return call(outer)
    if (earlier := signal.set_wakeup_fd(watcher.writer.fileno())) != -1:
        signal.set_wakeup_fd(earlier)  # An event loop is waiting for the signals there.
        return call(outer)
    try:
        inner = watcher.watched = Cancellation(outer)
        stop = outer and outer.stopping(lambda: inner.cancel(outer.reason or RunError()))
        with stop or nullcontext():
            return call(inner)
    except _Interrupted:  # With no KeyboardInterrupt, the signal was meant for an earlier call.
        return call(outer)
    finally:
        signal.set_wakeup_fd(-1)
        watcher.watched = None
