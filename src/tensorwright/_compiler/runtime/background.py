"""Compiling on a second thread while the first does other work."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


@contextmanager
def in_background(warm: Callable[[], object]) -> Iterator[None]:
    """Fill a cache on another thread during the block. If that fails, its next user finds out."""

    def attempt() -> None:
        with suppress(Exception):
            warm()

    thread = threading.Thread(target=attempt, name="tensorwright-compile")
    with suppress(RuntimeError):  # No thread can start.
        thread.start()
    try:
        yield
    finally:
        if thread.ident:
            thread.join()
