"""Which of the compiler's claims a call uses: those that pay or, under its own name, all."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import onnx_ir as ir

from tensorwright._base.errors import ModelError
from tensorwright._engines.protocol import Feeds, Settings
from tensorwright._model import Model
from tensorwright._model.prepared import PreparedModel
from tensorwright._onnx.ensembles import ensembles_in
from tensorwright._onnx.inlining import inlined_copy
from tensorwright._onnx.nodes import dims
from tensorwright._planning import costs
from tensorwright._planning.assumptions import (
    Assumptions,
    Shapes,
    imported,
    sizing_inputs,
)
from tensorwright._planning.branches import flags_of, with_branches_taken
from tensorwright._planning.explanation import refusal_by_name
from tensorwright._planning.program import Claim
from tensorwright._planning.routing import Route, Router, Savings

if TYPE_CHECKING:
    from tensorwright._planning.claims import Claims

_MOST_IMPORTS_KEPT = 64
_MOST_BYTES_HELD_TWICE = 1 << 24
_MOST_BROADCAST = 64
"""How many times as large as the inputs a tensor is expected to get."""
_log = logging.getLogger("tensorwright")


class Selection(NamedTuple):
    """The regions that some calls compile."""

    claims: tuple[Claim, ...] = ()
    route: Route = Route()
    model: PreparedModel | None = None
    """What the claims are on, if that is one branch of the session's model."""


class Selector(ABC):
    """Asks the compiler for its claims, once for each set of assumptions."""

    takes_all = False

    def __init__(self, model: PreparedModel, settings: Settings) -> None:
        self._model, self._settings = model, settings
        original = model.original
        self._graph = (inlined_copy(original) if original.functions else original).graph
        self._kept: dict[Assumptions, Claims] = {}
        self._why_no_network = costs.why_no_network(self._graph, (), settings)
        self._flags = flags_of(self._graph) if self.takes_all or not self._why_no_network else []
        tensors = [x for x in self._graph.inputs if isinstance(x.type, ir.TensorType)]
        self.router = Router(
            _defaults(self._flags), [x.name or "" for x in tensors if x.shape is None]
        )
        self._is_dynamic = any(x.shape is None or None in (dims(x) or ()) for x in tensors)
        self._forests = Selection(self._forest_claims())
        outputs = {x.name for x in self._graph.outputs}
        self._is_forest = any(claim.offers >= outputs for claim in self._forests.claims)
        self.varies = False
        """Whether the selection depends on the call. `first` finds that out."""
        self.asked = 0
        """How often the compiler has been asked for claims."""
        self.has_network = False
        self.note = ""
        """What the compiler leaves of a network, and why, as a sentence."""

    @abstractmethod
    def first(self) -> Selection:
        """The selection to compile before any call: for the smallest, with every flag off."""

    @abstractmethod
    def for_call(self, feeds: Feeds, shapes: Shapes, *, is_unusual: bool = False) -> Selection:
        """The selection for a call. An unusual one has shapes that its usual selection refused."""

    def savings(self) -> dict[Assumptions, Savings] | None:
        """All that `router` has been told of the claims, or `None` if more than it decides."""
        kept = self._kept.copy()
        if self.takes_all and any(claims.refusal for claims in kept.values()):
            return None
        return {given: [x.saving for x in claims.found] for given, claims in kept.items()}

    def _first_assumptions(self) -> Assumptions:
        off = {x.name or "": np.zeros([1] * len(x.shape or ()), bool) for x in self._flags}
        return Assumptions(contents=self.router.contents(off))

    def _selection(self, route: Route) -> Selection:
        if not route.positions:
            return self._forests
        found = self._claims(route.assumptions).found
        claims = *self._forests.claims, *(found[at] for at in route.positions)
        return Selection(claims, route, self._branch(route.assumptions))

    def _claims(self, assumptions: Assumptions) -> Claims:
        if (claims := self._kept.get(assumptions)) is None:
            key = "claims", assumptions, self._settings.precision, self.takes_all
            claims = self._model.shared_while_used(key, partial(self._new_claims, assumptions))
            if len(self._kept) >= _MOST_IMPORTS_KEPT:
                self._kept = {}
            self._kept[assumptions] = claims
            self.asked += 1
            self.has_network |= not claims.why_no_network
        return claims

    def _new_claims(self, assumptions: Assumptions) -> Claims:
        from tensorwright._engines.fused.regions import compile_routines
        from tensorwright._planning.claims import Claims

        settings, forests = self._settings, self._forests.claims
        if not (self._why_no_network or _why_no_jit()):
            compile_routines(settings.precision)
        graph = imported(self._branch(assumptions) or self._model, assumptions)
        return Claims(self._model, graph, settings, forests, takes_all=self.takes_all)

    def _branch(self, assumptions: Assumptions) -> PreparedModel | None:
        if not self._flags:
            return None
        flags = {x.name or "": assumptions.arrays[x.name or ""].item() for x in self._flags}
        return self._model.shared(
            ("branch", *flags.items()),
            lambda: PreparedModel(Model(with_branches_taken(self._model.original, flags))),
        )

    def _forest_claims(self) -> tuple[Claim, ...]:
        if not ensembles_in(self._model.original.graph):
            return ()
        if reason := _why_no_jit():
            _log.warning("The model's trees will not be compiled. %s", reason)
            return ()
        from tensorwright._planning.forests import forest_claims

        return self._model.shared("forests", partial(forest_claims, self._model))


class ByCost(Selector):
    """The claims that pay. A look at the nodes spares most small models the cost of finding any."""

    def __init__(self, model: PreparedModel, settings: Settings) -> None:
        super().__init__(model, settings)
        graph = self._graph
        self._light_nodes = 0 if self._is_forest else len(graph) - len(costs.native_network(graph))
        stored = (x.const_value for x in graph.initializers.values())
        self._is_light = sum(x.nbytes for x in stored if x is not None) <= _MOST_BYTES_HELD_TWICE
        self._smallest = {
            x.name or "": tuple(1 if size is None else size for size in shape)
            for x in graph.inputs
            if (shape := dims(x)) is not None
        }
        if not self._is_light:  # One plan serves all calls, so that the weights are held once.
            self.router = self.router._replace(unranked=(), judged=self._smallest)
        if self._is_forest or self._why_no_network:
            self.router = self.router._replace(most_passes=_MOST_BROADCAST * self._light_nodes)
        if self._why_no_network and (settings.precision != "float32" or not self._is_light):
            self.note = f"The compiler does not take the model: {self._why_no_network}."

    def first(self) -> Selection:
        assumptions = self._first_assumptions()
        selection = self._paying(assumptions, self._smallest)
        claims = self._kept.get(assumptions)
        may_grow = any(x.saving for x in claims.found) if claims else self._light_nodes > 1
        is_open = self._is_light and self._is_dynamic and may_grow
        self.varies = is_open or bool(self._flags or (self.router.unranked and claims))
        return selection

    def for_call(self, feeds: Feeds, shapes: Shapes, *, is_unusual: bool = False) -> Selection:
        if is_unusual:
            return self._forests
        return self._paying(self.router.assumptions(feeds, shapes), shapes)

    def _paying(self, assumptions: Assumptions, shapes: Shapes) -> Selection:
        return self._selection(self.router.route(assumptions, shapes, self._savings_under))

    def _savings_under(self, assumptions: Assumptions) -> Savings:
        claims = self._claims(assumptions)
        if not self._why_no_network:
            self.note = claims.note
        return [claim.saving for claim in claims.found]


class Everything(Selector):
    """Every claim, or an error. What the model leaves open is taken from each call."""

    takes_all = True

    def first(self) -> Selection:
        if self._is_forest:
            return self._forests
        assumptions = self._first_assumptions()
        claims = self._claims(assumptions)
        self.varies = bool(claims.refusal or self._flags)
        if not claims.refusal:
            return self._selection(Route(assumptions, (*range(len(claims.found)),)))
        if not ((sizing := sizing_inputs(self._graph)) or claims.is_undecided):
            raise refusal_by_name(claims.refusal)
        self.router = self.router._replace(fixed=_defaults([*self._flags, *sizing]))
        return Selection()

    def for_call(self, feeds: Feeds, shapes: Shapes, *, is_unusual: bool = False) -> Selection:
        usual = self.router.assumptions(feeds, shapes)
        exact = usual._replace(dims=tuple(sorted(shapes.items())), is_exact=True)
        for assumptions in [exact] if is_unusual else [usual, exact]:
            if not (claims := self._claims(assumptions)).refusal:
                return self._selection(Route(assumptions, (*range(len(claims.found)),)))
        raise refusal_by_name(claims.refusal)


def _defaults(inputs: list[ir.Value]) -> dict[str, object]:
    return {x.name or "": None if x.const_value is None else x.const_value.numpy() for x in inputs}


def _why_no_jit() -> str | None:
    from tensorwright._compiler.llvm import jit

    try:
        jit.host()
    except ModelError as error:
        return str(error)
    return None
