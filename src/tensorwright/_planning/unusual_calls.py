"""Calls whose shapes a compiled network does not cover, such as an empty batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError
from tensorwright._compiler.geometry import Unfit
from tensorwright._engines.protocol import Executable, Feeds
from tensorwright._model.prepared import PreparedModel
from tensorwright._planning.fallback import Standby


class WithUnusualCalls:
    """Such a call is an error if the model fails on it too. Otherwise another engine takes it."""

    def __init__(
        self,
        usual: Executable,
        model: PreparedModel,
        compile_other: Callable[[], Executable] | None,
    ) -> None:
        self._usual, self._analysis = usual, model.analysis
        self._standby = Standby(compile_other) if compile_other else None

    @property
    def native(self) -> object:
        return self._usual.native

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        try:
            return self._usual.run(feeds, outputs, cancellation)
        except Unfit:
            other = (self._standby and self._standby.compiled) or self._first_other(feeds)
        return other.run(feeds, outputs, cancellation)

    def _first_other(self, feeds: Feeds) -> Executable:
        # Another engine would hold the weights again, which a mere mistake should not cost.
        shapes = {name: feed.shape for name, feed in feeds.items()}
        given = ", ".join(f"{name!r} {list(shape)}" for name, shape in shapes.items())
        if mismatches := self._analysis.import_with(shapes, may_assume=False).mismatches:
            raise RunError(f"The model cannot run on the shapes {given:.300}. {mismatches[0]}")
        if self._standby is None:
            raise RunError(
                f'The fused engine cannot take the shapes {given:.300}. Use engine="auto".'
            )
        return self._standby.needed(f"The compiled network does not cover the shapes {given:.300}.")

    def close(self) -> None:
        self._usual.close()
        if self._standby:
            self._standby.close()
