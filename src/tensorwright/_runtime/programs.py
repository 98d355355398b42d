"""The programs behind a session: one for single calls, and one for streams of batches."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error, InputError, RunError
from tensorwright._base.forks import ForkSafeLock
from tensorwright._base.precision import Precision, PrecisionOrMixed
from tensorwright._engines.protocol import Settings
from tensorwright._model import Model
from tensorwright._model.prepared import PreparedModel
from tensorwright._runtime.batching import Batcher, Streams, WorkModel, find_row_axis
from tensorwright._runtime.failures import explained
from tensorwright._runtime.runner import Arrays, Run, runner
from tensorwright._runtime.scope import Scope
from tensorwright._runtime.tolerance import Goal
from tensorwright._tensor.incoming import Array

if TYPE_CHECKING:
    from tensorwright._planning.program import Program

_MOST_BATCHERS = 16
_log = logging.getLogger("tensorwright")


class SessionOptions(NamedTuple):
    """What the user asked for, which bounds every choice."""

    engine: str = "auto"
    device: str = "cpu"
    threads: int = 1
    exact: bool = True
    precision: Precision = "float32"
    is_training: bool = False

    @property
    def may_compile(self) -> bool:
        """Whether the compiler may take some of the model."""
        is_allowed = self.engine == "fused" or (self.engine == "auto" and self.exact)
        return is_allowed and self.device == "cpu"


@dataclass(frozen=True)
class Choice:
    """One way to run a model: everything that tuning may vary."""

    engine: str
    """Under `"auto"`, `"fused"` lets the compiler take networks and forests."""
    threads: int
    streams: int = 1
    batch_scale: float = 1.0
    precision: PrecisionOrMixed = "float32"
    error: float = 0.0
    """What tuning measured as the cost of a lower precision than the session's."""

    def __str__(self) -> str:
        parts = [self.engine, "1 thread" if self.threads == 1 else f"{self.threads} threads"]
        if self.streams > 1:
            parts.append(f"{self.streams} streams")
        if self.batch_scale != 1:
            parts.append(f"batches x{self.batch_scale:g}")
        if self.precision != "float32":
            parts.append("int8 and int16" if self.precision == "mixed" else self.precision)
        return ", ".join(parts)


@dataclass(frozen=True)
class Compiled:
    """A program, and the choice that it was compiled by."""

    choice: Choice
    program: Program
    run: Run


class SessionPrograms:
    """Compiles by the `tuned` choices, or by default. Batches get their program on first use."""

    def __init__(
        self, model: Model, options: SessionOptions, scope: Scope, tuned: Mapping[Goal, Choice]
    ) -> None:
        self.model, self.options, self._scope = model, options, scope
        self._prepared = scope.own(PreparedModel(model))
        self._tuned = dict(tuned)
        self._lock = ForkSafeLock()
        self._batchers: dict[object, Batcher] = {}
        self._bulk: Compiled | None = None
        self.single = self._compile_for("latency")

    def default(self, goal: Goal) -> Choice:
        """The untuned choice. Independent one-thread batches beat dividing each between threads."""
        engine, device, threads, _, precision, _ = self.options
        streams = threads if goal == "throughput" and str(device).lower().startswith("cpu") else 1
        return Choice("fused" if engine == "auto" else engine, threads, streams, 1.0, precision)

    def compile(self, choice: Choice, *, is_final: bool = False) -> Compiled:
        """A new program, which the caller owns. A final one is worth a place in the cache."""
        options = self.options
        settings = Settings(
            options.device,
            choice.threads,
            choice.streams,
            choice.precision,
            is_training=options.is_training,
        )
        prepared = self._prepared
        uses_compiler = choice.engine == "fused"

        def plan() -> Program:
            from tensorwright._planning.compiling import compile_program

            return compile_program(
                prepared, options.engine, settings, exact=options.exact, uses_compiler=uses_compiler
            )

        if is_final and prepared.memo and options.may_compile and uses_compiler:
            from tensorwright._runtime.stored import CachedProgram

            program: Program = CachedProgram(prepared, options.engine, settings, plan)
        else:
            program = plan()
        return Compiled(choice, program, runner(self.model, program))

    def _compile_for(self, goal: Goal) -> Compiled:
        if tuned := self._tuned.get(goal):
            try:
                return self.compile(tuned, is_final=True)
            except Error as error:
                _log.info("Ignoring the tuned choice (%s): %s", tuned, error)
                del self._tuned[goal]
        choice = self.default(goal)
        if goal == "throughput" and choice == self.single.choice:
            return self.single
        return self.compile(choice, is_final=True)

    def _compiled_for_batches(self) -> Compiled:
        if self._bulk is None:
            with self._lock:
                self._bulk = self._bulk or self._compile_for("throughput")
        return self._bulk

    def adopt(self, goal: Goal, tuned: Compiled) -> None:
        """Switch programs. The old one is freed when the last call that uses it lets go of it."""
        with self._lock:
            self._tuned[goal] = tuned.choice
            if goal == "latency":
                self.single = tuned
            else:
                self._bulk = tuned
            self._batchers.clear()

    def run_single(
        self, arrays: Arrays, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Array]:
        """Run checked arrays on all the threads."""
        return self._run_on(lambda: self.single, arrays, outputs, cancellation)

    def _run_on(
        self,
        compiled: Callable[[], Compiled],
        arrays: Arrays,
        outputs: Sequence[str],
        cancellation: Cancellation | None,
    ) -> list[Array]:
        self._scope._acquire()
        try:
            return compiled().run(arrays, outputs, cancellation)
        except RunError as error:
            raise explained(self.model, arrays, error, cancellation) from error.__cause__
        finally:
            self._scope._release()

    def batcher(self, pad: Mapping[str, object] | None, batchable: bool | None) -> Batcher:
        """The batcher for these options. It is kept, with what its spot checks have found."""
        if not isinstance(pad, Mapping | None):
            raise InputError(f"Expected pad to map input names to values; got {pad!r}.")
        key = (frozenset((name, repr(value)) for name, value in (pad or {}).items()), batchable)
        with self._lock:
            if key not in self._batchers:
                if len(self._batchers) >= _MOST_BATCHERS:
                    self._batchers.clear()
                self._batchers[key] = self._new_batcher(pad, batchable)
            return self._batchers[key]

    def _new_batcher(self, pad: Mapping[str, object] | None, batchable: bool | None) -> Batcher:
        choice = self._tuned.get("throughput") or self.default("throughput")
        together: Run = functools.partial(self._run_on, self._compiled_for_batches)
        model, analysis = self.model, self.model._analysis
        signature = analysis.without_false_outputs()
        width = model._kept("widest product", functools.partial(_widest_product, model))
        return Batcher(
            signature,
            find_row_axis(signature, batchable, analysis),
            Streams(self.run_single, choice.streams, together),
            pad,
            WorkModel(width, choice.batch_scale, analysis.footprint),
            max(map(_batch_error, (self.single.choice, choice))),
        )

    def explain(self) -> str:
        """The plan, what tuning chose, and how rows have been batched."""
        lines = [self.single.program.explain()]
        for goal, choice in sorted(self._tuned.items()):
            is_lower = choice.precision != self.options.precision
            error = f" (measured error {choice.error:.2g})" if is_lower else ""
            lines.append(f"Tuned for {goal}: {choice}{error}.")
        lines += dict.fromkeys(batcher.explain() for batcher in list(self._batchers.values()))
        return "\n".join(lines)

    def close(self) -> None:
        """Free the programs, the later one first."""
        if self._bulk is not None and self._bulk.program is not self.single.program:
            self._bulk.program.close()
        self.single.program.close()
        self._batchers.clear()


def _widest_product(model: Model) -> int:
    from tensorwright._onnx.cost import widest_product

    return widest_product(model._ir)


def _batch_error(choice: Choice) -> float:
    """How far a row's answer may move with its batch. On the compiler it does not."""
    return 0.0 if choice.engine == "fused" else choice.error
