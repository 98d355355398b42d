"""One region of a model, compiled to machine code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import ModelError
from tensorwright._base.precision import PrecisionOrMixed
from tensorwright._compiler.binary import Binary, loaded
from tensorwright._compiler.geometry import RowShapes
from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.nodes import Unsupported
from tensorwright._compiler.graph.translation import Translation
from tensorwright._compiler.kernels.dense import DenseKernel
from tensorwright._compiler.kernels.formats import available, choose_format
from tensorwright._compiler.kernels.lanes import attention_routines
from tensorwright._compiler.kernels.product import product_routines
from tensorwright._compiler.launching import Launcher
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.network import Network, optimize
from tensorwright._compiler.placements import Placement
from tensorwright._compiler.runtime.team import Team, loaded_driver
from tensorwright._convert.importing import ImportedGraph
from tensorwright._engines.protocol import Feeds, PaddedFeeds, Settings
from tensorwright._model.prepared import PreparedModel

_LAYERS = {
    nodes.Dense: "dense",
    nodes.Attention: "attention",
    nodes.MatMul: "product",
    nodes.Norm: "normalisation",
}


def compile_routines(precision: PrecisionOrMixed) -> None:
    """Compile what nearly every network needs, which can be done while its graph is imported."""
    processor = jit.host()
    wanted = available("int8" if precision == "mixed" else precision, processor)
    for routines in (attention_routines(processor), product_routines(processor, wanted)):
        loaded(routines, processor)
    loaded_driver()


def compile_region(
    graph: ImportedGraph, model: PreparedModel, settings: Settings, key: Hashable
) -> RegionExecutable:
    """Compile `graph`, or raise `ModelError`. The programs of `model` share code by its `key`."""
    launcher = launcher_for(graph, model, settings, key, lambda network: {})
    defaults = {
        x.name or "": x.const_value.numpy()
        for x in model.original.graph.inputs
        if x.const_value is not None and x.name in graph.inputs
    }
    return RegionExecutable(launcher, defaults, settings)


def launcher_for(
    graph: ImportedGraph,
    model: PreparedModel,
    settings: Settings,
    key: Hashable,
    place: Callable[[Network], Mapping[str, Placement]],
) -> Launcher:
    """The loaded code. `place` says where the inputs lie that are not contiguous."""

    def build() -> Launcher:
        processor, translation = jit.host(), Translation(graph)
        for refusal in translation.refusals.values():
            raise refusal
        network, formats = optimize(translation), partial(choose_format, precision, processor)
        binary = Binary(network, processor, formats, place(network))
        binary.load()
        return Launcher(binary, model.shared_while_used(("team", threads), partial(Team, threads)))

    precision, threads = settings.precision, settings.threads
    try:
        return model.shared_while_used(("code", key, precision, threads), build)
    except Unsupported as error:
        raise ModelError(str(error)) from error


class RegionExecutable:
    """Compiled code on its share of the threads. A call that it cannot take raises `Unfit`."""

    def __init__(self, launcher: Launcher, defaults: Feeds, settings: Settings) -> None:
        self._launcher, self._defaults, self._precision = launcher, defaults, settings.precision
        self._network = launcher.binary.network
        self._threads = max(settings.threads // settings.streams, 1)

    @property
    def native(self) -> RegionExecutable:
        """There is no other library's object behind this one."""
        return self

    @property
    def divides_rows(self) -> bool:
        """Whether a call runs a few rows at a time, and so needs memory for only those."""
        return self._network.batch is not None

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        rows = self._rows(feeds) if isinstance(feeds, PaddedFeeds) else None
        complete = self._defaults | feeds if self._defaults else feeds
        return self._launcher.run(complete, outputs, self._threads, cancellation, rows)

    def _rows(self, feeds: PaddedFeeds) -> RowShapes | None:
        names = self._network.input_shapes.keys()
        if not self.divides_rows or any(not names <= shapes.keys() for _, shapes in feeds.rows):
            return None
        return tuple(
            (count, tuple([(1, *shapes[name]) for name in names])) for count, shapes in feeds.rows
        )

    def close(self) -> None:
        """Free the idle memory. The code and the weights go with the last program that has them."""
        self._launcher.close()

    def notes(self) -> dict[str, list[str]]:
        """What was compiled, for `explain()`."""
        binary, census = self._launcher.binary, self._network.census
        layers = [f"{name} x{census[kind]}" for kind, name in _LAYERS.items() if census[kind]]
        count = len(binary.kernels)
        steps = f"{count} step{'s' * (count != 1)} in one native call, for {binary.processor.name}"
        notes = {"compiled": [f"{steps}: {', '.join(layers)}" if layers else steps]}
        if padding := self._network.padding:
            names = ", ".join(map(repr, sorted(padding.outputs)))
            notes["padding"] = [f"what {padding.mask!r} hides is skipped in calls for {names}"]
        if self._precision != "float32" and census[nodes.Dense]:
            notes["precision"] = self._precision_notes(binary)
        return notes

    def _precision_notes(self, binary: Binary) -> list[str]:
        used = Counter(x.form.precision for x in binary.kernels if isinstance(x, DenseKernel))
        counts = (f"{name} in {n} dense layer{'s' * (n != 1)}" for name, n in used.most_common())
        notes = [", ".join(counts)]
        wanted = "int8" if self._precision == "mixed" else self._precision
        if (actual := available(wanted, binary.processor)) != wanted:
            notes.append(f"this CPU lacks fast {wanted} products, so {actual} stands in")
        return notes
