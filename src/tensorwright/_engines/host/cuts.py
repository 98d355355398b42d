"""Counting the texts that were cut short, for a job's summary and a server's metrics."""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar


class Cuts:
    """The number of `rows` that lost the end of their text."""

    def __init__(self) -> None:
        self.rows = 0
        self._lock = threading.Lock()

    def add(self) -> None:
        with self._lock:
            self.rows += 1


_current: ContextVar[Cuts | None] = ContextVar("cuts", default=None)


@contextlib.contextmanager
def counting_cuts() -> Iterator[Cuts]:
    """Count the cuts of the calls that this thread makes inside the block."""
    token = _current.set(cuts := Cuts())
    try:
        yield cuts
    finally:
        _current.reset(token)


def note_cut() -> None:
    if cuts := _current.get():
        cuts.add()
