"""Running a call again, elsewhere, when a guard trips."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import ModelError, RunError
from tensorwright._base.forks import watch_forks
from tensorwright._engines.protocol import Executable, Feeds

_log = logging.getLogger("tensorwright")


class WithFallback:
    """A guarded executable, and another of the same model that is compiled on first need."""

    def __init__(self, guarded: Executable, compile_fallback: Callable[[], Executable]) -> None:
        self._guarded, self._compile = guarded, compile_fallback
        self._fallback: Executable | None = None
        self._lock = threading.Lock()
        watch_forks(self)

    @property
    def native(self) -> object:
        return self._guarded.native

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        try:
            return self._guarded.run(feeds, outputs, cancellation)
        except RunError as error:
            # Any failure counts: a value past a guard can break a node before it is reported.
            if cancellation is not None:
                cancellation.check()
            fallback = self._fallback_after(error)
        return fallback.run(feeds, outputs, cancellation)

    def close(self) -> None:
        self._guarded.close()
        if self._fallback is not None:
            self._fallback.close()

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def _fallback_after(self, error: RunError) -> Executable:
        with self._lock:
            if self._fallback is None:
                _log.info("Running calls like this one on another engine. %s", error)
                try:
                    self._fallback = self._compile()
                except ModelError as refusal:
                    raise RunError(f"{error} No other engine can take over. {refusal}") from error
            return self._fallback
