"""`Scope`: the owner of native resources."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Protocol, Self, TypeVar

from tensorwright._base.errors import ClosedError


class _Closeable(Protocol):
    def close(self) -> object: ...


C = TypeVar("C", bound=_Closeable)


class Scope:
    """Owns resources, and frees them in the reverse of the order that it was given them.

    Closing never waits and never frees what a call is using: the last call in flight frees it.
    """

    def __init__(self) -> None:
        self._resources = ExitStack()
        self._lock = threading.RLock()
        self._closed = False
        # One entry for each call in flight. A list's append and pop are atomic, and cheap.
        self._uses: list[None] = []

    @property
    def closed(self) -> bool:
        """Whether `close` was called."""
        return self._closed

    def own(self, resource: C) -> C:
        """Take `resource`, whose `close()` is then called when the scope closes, and return it."""
        with self._lock:
            if not self._closed:
                self._resources.callback(resource.close)
                return resource
        resource.close()
        raise ClosedError("The scope is closed, so it can own nothing more.")

    def close(self) -> None:
        """Free the resources, as soon as no call is using them. Closing again does nothing."""
        self._closed = True
        if not self._uses:
            with self._lock:
                resources = self._resources.pop_all()
            resources.close()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        self._acquire()
        try:
            yield
        finally:
            self._release()

    def _acquire(self) -> None:
        """Keep the resources alive until the matching `_release`."""
        self._uses.append(None)
        if self._closed:
            self._release()
            raise ClosedError("The session is closed. Open a new one.")

    def _release(self) -> None:
        self._uses.pop()
        if self._closed:
            self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
