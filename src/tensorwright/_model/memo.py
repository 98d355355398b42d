"""`Memo`: what has been worked out about a model from files, kept for later processes.

Working anything out needs the model's graph, and so the slow import of onnx-ir. A memo answers
without it. Nothing is written until a session is about to compile the model, since only then can a
later process do without the graph.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tensorwright._base import cache
from tensorwright._base.cache import Bytes, Key
from tensorwright._base.forks import ForkSafeLock
from tensorwright._base.starting import import_onnx_ir

T = TypeVar("T")


class Origin:
    """The files behind a model and its parts.

    Args:
        store: Writes the model itself to the cache. It gives the model's identity, or `None`.
        identity: A hash of the files, if the model is in the cache already.
        file: The bytes that the graph is read from, if the cache's copy is those same bytes.
            Stored programs then point into that copy for the weights that are not packed.
        is_unchanged: Checks the files that weights are read from, if a user could rewrite any.
        size: The bytes that `store` has to read.
    """

    def __init__(
        self,
        store: Callable[[], str | None] | None,
        identity: str | None,
        file: Bytes,
        is_unchanged: Callable[[], bool] | None = None,
        size: int = 0,
    ) -> None:
        self._store, self.identity, self.is_unchanged = store, identity, is_unchanged
        self.file, self.size = file, size
        self.copy = file if identity else b""
        self._lock = ForkSafeLock()
        self.values: dict[Key, Any] = {}

    def commit(self) -> str | None:
        """Write the model and all that is known of it. Returns its identity, unless that fails."""
        with self._lock:
            store, self._store = self._store, None
            if store and (identity := store()):
                self.copy = (self.file and cache.recall_bytes((identity, "model"))) or b""
                self.identity = identity
                for key, value in list(self.values.items()):
                    cache.keep((identity, *key), (value,))
            return self.identity


class Memo:
    """The values for one model, or for one part of it."""

    def __init__(self, origin: Origin, part: Key = ()) -> None:
        self._origin, self._part = origin, part

    @property
    def is_stored(self) -> bool:
        """Whether the cache has the model."""
        return self._origin.identity is not None

    @property
    def may_change(self) -> bool:
        """Whether weights are read from a user's file, which no other thread may then read."""
        return self._origin.is_unchanged is not None

    @property
    def unstored_bytes(self) -> int:
        """The size of the files, unless the cache has the model."""
        return 0 if self.is_stored else self._origin.size

    def commit(self) -> None:
        """Store the model, which `keep` would otherwise have to do first."""
        self._origin.commit()

    def of_part(self, name: str) -> Memo:
        return Memo(self._origin, (*self._part, name))

    def kept(self, key: Key, make: Callable[[], T]) -> T:
        """The value of `make`, which must be picklable and follow from the model and `key`."""
        origin, key = self._origin, (self._part, *key)

        def made() -> T:
            import_onnx_ir()
            return make()

        if key not in origin.values:
            identity = origin.identity
            origin.values[key] = cache.kept((identity, *key), made) if identity else make()
            if origin.identity != identity:  # It was committed meanwhile.
                cache.keep((origin.identity, *key), (origin.values[key],))
        value: T = origin.values[key]
        return value

    def recall(self, key: Key) -> Any:
        """A large value that `keep` stored, or `None`. The memo does not hold on to it."""
        identity = self._origin.identity
        return identity and cache.recall((identity, self._part, *key), self._origin.copy)

    def keep(self, key: Key, value: object) -> bool:
        """Store a large value, and the model with it. Returns whether the cache has it now."""
        identity, is_unchanged = self._origin.commit(), self._origin.is_unchanged
        if identity is None or (is_unchanged and not is_unchanged()):
            return False
        return cache.keep((identity, self._part, *key), value, self._origin.file)

    def forget(self, key: Key) -> None:
        """Make room for another large value."""
        cache.forget((self._origin.identity, self._part, *key))
