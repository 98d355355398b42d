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


class Standby:
    """An executable that is compiled only if a call needs it, as it holds the weights again."""

    def __init__(self, compile: Callable[[], Executable]) -> None:
        self._compile = compile
        self.compiled: Executable | None = None
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def needed(self, why: str) -> Executable:
        """The executable. `why` says, in a sentence, what is wrong with the usual one."""
        with self._lock:
            if self.compiled is None:
                _log.info("Running calls like this one on another engine. %s", why)
                try:
                    self.compiled = self._compile()
                except ModelError as refusal:
                    raise RunError(f"{why} No other engine can take over. {refusal}") from refusal
            return self.compiled

    def close(self) -> None:
        if self.compiled is not None:
            self.compiled.close()


class WithFallback:
    """A guarded executable, and another of the same model for the calls that trip a guard."""

    def __init__(self, guarded: Executable, compile_fallback: Callable[[], Executable]) -> None:
        self._guarded, self._standby = guarded, Standby(compile_fallback)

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
            fallback = self._standby.needed(str(error))
        return fallback.run(feeds, outputs, cancellation)

    def close(self) -> None:
        self._guarded.close()
        self._standby.close()
