"""One step of a decoder, whose sequences each have a cache that is written in place.

The model is an ordinary one. It takes a cache of shape `[rows, slots, heads, past, width]`, and a
layer attends to `concat([cache[:, slot], new], axis=-2)`. The compiled code copies no cache: it
writes `new` after the positions that a sequence's own array already holds.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError
from tensorwright._base.starting import import_onnx_ir
from tensorwright._compiler.image import Image
from tensorwright._compiler.launching import Launcher
from tensorwright._compiler.llvm.types import FLOAT32
from tensorwright._compiler.runtime.buffers import address_of, aligned_zeros
from tensorwright._engines.fused import storing
from tensorwright._engines.fused.executable import RegionExecutable, team_of
from tensorwright._engines.protocol import Settings
from tensorwright._model.prepared import PreparedModel

Notes: TypeAlias = dict[str, list[str]]
"""What was compiled, for `explain()`."""

BLOCK = 64
"""A cache's capacity is a multiple of this many positions."""


class Cache:
    """One sequence's keys and values. A slot holds one layer's keys, or its values."""

    def __init__(self, slots: int, heads: int, width: int) -> None:
        self.length = 0
        self._hold(np.empty((slots, heads, 0, width), FLOAT32))

    @staticmethod
    def of(filled: NDArray[np.float32]) -> Cache:
        """A cache that holds `[slots, heads, positions, width]`, without a copy if it can."""
        cache = Cache(0, 0, 0)
        cache._hold(np.require(filled, FLOAT32, ["C", "A"]))
        cache.length = filled.shape[2]
        return cache

    def _hold(self, array: NDArray[np.float32]) -> None:
        self._array, self._place = array, (address_of(array) // 4, array.shape[2])

    @property
    def filled(self) -> NDArray[np.float32]:
        return self._array[:, :, : self.length]

    @property
    def nbytes(self) -> int:
        return self._array.nbytes

    def reserve(self, positions: int) -> None:
        """Make room for this many positions in all."""
        if positions > self._array.shape[2]:
            slots, heads, _, width = self._array.shape
            capacity = -(-positions // BLOCK) * BLOCK
            room = aligned_zeros(slots * heads * capacity * width, FLOAT32)
            room = room.reshape(slots, heads, capacity, width)
            room[:, :, : self.length] = self.filled
            self._hold(room)

    def copy(self, length: int) -> Cache:
        """A cache of its own with the first positions, for a sequence that starts alike."""
        return Cache.of(self.filled[:, :, :length].copy())


class DecoderStep:
    """Any number of threads may run it at once, on different sequences."""

    def __init__(
        self, launcher: Launcher, outputs: Sequence[str], settings: Settings, notes: Notes
    ) -> None:
        self._launcher, self._outputs, self.notes = launcher, outputs, notes
        self._network, self._caches = launcher.image.interface, launcher.image.placed
        self._threads = settings.threads_per_call

    def adopt(self, launcher: Launcher) -> None:
        """Go on with another copy of the same code and weights."""
        self._launcher = launcher

    def close(self) -> None:
        storing.finish()
        self._launcher.close()

    def run(
        self, rows: Sequence[Mapping[str, Any]], cancellation: Cancellation | None = None
    ) -> list[NDArray[Any]]:
        """The outputs for some sequences, each of which gives its inputs without an axis of rows.

        Their caches grow only if the call succeeds.
        """
        names = self._network.input_shapes
        own = [tuple([(1, *_shape(row[name])) for name in names]) for row in rows]
        grown = [pair for row, x in zip(rows, own, strict=True) for pair in self._grown(row, x)]
        if len({id(cache) for cache, _ in grown}) < len(grown):
            raise RunError("Two sequences of one step would write to the same cache.")
        for cache, length in grown:
            cache.reserve(length)
        plain = [name for name in names if name not in self._caches]
        longest = max(range(len(rows)), key=lambda at: sum(rows[at][x].size for x in plain))
        shapes = tuple([(len(rows), *shape[1:]) for shape in own[longest]])
        geometry = self._launcher.checker.geometry(
            shapes, tuple((1, x) for x in own), self._threads
        )
        arrays = {name: self._stacked(name, [row[name] for row in rows], longest) for name in plain}
        places = [[row[name]._place for row in rows] for name in self._caches]
        symbols = np.array(places, np.int64).transpose(0, 2, 1).reshape(-1, len(rows)).copy()
        results = self._launcher.launch(geometry, arrays, symbols, self._outputs, cancellation)
        for cache, length in grown:
            cache.length = length
        return results

    def _grown(self, row: Mapping[str, Any], shapes: Any) -> list[tuple[Cache, int]]:
        """Each of a sequence's caches that the step appends to, with its length afterwards."""
        size_of = partial(self._launcher.checker.size_of, shapes)
        lengths = self._caches.items()
        return [(row[name], size_of(length)) for name, length in lengths if length is not None]

    def _stacked(self, name: str, parts: Sequence[NDArray[Any]], longest: int) -> NDArray[Any]:
        dtype = self._network.input_types[name]
        stacked = np.zeros((len(parts), *parts[longest].shape), dtype)
        for at, part in enumerate(parts):
            corner = tuple([slice(size) for size in part.shape])
            stacked[at, ...][corner] = part
        return stacked


def _shape(value: Any) -> tuple[int, ...]:
    if not isinstance(value, Cache):
        return tuple(value.shape)
    slots, heads, _, width = value._array.shape
    return slots, heads, value.length, width


@dataclass(eq=False)
class _StoredStep:
    image: Image
    notes: Notes


def compile_step(
    model: PreparedModel, settings: Settings, caches: Sequence[str], outputs: Sequence[str]
) -> DecoderStep:
    """Compile all that `outputs` need, or raise `ModelError`."""
    name = repr(("step", (*caches,), (*outputs,)))
    entry = storing.Entry(model, settings, name)

    def launcher_of(found: _StoredStep) -> Launcher:
        return Launcher(found.image, team_of(model, settings))

    if found := entry.recall():
        return DecoderStep(launcher_of(found), outputs, settings, found.notes)
    import_onnx_ir()
    from tensorwright._compiler import placements
    from tensorwright._engines.fused.regions import launcher_for

    graph = model.analysis.imported
    graph = replace(graph, outputs={x: graph.outputs[x] for x in outputs})
    launcher = launcher_for(
        graph,
        model,
        settings,
        name,
        lambda network: {x: placements.cache(network, x) for x in caches},
    )
    notes = RegionExecutable(launcher, {}, settings).notes()
    step = DecoderStep(launcher, outputs, settings, notes)
    entry.keep(_StoredStep(launcher.image, notes), lambda found: step.adopt(launcher_of(found)))
    return step
