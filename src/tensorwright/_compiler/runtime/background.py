"""Sharing work that releases the GIL, such as packing weights, between some threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")
_MOST_THREADS = 4
"""Each needs the GIL between NumPy's calls, and may hold a matrix in two forms."""


def share_out(work: Callable[[T], None], items: Iterator[T], threads: int) -> None:
    """Call `work` on each item, on some threads that include this one. An error stops them all."""
    lock, errors = threading.Lock(), list[BaseException]()

    def take_turns() -> None:
        try:
            while not errors:
                with lock:
                    item = next(items, None)
                if item is None:
                    return
                work(item)
        except BaseException as error:
            errors.append(error)

    helpers = []
    with suppress(RuntimeError):  # No thread can start.
        for _ in range(min(threads, _MOST_THREADS) - 1):
            (helper := threading.Thread(target=take_turns, name="tensorwright-pack")).start()
            helpers.append(helper)
    take_turns()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
