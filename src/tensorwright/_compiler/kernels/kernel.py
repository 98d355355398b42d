"""`Kernel`, the base of every step."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import NamedTuple

from tensorwright._compiler.graph.nodes import Node
from tensorwright._compiler.kernels.elements import Expression
from tensorwright._compiler.kernels.frame import Frame
from tensorwright._compiler.kernels.layouts import Buffer, Layout
from tensorwright._compiler.llvm.assembly import Assembly
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.runtime.requests import SCRATCH_BYTES, Tables
from tensorwright._primitives.sizes import Size


class Work(NamedTuple):
    """How a step is cut into tasks. `requests.Step` describes the members."""

    units: Size
    granule: int
    most_granules: int
    parts: int = 1
    most_parts: int = 1


class Routines(NamedTuple):
    """Functions that are the same for every model, so that a process compiles them once."""

    text: str
    names: tuple[str, ...]
    """Those that kernels call, by their position here."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """Computes an expression into `target`."""

    processor: Processor
    expression: Expression
    target: Layout

    @property
    def work(self) -> Work:
        raise NotImplementedError

    def emit(self, frame: Frame) -> None:
        raise NotImplementedError

    @property
    def routines(self) -> Routines | None:
        return None

    @property
    def scratch_bytes(self) -> int:
        """The memory that a thread needs to itself."""
        return SCRATCH_BYTES

    @property
    def targets(self) -> tuple[Layout, ...]:
        """All that it writes."""
        return (self.target,)

    @property
    def settings(self) -> tuple[object, ...]:
        """Whatever else its machine code depends on: its own fields that are not layouts."""
        own = (x for x in self._own_fields() if not isinstance(x, Layout))
        return tuple((x.shape, *x.attributes) if isinstance(x, Node) else x for x in own)

    @property
    def layouts(self) -> tuple[Layout, ...]:
        own = (x for x in self._own_fields() if isinstance(x, Layout))
        return self.target, *own, *self.expression.loads.values()

    def _own_fields(self) -> list[object]:
        values = [getattr(self, field.name) for field in fields(self)[3:]]
        return [x for value in values for x in (value if type(value) is tuple else [value])]

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(layout.buffer for layout in self.layouts))

    def signature(self) -> tuple[object, ...]:
        """Equal for steps that can share machine code, such as those of a network's layers."""
        buffers = self.buffers
        kinds = [(buffer.space, buffer.dtype, buffer.row_size) for buffer in buffers]
        layouts = self.layouts
        places = [
            (buffers.index(x.buffer), layouts.index(x), *x[1:3], (*x.open_terms,) or x.offset)
            for x in layouts
        ]
        return type(self), self.settings, self.expression.outline(), *kinds, *places

    def assembly(self, tables: Tables, *, hides_counters: bool) -> Assembly:
        frame = Frame(self.processor, tables, self.layouts, hides_counters)
        self.emit(frame)
        return frame.code
