"""`SessionCore`: a session on checked arrays, as the server, jobs and commands use it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensorwright._base.cancellation import Cancellation
from tensorwright._model import Model
from tensorwright._planning.part import Part
from tensorwright._runtime.arguments import InputChecker
from tensorwright._runtime.batching import Batcher
from tensorwright._runtime.prefix import PrefixedModel, split_of
from tensorwright._runtime.programs import SessionOptions, SessionPrograms
from tensorwright._runtime.runner import Arrays
from tensorwright._runtime.scope import Scope
from tensorwright._runtime.tolerance import Goal, Tolerance
from tensorwright._runtime.tuning.cache import TuningCache
from tensorwright._runtime.tuning.report import Tuning
from tensorwright._runtime.variables import VariableState
from tensorwright._tensor import Inputs
from tensorwright._tensor.incoming import Array

if TYPE_CHECKING:
    from tensorwright._model.footprint import Footprint


class SessionCore:
    """A model's variables, its prefix and the programs of its network, which `scope` owns."""

    generator: Any = None
    """The `DecodingTask` of a model that generates, whose core has no `programs`."""

    def __init__(
        self, model: Model, options: SessionOptions, tolerance: Tolerance | None, scope: Scope
    ) -> None:
        self._scope, self.options, self.threads = scope, options, options.threads
        self.model = model
        """The model as the user gave it."""
        self.state = scope.own(VariableState(model)) if model._variables else None
        self.step = self.state.step if self.state else model
        """The model with the variables that it updates as inputs and outputs."""
        split = split_of(self.step)
        network = split.network if split else self.step
        options = options._replace(is_training=bool(self.state))
        self.cache = TuningCache(network, options)
        tuned = self.cache.recall(tolerance)
        self.programs = scope.own(SessionPrograms(network, options, scope, tuned))
        self.prefixed = split and PrefixedModel(self.step, split, self.programs)
        analysis = self.step._analysis
        if (fields := analysis.inputs_at_hand()) is None:
            self.checker = InputChecker(model.signature.inputs, lambda: analysis.inputs)
        else:
            self.checker = InputChecker({name: fields[name] for name in model.signature.inputs})

    @property
    def parts(self) -> tuple[Part, ...]:
        parts = self.programs.single.program.parts
        return (self.prefixed.part, *parts) if self.prefixed else parts

    def explain(self) -> str:
        plan = self.programs.explain()
        return f"{self.prefixed.explain()}\n{plan}" if self.prefixed else plan

    def run(
        self, arrays: Arrays, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Array]:
        """Run arrays that `checker` has passed, on a model that updates no variable."""
        if self.prefixed:
            return self.prefixed.run(arrays, outputs, cancellation)
        return self.programs.run_single(arrays, outputs, cancellation)

    def batcher(
        self, pad: Mapping[str, object] | None = None, batchable: bool | None = None
    ) -> Batcher:
        """What runs the model's rows in batches."""
        self.model._refuse_updates("map, tune or a batch job")
        with self._scope._in_use():
            return (self.prefixed or self.programs).batcher(pad, batchable)

    @property
    def footprint(self) -> Footprint:
        """Estimates the memory that the network needs, given `network_shapes`."""
        return self.programs.model._analysis.footprint

    def network_shapes(self, arrays: Arrays) -> Mapping[str, tuple[int, ...]]:
        """The shapes that the network gets from a call. Behind a prefix they are a guess."""
        if self.prefixed:
            return self.prefixed.likely_shapes(arrays)
        return {name: array.shape for name, array in arrays.items()}

    @property
    def divides_rows(self) -> bool:
        """Whether a call runs a few rows at a time, and so needs memory for only those."""
        parts = self.programs.single.program.parts
        return all(getattr(part.native, "divides_rows", False) for part in parts)

    def tune(
        self,
        examples: Iterable[Inputs],
        goal: Goal,
        budget: float,
        tolerance: Tolerance | None,
        pad: Mapping[str, object] | None,
        batchable: bool | None,
    ) -> Tuning:
        """Race the ways to run the network, and use the winner from now on."""
        from tensorwright._runtime.tuning.search import tune
        from tensorwright._runtime.tuning.workload import Workload

        workload = Workload(goal, examples, self.batcher(pad, batchable), pad or {})
        if self.prefixed:  # Only the network has choices, so it is tuned by itself.
            calls = map(self.prefixed.network_inputs, workload.as_calls())
            padding = self.prefixed.network_padding(pad)
            workload = Workload(goal, calls, self.programs.batcher(padding, batchable), padding)
        tuning = tune(self.programs, self.cache, workload, budget, tolerance)
        if self.prefixed:
            self.prefixed.forget_batchers()
        return tuning
