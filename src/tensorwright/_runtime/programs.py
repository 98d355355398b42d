"""The programs behind a session: one for single calls, and one for streams of batches."""

from __future__ import annotations

import dataclasses
import functools
import logging
import threading
from collections.abc import Callable, Mapping, Sequence

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error, InputError, RunError
from tensorwright._base.forks import watch_forks
from tensorwright._onnx.cost import widest_product
from tensorwright._runtime.batching import Batcher, RowAxis, Streams, WorkModel, find_row_axis
from tensorwright._runtime.choice import Goal
from tensorwright._runtime.compiled import Compiled, Target
from tensorwright._runtime.runner import Arrays, Run, explained
from tensorwright._runtime.scope import Scope
from tensorwright._runtime.tolerance import Tolerance
from tensorwright._runtime.tuning.cache import Entry, TuningCache
from tensorwright._tensor.incoming import Array

_MOST_BATCHERS = 16
_log = logging.getLogger("tensorwright")


class SessionPrograms:
    """Compiles as the tuning cache says, or by default. Batches get their program on first use."""

    def __init__(self, target: Target, scope: Scope, tolerance: Tolerance | None) -> None:
        self.target, self._scope = target, scope
        self.cache = TuningCache(target)
        self._lock = threading.RLock()
        self._remembered = self.cache.recall(tolerance)
        self._batchers: dict[object, Batcher] = {}
        self._bulk: Compiled | None = None
        self.single = self._compile("latency")
        watch_forks(self)

    def after_fork(self) -> None:
        """Replace the lock, which a thread of the parent may have held."""
        self._lock = threading.RLock()

    def _compile(self, goal: Goal) -> Compiled:
        if entry := self._remembered.get(goal):
            try:
                compiled = self.target.compile(entry.choice, self.cache.rewritten(entry))
                return dataclasses.replace(compiled, error=entry.error, tuned=True)
            except Error as error:
                _log.info("Ignoring the tuned choice (%s): %s", entry.choice, error)
                del self._remembered[goal]
        choice = self.target.default(goal)
        if goal == "throughput" and choice == self.single.choice:
            return self.single
        return self.target.compile(choice)

    def _compiled_for_batches(self) -> Compiled:
        if self._bulk is None:
            with self._lock:
                self._bulk = self._bulk or self._compile("throughput")
        return self._bulk

    def adopt(self, goal: Goal, compiled: Compiled) -> None:
        """Switch programs. The old one is freed when the last call that uses it lets go of it."""
        with self._lock:
            if goal == "latency":
                self.single = compiled
            else:
                self._bulk = compiled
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
            raise explained(self.target.model, arrays, error, cancellation) from error.__cause__
        finally:
            self._scope._release()

    def row_axis(self, batchable: bool | None) -> RowAxis:
        """Where the model's rows are."""
        analysis = self.target.model._analysis
        return find_row_axis(
            analysis.without_false_outputs(), batchable, analysis.outputs_following
        )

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
        bulk = self._bulk or self._remembered.get("throughput")
        choice = bulk.choice if bulk else self.target.default("throughput")
        together: Run = functools.partial(self._run_on, self._compiled_for_batches)
        model = self.target.model
        return Batcher(
            model._analysis.without_false_outputs(),
            self.row_axis(batchable),
            Streams(self.run_single, choice.streams, together),
            pad,
            WorkModel(widest_product(model._ir), choice.batch_scale, model._analysis.footprint),
            max(map(_batch_error, filter(None, (self.single, bulk)))),
        )

    def explain(self) -> str:
        """The plan, what tuning chose, and how rows have been batched."""
        lines = [self.single.program.explain()]
        bulk = self._bulk if self._bulk and self._bulk.tuned else self._remembered.get("throughput")
        for goal, tuned in (("latency", self.single.tuned and self.single), ("throughput", bulk)):
            if tuned:
                lossy = tuned.choice.precision != "exact"
                error = f" (measured error {tuned.error:.2g})" if lossy else ""
                lines.append(f"Tuned for {goal}: {tuned.choice}{error}.")
        lines += dict.fromkeys(batcher.explain() for batcher in list(self._batchers.values()))
        return "\n".join(lines)

    def close(self) -> None:
        """Free the programs, the later one first."""
        if self._bulk is not None and self._bulk.program is not self.single.program:
            self._bulk.program.close()
        self.single.program.close()
        self._batchers.clear()


def _batch_error(tuned: Compiled | Entry) -> float:
    """How far a row's answer may move with its batch. On the compiler it does not."""
    return 0.0 if tuned.choice.engine == "fused" else tuned.error
