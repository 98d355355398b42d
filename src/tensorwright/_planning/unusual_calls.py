"""Calls whose shapes a compiled network does not cover, such as an empty batch."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import ModelError, RunError
from tensorwright._base.forks import watch_forks
from tensorwright._compiler.geometry import Unfit
from tensorwright._engines.protocol import Executable, Feeds
from tensorwright._model.prepared import PreparedModel

_log = logging.getLogger("tensorwright")


class WithUnusualCalls:
    """Such a call is an error if the model fails on it too. Otherwise another engine takes it."""

    def __init__(
        self,
        usual: Executable,
        model: PreparedModel,
        compile_other: Callable[[], Executable] | None,
    ) -> None:
        self._usual, self._analysis, self._compile = usual, model.analysis, compile_other
        self._other: Executable | None = None
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    @property
    def native(self) -> object:
        return self._usual.native

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        try:
            return self._usual.run(feeds, outputs, cancellation)
        except Unfit:
            other = self._other or self._first_other(feeds)
        return other.run(feeds, outputs, cancellation)

    def _first_other(self, feeds: Feeds) -> Executable:
        # Another engine would hold the weights again, which a mere mistake should not cost.
        shapes = {name: feed.shape for name, feed in feeds.items()}
        given = ", ".join(f"{name!r} {list(shape)}" for name, shape in shapes.items())
        if mismatches := self._analysis.import_with(shapes, may_assume=False).mismatches:
            raise RunError(f"The model cannot run on the shapes {given:.300}. {mismatches[0]}")
        if self._compile is None:
            raise RunError(
                f'The fused engine cannot take the shapes {given:.300}. Use engine="auto".'
            )
        with self._lock:
            if self._other is None:
                _log.info("Running calls with shapes like %s on another engine.", given)
                try:
                    self._other = self._compile()
                except ModelError as refusal:
                    raise RunError(
                        f"No engine can take the shapes {given:.300}. {refusal}"
                    ) from refusal
            return self._other

    def close(self) -> None:
        self._usual.close()
        if self._other is not None:
            self._other.close()
