"""One region of a model, compiled to machine code."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import partial

from tensorwright._base import progress
from tensorwright._base.errors import ModelError
from tensorwright._base.precision import PrecisionOrMixed
from tensorwright._compiler.binary import Binary
from tensorwright._compiler.graph.nodes import NotCompilable
from tensorwright._compiler.graph.translation import Translation
from tensorwright._compiler.kernels.formats import available, choose_format
from tensorwright._compiler.kernels.lanes import attention_routines
from tensorwright._compiler.kernels.product import product_routines
from tensorwright._compiler.launching import Launcher
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.network import Network, optimize
from tensorwright._compiler.placements import Placement
from tensorwright._compiler.runtime.driver import driver_text
from tensorwright._compiler.tables import with_narrow_tables
from tensorwright._convert.importing import ImportedGraph
from tensorwright._engines.fused.executable import RegionExecutable, team_of
from tensorwright._engines.protocol import Settings
from tensorwright._model.prepared import PreparedModel


def compile_routines(precision: PrecisionOrMixed) -> None:
    """Start compiling what nearly every network needs, to go on while its graph is imported."""
    processor = jit.host()
    wanted = available("int8" if precision == "mixed" else precision, processor)
    routines = attention_routines(processor), product_routines(processor, wanted)
    for text in (driver_text(processor), *(x.text for x in routines)):
        jit.compilation(text, processor).start(threads=2)


def compile_region(
    graph: ImportedGraph,
    model: PreparedModel,
    settings: Settings,
    key: Hashable,
    translation: Translation | None,
) -> RegionExecutable:
    """Compile `graph`, or raise `ModelError`. The programs of `model` share code by its `key`."""
    launcher = launcher_for(graph, model, settings, key, lambda network: {}, translation)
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
    known: Translation | None = None,
) -> Launcher:
    """The loaded code. `place` says where the inputs lie that are not contiguous.

    `known` is a translation of the same outputs, from a graph that may have more inputs.
    """

    def build() -> Launcher:
        progress.report("Optimizing the graph")
        processor, translation = jit.host(), known or Translation(graph)
        translation.graph = graph
        for refusal in translation.refusals.values():
            raise refusal
        network = with_narrow_tables(optimize(translation), precision, processor, threads)
        formats = partial(choose_format, precision, processor)
        binary = Binary(network, processor, formats, place(network), threads)
        binary.load()
        return Launcher(binary, team_of(model, settings))

    precision, threads = settings.precision, settings.threads
    try:
        return model.shared_while_used(("code", key, precision, threads), build)
    except NotCompilable as error:
        raise ModelError(str(error)) from error
