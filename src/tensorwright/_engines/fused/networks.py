"""Whole networks on the fused engine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.precision import PrecisionOrMixed
from tensorwright._compiler.binary import Binary, loaded
from tensorwright._compiler.geometry import RowShapes
from tensorwright._compiler.graph import nodes
from tensorwright._compiler.kernels.dense import DenseKernel
from tensorwright._compiler.kernels.formats import available, choose_format
from tensorwright._compiler.kernels.lanes import attention_routines
from tensorwright._compiler.kernels.product import product_routines
from tensorwright._compiler.launching import Launcher
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.network import Network
from tensorwright._compiler.runtime.team import Team, loaded_driver
from tensorwright._engines.protocol import Feeds, PaddedFeeds, Settings


def compile_routines(precision: PrecisionOrMixed) -> None:
    """Compile what nearly every network needs, which can be done before it is understood."""
    processor = jit.host()
    wanted = available("int8" if precision == "mixed" else precision, processor)
    for routines in (attention_routines(processor), product_routines(processor, wanted)):
        loaded(routines, processor)
    loaded_driver()


class CompiledNetwork:
    """Machine code and packed weights, which all of a session's programs share."""

    def __init__(self, network: Network, precision: PrecisionOrMixed, team: Team) -> None:
        self._precision, processor = precision, jit.host()
        self.binary = Binary(network, processor, partial(choose_format, precision, processor))
        self.binary.load()
        self.launcher = Launcher(self.binary, team)

    def notes(self) -> dict[str, list[str]]:
        """What was compiled, for `explain()`."""
        binary, network = self.binary, self.binary.network
        kinds = {nodes.Dense: "dense", nodes.Attention: "attention", nodes.Norm: "normalisation"}
        layers = [
            f"{name} x{network.census[kind]}"
            for kind, name in kinds.items()
            if network.census[kind]
        ]
        steps = f"{len(binary.kernels)} steps in one native call, for {binary.processor.name}"
        notes = {"compiled": [f"{steps}: {', '.join(layers)}" if layers else steps]}
        if network.padding:
            names = ", ".join(map(repr, sorted(network.padding.outputs)))
            notes["padding"] = [
                f"what {network.padding.mask!r} hides is skipped in calls for {names}"
            ]
        if self._precision != "float32":
            used = Counter(x.form.precision for x in binary.kernels if isinstance(x, DenseKernel))
            notes["precision"] = [
                ", ".join(f"{name} in {n} dense layers" for name, n in used.most_common())
            ]
            wanted = "int8" if self._precision == "mixed" else self._precision
            if (actual := available(wanted, binary.processor)) != wanted:
                notes["precision"].append(
                    f"this CPU lacks fast {wanted} products, so {actual} stands in"
                )
        return notes


class NetworkExecutable:
    """A compiled network on its share of the threads. A call that it cannot take raises `Unfit`."""

    def __init__(self, compiled: CompiledNetwork, defaults: Feeds, settings: Settings) -> None:
        self._compiled, self._launcher, self._defaults = compiled, compiled.launcher, defaults
        self._inputs = tuple(compiled.binary.network.input_shapes)
        self._threads = max(settings.threads // settings.streams, 1)

    @property
    def native(self) -> NetworkExecutable:
        """There is no other library's object behind this one."""
        return self

    @property
    def divides_rows(self) -> bool:
        """Whether a call runs a few rows at a time, and so needs memory for only those."""
        return self._compiled.binary.network.batch is not None

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        rows = self._rows(feeds) if isinstance(feeds, PaddedFeeds) and not self._defaults else None
        complete = self._defaults | feeds if self._defaults else feeds
        return self._launcher.run(complete, outputs, self._threads, cancellation, rows)

    def _rows(self, feeds: PaddedFeeds) -> RowShapes:
        return tuple(
            (count, tuple([(1, *shapes[name]) for name in self._inputs]))
            for count, shapes in feeds.rows
        )

    def close(self) -> None:
        """Free the idle memory. The code and the weights go with the last program that has them."""
        self._launcher.close()
