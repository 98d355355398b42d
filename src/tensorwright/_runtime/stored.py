"""A session's program, from the start-up cache where that has it."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

from tensorwright._base.errors import RunError
from tensorwright._engines.protocol import Executable, Feeds, Settings
from tensorwright._engines.variants import Variants
from tensorwright._model.prepared import PreparedModel
from tensorwright._planning.part import Part

if TYPE_CHECKING:
    from tensorwright._engines.fused.storing import Stored
    from tensorwright._planning.program import Program


class _Details(NamedTuple):
    defaults: Feeds
    nodes: tuple[str, ...]
    explanation: str


def through_the_cache(
    model: PreparedModel, engine: str, settings: Settings, plan: Callable[[], Program]
) -> Program:
    """The program that `plan` makes. If that is one compiled region, the cache keeps it."""
    if model.memo is None or engine not in ("auto", "fused") or settings.device != "cpu":
        return plan()
    if model.memo.is_stored:
        from tensorwright._engines.fused import storing

        if found := storing.recalled(model, settings, engine):
            return _StoredProgram(found, settings, plan)
    program = plan()
    if (found := _store(model, engine, settings, program)) is None:
        return program
    program.close()
    del program
    gc.collect()  # Cycles hold the packed weights, which are now mapped from the cache instead.
    return _StoredProgram(found, settings, plan)


def _store(
    model: PreparedModel, engine: str, settings: Settings, program: Program
) -> Stored | None:
    if (region := getattr(program, "sole_region", None)) is None:
        return None
    from tensorwright._engines.fused import storing

    details = _Details(region.defaults, program.parts[0].nodes, program.explain())
    return storing.stored(model, settings, engine, region.image, details)


class _StoredProgram(Variants[bool, Executable]):
    """The model is planned only for a call that the stored code does not cover."""

    def __init__(self, found: Stored, settings: Settings, plan: Callable[[], Program]) -> None:
        from tensorwright._engines.fused.executable import RegionExecutable

        self._found = found
        region = RegionExecutable(found.launcher, found.details.defaults, settings)
        super().__init__(
            lambda is_unusual: plan() if is_unusual else region, first=False, retry=_if_unfit
        )

    @property
    def _planned(self) -> Program | None:
        return cast("Program | None", self.built.get(True))

    @property
    def parts(self) -> tuple[Part, ...]:
        own = Part("fused", self.first, self._found.details.nodes)
        return self._planned.parts if self._planned else (own,)

    def explain(self) -> str:
        return self._planned.explain() if self._planned else str(self._found.details.explanation)


def _if_unfit(error: RunError, feeds: Feeds) -> bool:
    from tensorwright._compiler.geometry import Unfit

    if not isinstance(error, Unfit):
        raise error
    return True
