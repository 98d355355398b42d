"""A session's program, from the start-up cache while that has the plans that calls need."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import ModelError, RunError
from tensorwright._base.forks import ForkSafeLock
from tensorwright._base.starting import import_onnx_ir
from tensorwright._engines.fused import storing
from tensorwright._engines.protocol import Feeds, Settings
from tensorwright._model.prepared import PreparedModel
from tensorwright._planning.part import Part
from tensorwright._planning.stored_plans import StoredPlans, StoredProgram

if TYPE_CHECKING:
    from tensorwright._planning.plans import Plans
    from tensorwright._planning.program import Program


class CachedProgram:
    """It runs stored plans until a call needs another. Then it plans, and stores what is new.

    A program that is replaced is freed when the last call that uses it lets go of it.
    """

    def __init__(
        self, model: PreparedModel, engine: str, settings: Settings, plan: Callable[[], Program]
    ) -> None:
        self._model, self._settings, self._compile = model, settings, plan
        self._entry, self._lock = storing.Entry(model, settings, engine), ForkSafeLock()
        self._progress: object = None
        self._is_closed = False
        self._current: Plans | StoredProgram
        if not ((found := self._entry.recall()) and self._adopt(found)):
            self._current = plans = self._plan()
            self._keep(plans, is_first=True)

    def _plan(self) -> Plans:
        import_onnx_ir()
        return cast("Plans", self._compile())

    def _adopt(self, found: StoredPlans) -> bool:
        with suppress(ModelError):  # An engine may have gone.
            if not self._is_closed:
                self._current = StoredProgram(found, self._model, self._settings)
                return True
        return False

    def _keep(self, plans: Plans, *, is_first: bool = False) -> None:
        self._progress = plans.progress
        if (stored := plans.stored()) is None:
            return
        # Mapped weights are shared with other processes. But if more plans are likely to be
        # needed, they would have to compile this one again.
        adopt = self._adopt if is_first and stored.is_complete else None
        self._entry.keep(stored, adopt, StoredPlans.covers)

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        current = self._current
        if type(current) is StoredProgram:
            try:
                return current.run(feeds, outputs, cancellation)
            except RunError as error:
                if current.is_final(error) or (cancellation and cancellation.reason):
                    raise
        plans = self._planned() if type(current) is StoredProgram else cast("Plans", current)
        results = plans.run(feeds, outputs, cancellation)
        if plans is not self._current:  # It was replaced meanwhile, and this call kept it alive.
            del plans, current
            storing.later(gc.collect)
        elif plans.progress != self._progress:
            self._keep(plans)
        return results

    def _planned(self) -> Plans:
        with self._lock:
            if isinstance(current := self._current, StoredProgram):
                try:
                    self._current = current = self._plan()
                except ModelError as error:
                    raise RunError(f"The model cannot run on these inputs. {error}") from error
            return current

    @property
    def native(self) -> object:
        return self._current.native

    @property
    def parts(self) -> tuple[Part, ...]:
        return self._current.parts

    def explain(self) -> str:
        return self._current.explain()

    def close(self) -> None:
        self._is_closed = True
        storing.finish()
        self._current.close()
