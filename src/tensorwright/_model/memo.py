"""`Memo`: what has been worked out about a model from files, kept for later processes.

Working anything out needs the model's graph, and so the slow import of onnx-ir. A memo answers
without it. Nothing is written until a session has a compiled program to keep, since only then can a
later process do without the graph.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tensorwright._base import cache
from tensorwright._base.cache import Key
from tensorwright._base.forks import ForkSafeLock

T = TypeVar("T")


class Origin:
    """The files behind a model and its parts.

    Args:
        store: Writes the model itself to the cache. It gives the model's identity, or `None`.
        identity: A hash of the files, if the model is in the cache already.
    """

    def __init__(self, store: Callable[[], str | None] | None, identity: str | None = None) -> None:
        self._store, self.identity = store, identity
        self._lock = ForkSafeLock()
        self.values: dict[Key, Any] = {}

    def commit(self) -> str | None:
        """Write the model and all that is known of it. Returns its identity, unless that fails."""
        with self._lock:
            store, self._store = self._store, None
            if store and (identity := store()):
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

    def of_part(self, name: str) -> Memo:
        return Memo(self._origin, (*self._part, name))

    def kept(self, key: Key, make: Callable[[], T]) -> T:
        """The value of `make`, which must be picklable and follow from the model and `key`."""
        origin, key = self._origin, (self._part, *key)
        if key not in origin.values:
            identity = origin.identity
            origin.values[key] = cache.kept((identity, *key), make) if identity else make()
            if origin.identity != identity:  # It was committed meanwhile.
                cache.keep((origin.identity, *key), (origin.values[key],))
        value: T = origin.values[key]
        return value

    def recall(self, key: Key) -> Any:
        """A large value that `keep` stored, or `None`. The memo does not hold on to it."""
        identity = self._origin.identity
        return identity and cache.recall((identity, self._part, *key))

    def keep(self, key: Key, value: object) -> bool:
        """Store a large value, and the model with it. Returns whether the cache has it now."""
        identity = self._origin.commit()
        return identity is not None and cache.keep((identity, self._part, *key), value)
