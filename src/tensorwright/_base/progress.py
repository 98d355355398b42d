"""One line on standard error that says what a long start is doing."""

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_QUIET_SECONDS = 1.0
"""A shorter wait shows nothing."""
_SECONDS_BETWEEN_UPDATES = 0.2

is_default = False
"""Whether every start shows it. The command line sets this on a terminal."""


class _Line:
    """It is drawn with carriage returns alone, which notebooks and every terminal understand."""

    def __init__(self) -> None:
        self.stage, self.count = "", ""
        self._start, self._width = time.monotonic(), 0
        self._is_over = threading.Event()

    def draw(self) -> None:
        if (seconds := time.monotonic() - self._start) >= _QUIET_SECONDS:
            self._write(f"{self.stage}{self.count} ({seconds:.0f} s)")

    def _write(self, text: str) -> None:
        self._width = max(self._width, len(text))
        # The cursor waits at the start, so that a warning overwrites the line.
        with suppress(OSError, ValueError, AttributeError):  # A closed or missing stream.
            sys.stderr.write(f"{text:{self._width}}\r")
            sys.stderr.flush()

    def _update(self) -> None:
        while not self._is_over.wait(_SECONDS_BETWEEN_UPDATES):
            self.draw()

    @contextmanager
    def updated(self) -> Iterator[None]:
        thread = threading.Thread(target=self._update, name="tensorwright-progress", daemon=True)
        with suppress(RuntimeError):  # No thread can start.
            thread.start()
        try:
            yield
        finally:
            self._is_over.set()
            if thread.ident:
                thread.join()
            if self._width:
                self._write("")


_line: ContextVar[_Line | None] = ContextVar("progress", default=None)


@contextmanager
def shown(stage: str, *, is_wanted: bool = False) -> Iterator[None]:
    """Show the stages that this thread reports during the block, and then erase the line."""
    if _line.get() or not (is_wanted or is_default):
        report(stage)
        yield
        return
    token = _line.set(line := _Line())
    try:
        report(stage)
        with line.updated():
            yield
    finally:
        _line.reset(token)


def report(stage: str) -> None:
    """Say what this thread does next."""
    if line := _line.get():
        line.stage, line.count = stage, ""
        line.draw()


def counted(stage: str, items: Sequence[T]) -> Iterator[T]:
    """The items, as a stage of this thread that counts them. Any thread may take them."""
    return _counted(line, stage, items) if (line := _line.get()) else iter(items)


def _counted(line: _Line, stage: str, items: Sequence[T]) -> Iterator[T]:
    for number, item in enumerate(items, 1):
        line.stage, line.count = stage, f": {number} of {len(items)}"
        if number == 1:
            line.draw()
        yield item
