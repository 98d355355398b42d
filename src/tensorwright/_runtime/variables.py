"""The values of a session's variables, and the calls that update them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError
from tensorwright._base.forks import ForkSafeLock
from tensorwright._base.mapping import release
from tensorwright._model import Model
from tensorwright._model.variables import as_step
from tensorwright._runtime.runner import Arrays, Run
from tensorwright._tensor import Tensor, wrap
from tensorwright._tensor.incoming import Array

_LOOK_UP_SECONDS = 0.005


class VariableState:
    """Calls take turns. Each changes every variable at its end, or none."""

    def __init__(self, model: Model) -> None:
        self._model, self._notes = model, model._variables
        self.step = model._edited(as_step(model._ir, self._notes))
        """What the engines run."""
        self._values: Arrays = {name: model.weights[name]._array for name in self._notes}
        self._initial = list(self._values.values())
        self._whole = [name for name, note in self._notes.items() if not note.rows]
        self._by_rows = [name for name, note in self._notes.items() if note.rows]
        self._fetched = (
            *(self._notes[name].next for name in self._whole),
            *(output for name in self._by_rows for output in self._notes[name].outputs[1:]),
        )
        self._unshared: set[str] = set()  # Nobody else holds these, so they may change in place.
        self._lock = ForkSafeLock()

    def run(
        self, run: Run, arrays: Arrays, names: Sequence[str], cancellation: Cancellation | None
    ) -> list[Array]:
        """The named outputs of one step."""
        while not self._lock.acquire(timeout=_LOOK_UP_SECONDS if cancellation else -1):
            assert cancellation
            cancellation.check()
        try:
            results = run(arrays | self._values, (*names, *self._fetched), cancellation)
            updates = iter(results[len(names) :])
            values = self._values | dict(zip(self._whole, updates, strict=False))
            additions = [self._addition(name, values, updates) for name in self._by_rows]
            if cancellation:
                cancellation.commit()
            self._values = values
            while self._initial:  # Pages of a model's file, which no later call reads.
                release(self._initial.pop())
            for name, rows, delta in additions:
                np.add.at(values[name], rows, delta)
                self._unshared.add(name)
            return results[: len(names)]
        finally:
            self._lock.release()

    def _addition(
        self, name: str, values: Arrays, updates: Iterator[Array]
    ) -> tuple[str, Array, Array]:
        """Do all that could fail before anything changes."""
        rows, delta, table = next(updates), next(updates), values[name]
        if rows.size and not -len(table) <= rows.min() <= rows.max() < len(table):
            raise RunError(f"An update of {name!r} names a row beyond its {len(table)}.")
        try:
            delta = np.broadcast_to(delta, (*rows.shape, *table.shape[1:]))
        except ValueError:
            raise RunError(f"An update of {name!r} has rows of shape {delta.shape}.") from None
        if name not in self._unshared:
            values[name] = table.copy()
        return name, rows, delta

    def tensors(self, with_slots: bool) -> dict[str, Tensor[Any]]:
        """The present values, which later calls leave as they are."""
        with self._lock:
            self._unshared.clear()
            fields = self._model._whole_signature.inputs
            return {
                name: wrap(fields[name].dtype, array)
                for name, array in self._values.items()
                if with_slots or not self._notes[name].slot
            }

    def close(self) -> None:
        """Let go of the values."""
        self._values = {}
