"""`Variants`: one model compiled in several ways, each when a call first needs it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import ModelError, RunError
from tensorwright._base.forks import ForkSafeLock
from tensorwright._engines.protocol import Executable, Feeds

Key = TypeVar("Key", bound=Hashable)
Variant = TypeVar("Variant", bound=Executable)


class Variants(Generic[Key, Variant]):
    """An executable that hands each call to the variant that suits it.

    Args:
        build: Compiles the variant that a key names, or raises `ModelError`.
        key_of_call: Names the variant for a call's feeds. Without it, every call gets the first.
        first: The variant to compile now, so that a bad model fails before any call.
        retry: Names the variant that takes over a failed call, or raises.
        most: How many variants to keep. Beyond that the oldest goes, but never the first.
    """

    def __init__(
        self,
        build: Callable[[Key], Variant],
        key_of_call: Callable[[Feeds], Key] | None = None,
        *,
        first: Key,
        retry: Callable[[RunError, Feeds], Key] | None = None,
        most: int | None = None,
    ) -> None:
        self._build, self._key_of_call, self._retry, self._most = build, key_of_call, retry, most
        self._lock = ForkSafeLock()
        self.first = build(first)
        self.built = {first: self.first}
        """The variants so far. It is replaced and never changed, so calls read it with no lock."""

    @property
    def native(self) -> object:
        return self.first.native

    def __getitem__(self, key: Key) -> Variant:
        if (variant := self.built.get(key)) is not None:
            return variant
        with self._lock:
            if key not in self.built:
                built = {**self.built, key: self._build(key)}
                if self._most and len(built) > self._most:
                    del built[list(built)[1]]  # Not closed, since a call may still be in it.
                self.built = built
            return self.built[key]

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        try:
            variant = self[self._key_of_call(feeds)] if self._key_of_call else self.first
        except ModelError as refusal:
            raise RunError(f"The model cannot run on these inputs. {refusal}") from refusal
        try:
            return variant.run(feeds, outputs, cancellation)
        except RunError as error:
            if self._retry is None or (cancellation and cancellation.reason):
                raise
            key = self._retry(error, feeds)
            try:
                variant = self[key]
            except ModelError as refusal:
                raise RunError(f"{error} No other engine can take over. {refusal}") from refusal
        return variant.run(feeds, outputs, cancellation)

    def close(self) -> None:
        for variant in self.built.values():
            variant.close()
