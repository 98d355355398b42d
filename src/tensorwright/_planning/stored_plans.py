"""A program's plans as the start-up cache keeps them. They run without the model's graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from tensorwright._base.errors import RunError
from tensorwright._compiler.geometry import Unfit
from tensorwright._engines.protocol import Feeds, Settings
from tensorwright._engines.variants import Variants
from tensorwright._model.prepared import PreparedModel
from tensorwright._planning.part import Part
from tensorwright._planning.program import Pipeline, PipelineRecipe
from tensorwright._planning.routing import Marks, Route, Router, Savings, SizeLimits, shapes_of

if TYPE_CHECKING:
    from tensorwright._planning.assumptions import Assumptions

_Case: TypeAlias = tuple[Route, Marks]


@dataclass(eq=False)
class StoredPlans:
    """The plans that some process has needed, and what chooses between them."""

    recipes: Mapping[_Case, PipelineRecipe]
    router: Router | None
    """`None` if every call takes the first plan."""
    savings: Mapping[Assumptions, Savings]
    limits: Mapping[Route, SizeLimits]
    explanation: str
    is_complete: bool
    """Whether only calls of rare shapes need another plan."""

    def covers(self, other: StoredPlans) -> bool:
        """Whether it answers every call that the other does."""
        has_plans = self.recipes.keys() >= other.recipes.keys()
        return has_plans and self.savings.keys() >= other.savings.keys()


class Unplanned(RunError):
    """No stored plan answers the call, and a new one may."""


class StoredProgram(Variants[_Case, Pipeline]):
    """It chooses a call's plan as `Plans` does, or raises `Unplanned`."""

    def __init__(self, plans: StoredPlans, model: PreparedModel, settings: Settings) -> None:
        self._plans = plans
        super().__init__(
            lambda case: plans.recipes[case].open(model, settings),
            plans.router.remembering(self._case_of) if plans.router else None,
            first=next(iter(plans.recipes)),
        )
        if not plans.router:
            self.run = self.first.run  # type: ignore[method-assign]

    def _case_of(self, feeds: Feeds) -> _Case:
        plans, shapes = self._plans, shapes_of(feeds)
        assert plans.router is not None
        try:
            assumptions = plans.router.assumptions(feeds, shapes)
            route = plans.router.route(assumptions, shapes, plans.savings.__getitem__)
            case = route, plans.limits[route].passed_by(shapes)
            plans.recipes[case]
        except KeyError:
            raise Unplanned from None
        return case

    def is_final(self, error: RunError) -> bool:
        """Whether planning anew would end in the same error."""
        is_guarded = any(recipe.is_guarded for recipe in self._plans.recipes.values())
        return not (is_guarded or isinstance(error, Unplanned | Unfit))

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple(part for plan in self.built.values() for part in plan.parts)

    def explain(self) -> str:
        return self._plans.explanation
