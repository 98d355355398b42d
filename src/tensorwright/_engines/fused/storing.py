"""Compiled code in the start-up cache, and the thread that writes it while the session answers.

Writing is finished before a session closes, and before the process forks or ends.
"""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from tensorwright._base.errors import ModelError
from tensorwright._compiler.llvm import jit
from tensorwright._engines.protocol import Settings
from tensorwright._model import Model
from tensorwright._model.prepared import PreparedModel

T = TypeVar("T")

_LEAST_EARLY_BYTES = 1 << 23
_writers: list[threading.Thread] = []
"""Each waits for those before it."""


class _Missing(Exception):
    """The cache does not have it."""


class Entry:
    """The place of one value, for this precision and this processor."""

    def __init__(self, model: PreparedModel, settings: Settings, name: object) -> None:
        self._model, self._name = model, (name, settings.precision)

    def recall(self) -> Any:
        """The value, or `None`. Its arrays are mapped, and so shared with other processes."""

        def load() -> object:
            if not (memo and memo.is_stored and (found := memo.recall((*self._name, jit.host())))):
                raise _Missing
            return found

        memo = self._model.memo
        try:
            return self._model.shared_while_used(("stored", self._name), load)
        except (_Missing, ModelError):  # The system may forbid executable memory.
            return None

    def keep(
        self,
        value: T,
        adopt: Callable[[T], object] | None,
        is_as_good: Callable[[T, T], bool] = lambda found, value: True,
    ) -> None:
        """Store a value soon, unless one that is as good is there. `adopt` then gets that."""
        if (memo := self._model.memo) is None:
            return

        def write() -> None:
            key = *self._name, jit.host()
            if (found := self.recall()) and not is_as_good(found, held[0]):
                memo.forget(key)
                found = None
            if found or memo.keep(key, held[0]):
                held.clear()
                if adopt and threading.main_thread().is_alive() and (found := self.recall()):
                    adopt(found)
                    gc.collect()  # Cycles hold the packed weights that the mapped ones replace.

        held = [value]
        if memo.may_change:
            memo.commit()
        later(write)


def begin(model: Model) -> None:
    """Start to store a large model while it is compiled, as nearly all such models are."""
    finish()  # An earlier session may be storing the very entry that this one needs.
    memo = model._memo
    if memo and memo.unstored_bytes >= _LEAST_EARLY_BYTES and not memo.may_change:
        later(memo.commit)


def finish() -> None:
    """Wait until all that was to be stored so far has been."""
    for writer in _writers.copy():
        if writer is threading.current_thread():
            return
        if writer.ident:
            writer.join()


def later(task: Callable[[], object]) -> None:
    """Run a task in the background, after those before it."""

    def write() -> None:
        try:
            finish()
            task()
        finally:
            _writers.remove(writer)

    _writers.append(writer := threading.Thread(None, write, "tensorwright-cache", daemon=False))
    try:
        writer.start()
    except RuntimeError:  # No thread can start.
        write()


if hasattr(os, "register_at_fork"):
    # This runs before `jit` takes LLVM's lock for the fork, since it is registered later.
    os.register_at_fork(before=finish, after_in_child=_writers.clear)
