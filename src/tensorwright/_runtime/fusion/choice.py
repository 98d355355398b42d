"""Compile a model with its fused regions, and keep them from slowing small calls down."""

from __future__ import annotations

import logging
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from tensorwright._engines.cancellation import Cancellation
from tensorwright._engines.fused import FusedEngine
from tensorwright._engines.graphs.nodes import dims, is_heavy
from tensorwright._engines.protocol import Feeds, Settings
from tensorwright._errors import ModelError
from tensorwright._runtime.fusion.regions import (
    LEAST_WORK,
    Candidate,
    fixed_size,
    paying_candidates,
)
from tensorwright._runtime.part import Part
from tensorwright._runtime.planning.program import Program, Region

_log = logging.getLogger("tensorwright")
_MOST_BYTES_HELD_TWICE = 1 << 24


def compile_with_regions(
    model: ir.Model, settings: Settings, build: Callable[[Sequence[Region]], Program]
) -> Program:
    """Plan `model` through `build`, giving the fused engine what it runs faster."""
    graph = model.graph
    found = paying_candidates(graph) if settings.device == "cpu" else []
    always = [each for each in found if each.pays and not each.is_dynamic]
    if always or not found:  # Every call is large already.
        return build(regions(found))
    stored = (value.const_value for value in graph.initializers.values())
    if sum(tensor.nbytes for tensor in stored if tensor is not None) > _MOST_BYTES_HELD_TWICE:
        # Two plans would hold the weights twice, and beside a network one more part costs nothing.
        return build(regions(found) if any(map(is_heavy, graph)) else ())
    positions = LEAST_WORK / max(each.work_per_position for each in found if each.pays)
    least_sizes = {
        value.name or "": math.ceil(positions * fixed_size(sizes))
        for value in graph.inputs
        if isinstance(value.type, ir.TensorType)
        and ((sizes := dims(value)) is None or (None in sizes and 0 not in sizes))
    }
    if not least_sizes:
        return build(())
    return BySize(build(()), lambda: build(regions(found)), least_sizes)


def regions(found: Sequence[Candidate]) -> list[Region]:
    """One part for the candidates of each stage."""
    stages: dict[object, list[Candidate]] = {}
    for candidate in found:
        stages.setdefault(candidate.stage, []).append(candidate)
    return [
        Region(
            tuple(node for candidate in stage for node in candidate.nodes),
            FusedEngine(),
            "compiled loops do this arithmetic without storing each node's result",
        )
        for stage in stages.values()
    ]


class BySize:
    """Two plans for one model. The fused one is compiled when something first needs it."""

    def __init__(
        self, plain: Program, build_fused: Callable[[], Program], least_sizes: dict[str, int]
    ) -> None:
        self._plain, self._build_fused = plain, build_fused
        self._least_sizes = tuple(least_sizes.items())
        self._built: dict[str, Program] = {}
        self._first_large_call = threading.Lock()

    @property
    def native(self) -> object:
        return tuple(part.native for part in self.parts)

    @property
    def parts(self) -> tuple[Part, ...]:
        """The parts for small calls, and then those for large ones."""
        fused = self._fused()
        return self._plain.parts + (() if fused is self._plain else fused.parts)

    def explain(self) -> str:
        if (fused := self._fused()) is self._plain:
            return fused.explain()
        large = " or ".join(f"{name!r} has {size:,}" for name, size in self._least_sizes)
        heading = f"Large calls, in which {large} elements or more, take another plan."
        return "\n".join([self._plain.explain(), heading, fused.explain()])

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        for name, least in self._least_sizes:
            if name in feeds and feeds[name].size >= least:
                return self._for_large_call().run(feeds, outputs, cancellation)
        return self._plain.run(feeds, outputs, cancellation)

    def close(self) -> None:
        for program in {self._plain, *self._built.values()}:
            program.close()

    def _for_large_call(self) -> Program:
        # Nobody waits for the thread that compiles, which in a forked child is not even there.
        if not self._built and self._first_large_call.acquire(blocking=False):
            try:
                return self._fused()
            finally:
                self._first_large_call.release()
        return self._built.get("fused", self._plain)

    def _fused(self) -> Program:
        if not self._built:
            try:
                program = self._build_fused()
            except ModelError as error:
                _log.warning("Large calls will run without fused loops. %s", error)
                program = self._plain
            if program not in (self._built.setdefault("fused", program), self._plain):
                program.close()
        return self._built["fused"]
