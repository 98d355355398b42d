"""The signal that stops a call in flight."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorwright._base.errors import Error


class Cancellation:
    """Set once, from any thread, with the error that the stopped call should raise."""

    __slots__ = ("_lock", "_outer", "_stoppers", "deadline", "is_committed", "reason")

    def __init__(self, outer: "Cancellation | None" = None) -> None:
        self._outer, self.is_committed = outer, False
        self.reason: Error | None = None
        self.deadline: float | None = None
        """When a timeout will cancel the call, by `time.monotonic`, for a server to be told."""
        self._lock = threading.Lock()
        self._stoppers: list[Callable[[], object]] = []

    def cancel(self, reason: Error) -> None:
        """Stop whatever runs under this signal, now or later."""
        with self._lock:
            if self.reason is None and not self.is_committed:
                self.reason = reason
                for stop in self._stoppers:
                    stop()

    def commit(self) -> None:
        """Raise the reason, or else make it too late to cancel, as the call now takes effect."""
        if self._outer:
            self._outer.commit()
        with self._lock:
            self.check()
            self.is_committed = True

    def check(self) -> None:
        """Raise the reason, if the call was cancelled."""
        if self.reason is not None:
            raise self.reason from None

    def sleep(self, seconds: float) -> None:
        """Wait, but raise the reason as soon as the call is cancelled."""
        woken = threading.Event()
        with self.stopping(woken.set):
            woken.wait(seconds)

    @contextmanager
    def stopping(self, stop: Callable[[], object]) -> Iterator[None]:
        """Call `stop` if cancelled during the block, and then raise the reason from it."""
        with self._lock:
            self.check()
            self._stoppers.append(stop)
        try:
            try:
                yield
            finally:
                with self._lock:
                    self._stoppers.remove(stop)
        except Exception:  # The reason must not take the place of a KeyboardInterrupt.
            self.check()
            raise
        self.check()
