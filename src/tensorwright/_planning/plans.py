"""`Plans`: a model's program, which makes another plan when a call needs one.

Most models have one plan. A call gets another if it sets a flag that chooses a branch, if it is
large enough for more regions to pay, if a compiled region does not cover its shapes, or if its
sizes are ones that an engine gets wrong.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import onnx_ir as ir

from tensorwright._base import progress
from tensorwright._base.errors import ModelError, RunError
from tensorwright._base.forks import cached_property
from tensorwright._engines.protocol import Engine, Feeds, Settings
from tensorwright._engines.reference import Reference
from tensorwright._engines.variants import Variants
from tensorwright._model.prepared import PreparedModel
from tensorwright._onnx.ensembles import ensembles_in
from tensorwright._planning.adaptation import adapted
from tensorwright._planning.carving import carve
from tensorwright._planning.engines import COMPILER
from tensorwright._planning.explanation import refusal_by_name
from tensorwright._planning.extreme_sizes import marked, size_limits
from tensorwright._planning.part import Part
from tensorwright._planning.program import Claim, CompiledPart, Pipeline
from tensorwright._planning.routing import Marks, Router, SizeLimits, shapes_of
from tensorwright._planning.selection import Selection, Selector
from tensorwright._planning.stored_plans import StoredPlans

_MOST_PLANS = 64
_log = logging.getLogger("tensorwright")


class _Case(NamedTuple):
    """The calls that share a plan."""

    selection: Selection
    marks: Marks


class _ClaimFailed(Exception):
    """The compiler could not finish a region that it claimed."""


class Plans(Variants[_Case, Pipeline]):
    """The regions that `selector` chooses go to the compiler, and the rest to `engines`."""

    def __init__(
        self,
        model: PreparedModel,
        engines: Callable[[], Sequence[Engine]],
        settings: Settings,
        selector: Selector | None,
        *,
        is_named_engine: bool = False,
    ) -> None:
        self._model, self._load_engines, self._settings = model, engines, settings
        self._selector, self._is_named_engine = selector, is_named_engine
        self._outputs = {value.name or "" for value in model.original.graph.outputs}
        self._unusual: set[_Case] = set()
        self._failure = ""
        selection = selector.first() if selector else Selection()
        limits = self._limits(selection)
        first = _Case(selection, limits.always)
        varies = bool((selector and selector.varies) or limits.by_call)
        router = selector.router if selector else Router({})
        super().__init__(
            self._plan,
            router.remembering(self._new_case) if varies else None,
            first=first,
            retry=self._case_of_unusual,
            most=_MOST_PLANS,
        )
        if not (varies or selection.claims):
            self.run = self.first.run  # type: ignore[method-assign]
        if self._has_lost_precision:
            model.shared("warned of precision", lambda: _log.warning(self._note()))

    @cached_property
    def _engines(self) -> Sequence[Engine]:
        return self._load_engines()

    def _new_case(self, feeds: Feeds, *, is_unusual: bool = False) -> _Case:
        shapes, selection = shapes_of(feeds), Selection()
        if self._selector:
            selection = self._selector.for_call(feeds, shapes, is_unusual=is_unusual)
        return _Case(selection, self._limits(selection).passed_by(shapes))

    def _case_of_unusual(self, error: RunError, feeds: Feeds) -> _Case:
        """A call that a region does not cover is an error only if the model fails on it too."""
        if not any(case.selection.claims for case in self.built):
            raise error
        from tensorwright._compiler.geometry import Unfit

        if not isinstance(error, Unfit):
            raise error
        shapes = shapes_of(feeds)
        given = ", ".join(f"{name!r} {list(shape)}" for name, shape in shapes.items())
        # Reject invalid shapes before loading the weights a second time.
        if not (self._unusual and self._engines):
            graph = self._model.analysis.import_with(shapes, may_assume=False)
            if graph.mismatches:
                raise RunError(
                    f"The model cannot run on the shapes {given:.300}. {graph.mismatches[0]}"
                ) from None
        try:
            case = self._new_case(feeds, is_unusual=True)
        except ModelError as refusal:
            raise RunError(f"The model cannot run on the shapes {given:.300}. {refusal}") from None
        if self._engines and case not in self._unusual:
            self._unusual.add(case)
            _log.info("Making another plan, for calls with shapes such as %.300s.", given)
        return case

    def _whole(self, claims: Sequence[Claim]) -> Claim | None:
        """The claim that computes the whole model, which then needs no planning."""
        inputs = {value.name for value in self._model.original.graph.inputs}
        fed = (claim for claim in claims if inputs.issuperset(claim.inputs))
        return next((claim for claim in fed if claim.offers >= self._outputs), None)

    def _limits(self, selection: Selection) -> SizeLimits:
        """The compiler and the reference engine are right at any size."""
        if self._whole(selection.claims) or all(x.name == Reference.name for x in self._engines):
            return SizeLimits()
        model = selection.model or self._model
        return model.shared("size limits", lambda: size_limits(model.prepared))

    def _plan(self, case: _Case) -> Pipeline:
        """Compiling is only for speed, so a region that fails to compile goes to the engines."""
        selection, marks = case
        try:
            return self._pipeline(selection, marks)
        except _ClaimFailed as failure:
            claim, reason = failure.args
            if not self._engines:
                raise refusal_by_name(reason) from failure.__cause__
        self._failure = f"The compiler failed on part of the model: {reason}."
        self._model.shared(self._failure, lambda: _log.warning(self._failure))
        fewer = selection._replace(claims=tuple(x for x in selection.claims if x is not claim))
        return self._plan(_Case(fewer, marks | self._limits(fewer).always))

    def _pipeline(self, selection: Selection, marks: Marks) -> Pipeline:
        source, claims = selection.model or self._model, selection.claims
        if whole := self._whole(claims):
            names = dict.fromkeys(x.name or "" for x in self._model.original.graph.outputs)
            part = _compiled(whole, [x for x in names if x not in whole.stored], self._settings)
            return Pipeline([part], whole.stored, whole=not whole.stored)
        if not (claims or self._engines):  # Each call will bring the sizes to compile for.
            return Pipeline([], {})

        from tensorwright._planning.planner import Planner

        def rest() -> tuple[ir.Model, dict[ir.Node, Claim]]:
            model = marked(source.prepared, marks)
            regions = carve(model.graph, claims) if claims else {}
            return adapted(model, self._engines), regions

        engines = tuple(engine.name for engine in self._engines)
        model, regions = source.shared(("adapted", engines, marks, claims), rest)
        with ExitStack() as compiled:
            parts = {}
            for node, claim in regions.items():
                outputs = [x.name or "" for x in node.outputs if x.uses() or x.is_graph_output()]
                parts[node] = _compiled(claim, outputs, self._settings)
                compiled.callback(parts[node].executable.close)
            settings = self._settings
            if not self._is_named_engine:  # A lower precision is for the compiler's layers only.
                settings = replace(settings, precision="float32")
            progress.report("Preparing the engines")
            pipeline = Planner(model, self._engines, settings, parts).build()
            compiled.pop_all()
        return pipeline

    @property
    def progress(self) -> tuple[int, int]:
        """It changes whenever `stored` would."""
        return len(self.built), self._selector.asked if self._selector else 0

    def stored(self) -> StoredPlans | None:
        """The plans so far, if the compiler has a part in them and the cache can keep them all."""
        selector, built = self._selector, self.built
        if not (selector and next(iter(built)).selection.claims):
            return None
        savings = selector.savings()
        if savings is None or self._unusual or self._failure or self._has_lost_precision:
            return None
        recipes = {}
        for (selection, marks), plan in built.items():
            if (recipe := plan.recipe()) is None:
                return None
            recipes[selection.route, marks] = recipe
        return StoredPlans(
            recipes,
            selector.router if self._key_of_call else None,
            savings,
            {case.selection.route: self._limits(case.selection) for case in built},
            self.explain(),
            is_complete=not selector.varies,
        )

    @property
    def parts(self) -> tuple[Part, ...]:
        """The parts of each plan that has been made."""
        return tuple(part for plan in self.built.values() for part in plan.parts)

    def explain(self) -> str:
        [(first, plan), *others] = self.built.items()
        lines = [plan.explain() or "The fused engine compiles the model for each call's sizes."]
        if flags := _flags(first):
            lines.insert(0, f"Calls with {flags} take this plan.")
        for case, plan in others:
            lines += [f"{self._calls_of(case, first)} take another plan.", plan.explain()]
        return "\n".join(filter(None, [*lines, self._note()]))

    def _calls_of(self, case: _Case, first: _Case) -> str:
        assumptions = case.selection.route.assumptions
        if case in self._unusual or assumptions.is_exact:
            return "Calls of unusual shapes"
        if flags := _flags(case):
            return f"Calls with {flags}"
        if case.marks - first.marks:
            return "Calls of extreme sizes"
        is_larger = self._engines and len(case.selection.claims) > len(first.selection.claims)
        return "Large calls" if is_larger else "Other calls"

    @property
    def _has_lost_precision(self) -> bool:
        if self._settings.precision == "float32" or self._is_named_engine:
            return False
        return bool(self._failure) or not (self._selector and self._selector.has_network)

    def _note(self) -> str:
        note = self._failure or (self._selector.note if self._selector else "")
        if not self._has_lost_precision:
            return note
        is_forest = bool(ensembles_in(self._model.original.graph))
        cause = "The model is made of trees." if is_forest else note
        if self._settings.device != "cpu":
            cause = "The compiler takes models on the CPU only."
        effect = f"It runs at its own precision, and not at {self._settings.precision}."
        return f"{cause} {effect}" if cause else effect


def _compiled(claim: Claim, outputs: Sequence[str], settings: Settings) -> CompiledPart:
    try:
        executable, notes = claim.compile(outputs, settings)
    except ModelError as error:
        raise _ClaimFailed(claim, str(error).rstrip(".")) from error
    return CompiledPart(COMPILER, "cpu", executable, claim.inputs, (*outputs,), claim.nodes, notes)


def _flags(case: _Case) -> str:
    arrays = case.selection.route.assumptions.arrays
    return " and ".join(f"{name}={array.squeeze().tolist()}" for name, array in arrays.items())
