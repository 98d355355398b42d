"""`PreparedModel`: what is worked out about a model once, for everything in a session to share."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from tensorwright._base.forks import ForkSafeLock
from tensorwright._model.model import Model

if TYPE_CHECKING:
    import onnx_ir as ir

R = TypeVar("R")


class PreparedModel:
    """A model and the forms of it that planning needs, each made on first use and then kept."""

    def __init__(self, model: Model) -> None:
        self.analysis, self.memo, self._read = model._analysis, model._memo, model._read
        self._kept: dict[Hashable, Any] = {}
        self._in_use: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._lock = ForkSafeLock()

    @property
    def original(self) -> ir.Model:
        """The model as the user gave it. It is never changed."""
        return self._read()

    @property
    def prepared(self) -> ir.Model:
        """The model with no functions, and every node named and typed. Clone it to edit it."""
        from tensorwright._onnx.preparation import prepare

        return self.shared(
            "prepared", lambda: prepare(self.original, self.analysis.renamed_input_dims())
        )

    def shared(self, key: Hashable, make: Callable[[], R]) -> R:
        """The result of `make`, which is called only the first time that `key` is asked for."""
        with self._lock:
            if key not in self._kept:
                self._kept[key] = make()
            kept: R = self._kept[key]
            return kept

    def shared_while_used(self, key: Hashable, make: Callable[[], R]) -> R:
        """Like `shared`, for something large, which is freed when its last user lets go of it."""
        with self._lock:
            kept: R | None = self._in_use.get(key)
            if kept is None:
                kept = self._in_use[key] = make()
            return kept

    def close(self) -> None:
        """Let go of everything that was kept."""
        self._kept.clear()
