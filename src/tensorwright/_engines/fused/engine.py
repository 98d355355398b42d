"""The fused engine, behind the engines' protocol."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import ModelError, RunError
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.llvm.types import DType
from tensorwright._compiler.loops.expressions import Buffer, Dims, Literal, Load, dense_strides
from tensorwright._compiler.loops.lazy import Joined, Lazy
from tensorwright._compiler.loops.schedule import Schedule
from tensorwright._compiler.runtime.buffers import BufferPool
from tensorwright._compiler.runtime.thread_pool import ThreadPool
from tensorwright._engines.fused.support import refusal, type_refusal
from tensorwright._engines.fused.tracing import FusedGraph
from tensorwright._engines.protocol import Feeds, Safeguarded, Settings
from tensorwright._onnx.nodes import describe

_SCHEDULES_KEPT = 256
_MOST_KEPT_PARAMETER_BYTES = 4096
_TYPICAL_SIZE = 64


_Form: TypeAlias = tuple[DType, Dims, Dims, bytes | None]
"""All that a schedule assumes about a feed: its type, shape, strides and, rarely, its values."""


class FusedExecutable:
    """A graph that is laid out for each new set of shapes, and compiled for each new layout."""

    def __init__(self, graph: FusedGraph, settings: Settings) -> None:
        self._graph = graph
        self._pool = BufferPool()
        self._threads = ThreadPool(settings.threads, settings.streams)
        self._kept_schedule = lru_cache(_SCHEDULES_KEPT)(self._new_schedule)

    @property
    def native(self) -> FusedExecutable:
        """There is no other library's object behind this one."""
        return self

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        """Compute `outputs`, or raise `RunError`."""
        if self._graph.defaults:
            feeds = self._graph.defaults | feeds
        return self.schedule(feeds, outputs).run(feeds, self._pool, self._threads, cancellation)

    def schedule(self, feeds: Feeds, outputs: Sequence[str]) -> Schedule:
        """The loops that compute `outputs` from feeds like these."""
        forms: list[_Form] = []
        keep = True
        for name in self._graph.inputs:
            feed = feeds[name]
            values = None
            if name in self._graph.parameters:
                values = feed.tobytes()
                keep = keep and len(values) <= _MOST_KEPT_PARAMETER_BYTES
            forms.append((feed.dtype, feed.shape, feed.strides, values))
        return (self._kept_schedule if keep else self._new_schedule)(tuple(forms), tuple(outputs))

    def close(self) -> None:
        """Free the threads, the idle memory and the schedules."""
        self._threads.close()
        self._pool.close()
        self._kept_schedule.cache_clear()

    def warm_up(self, graph: ir.Graph) -> None:
        """Compile the kernels that dense feeds of a typical size need."""
        forms: list[_Form] = []
        for value in graph.inputs:
            if (dtype := self._graph.inputs.get(value.name or "")) is None:
                continue
            if value.shape is None or value.name in self._graph.parameters:
                return
            shape = tuple(size if isinstance(size, int) else _TYPICAL_SIZE for size in value.shape)
            forms.append((dtype, shape, dense_strides(shape, dtype), None))
        # The guessed sizes need not suit the graph; then the first call compiles instead.
        with suppress(RunError):
            self._kept_schedule(tuple(forms), tuple(value.name for value in graph.outputs))

    def _new_schedule(self, forms: Sequence[_Form], outputs: Sequence[str]) -> Schedule:
        buffers = {}
        for (name, expected), form in zip(self._graph.inputs.items(), forms, strict=True):
            dtype, shape, strides, values = form
            if dtype != expected:
                raise RunError(f"Expected {name!r} to be {expected}, got {dtype}.")
            if values is None:
                buffers[name] = Buffer(dtype, shape, strides, feed=name)
            else:
                array = np.frombuffer(values, dtype).reshape(shape)
                buffers[name] = Buffer(dtype, shape, array.strides, constant=array)
        return Schedule(self._graph.trace(buffers, outputs, self._read))

    def _read(self, tensor: Lazy) -> NDArray[Any]:
        """Compute a tensor that depends on no feed's values, without a loop if it is at hand."""
        body = tensor.body
        if isinstance(body, Literal):
            return np.full(tensor.shape, np.frombuffer(body.bits, body.dtype)[0])
        if isinstance(body, Joined):
            return np.concatenate([self._read(part) for part in body.parts], body.axis)
        if isinstance(body, Load) and body.buffer.constant is not None:
            memory = body.buffer.constant.reshape(-1).view(np.uint8).data
            return np.ndarray(tensor.shape, tensor.dtype, memory, body.offset, body.strides)
        return Schedule([tensor]).run({}, self._pool, self._threads, None)[0]


class FusedEngine:
    """Compiles element-wise arithmetic, indexing and reductions to vectorised loops."""

    name = "fused"

    def refusals(self, nodes: Sequence[ir.Node]) -> dict[ir.Node, str]:
        """The reason for each node that cannot be fused."""
        return {node: reason for node in nodes if (reason := refusal(node)) is not None}

    def compile(self, model: ir.Model, settings: Settings) -> FusedExecutable:
        """Prepare `model`, or raise `ModelError` if any of its nodes cannot be fused."""
        if settings.device != "cpu":
            raise ModelError(f"The fused engine runs on 'cpu' only, not {settings.device!r}.")
        for node, reason in self.refusals(model.graph).items():
            raise ModelError(f"The fused engine cannot run {describe(node)}: {reason}.")
        for value in model.graph.outputs:
            if value.producer() is None and (problem := type_refusal(value)):
                raise ModelError(f"The fused engine cannot return {value.name!r}: {problem}.")
        jit.host()  # Fail now if no code can be compiled here.
        executable = FusedExecutable(FusedGraph(model.graph), settings)
        executable.warm_up(model.graph)
        return executable

    def safeguarded(self, model: ir.Model, settings: Settings) -> Safeguarded:
        """What it accepts needs no repairs and no guards."""
        return Safeguarded(self.compile(model, settings))
