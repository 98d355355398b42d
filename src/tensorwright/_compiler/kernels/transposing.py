"""A copy that exchanges two long axes, as at the edges of a network with its channels last.

It moves squares of one vector's side, so that it reads and writes whole vectors.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensorwright._compiler.graph.nodes import Shape, resized, times
from tensorwright._compiler.kernels.frame import Frame
from tensorwright._compiler.kernels.kernel import Kernel, Work
from tensorwright._compiler.kernels.lanes import transposed
from tensorwright._compiler.kernels.layouts import Layout, pieces
from tensorwright._compiler.kernels.spans import Span, across, partial_span
from tensorwright._compiler.llvm.assembly import Register
from tensorwright._compiler.llvm.types import FLOAT32

_SHORTEST_AXIS = 8
_PIECE = 256
"""How far a unit of work goes along the last axis."""


def exchanged_axis(kernel: Kernel) -> int | None:
    """If the kernel is such a copy, the axis along which its source is contiguous."""
    source = kernel.expression.loads.get(kernel.expression.root)
    if not source or source.buffer.dtype != FLOAT32 or kernel.target.stride(-1) != 1:
        return None
    axis = next((x for x in range(-len(source.shape), -1) if source.stride(x) == 1), None)
    if axis is None or source.stride(-1) in (0, 1):
        return None
    return None if any(source.dim(x) in range(_SHORTEST_AXIS) for x in (axis, -1)) else axis


@dataclass(frozen=True, eq=False)
class TransposingKernel(Kernel):
    axis: int

    @property
    def _source(self) -> Layout:
        return self.expression.loads[self.expression.root]

    @property
    def _grid(self) -> Shape:
        """The pieces of the last axis come first, so that the strips of one stay in the cache."""
        *outer, width = self._source.shape
        strips = pieces(self._source.dim(self.axis), self.processor.lanes)
        return pieces(width, _PIECE), *resized(tuple(outer), self.axis + 1, strips)

    @property
    def work(self) -> Work:
        return Work(times(*self._grid), 1, 16)

    def emit(self, frame: Frame) -> None:
        code, source, axis, lanes = frame.code, self._source, self.axis, self.processor.lanes
        with frame.each_unit(self._grid) as (row, unit, _):
            zero, outer = code.constant(0), dict(unit)
            left, top = (
                outer.pop(-len(self._grid) - 1, zero) * _PIECE,
                outer.get(axis, zero) * lanes,
            )
            outer[axis] = top
            height, width = row.size(source.dim(axis)), row.size(source.dim(-1))
            strip = Span(zero, lanes, partial_span(top, height, lanes).mask)
            origin, step = row.address(source, outer), row.stride(source, -1)
            # Lines past the last repeat its address.
            first, gap = row.address(self.target, outer), row.stride(self.target, axis)
            lines = [first + (height - top - 1).at_most(at) * gap for at in range(lanes)]

            def move(span: Span, _: Sequence[Register]) -> None:
                places = [(span.start + at).opaque() for at in range(lanes)]
                places = [x.at_most(width - 1) for x in places] if span.mask else places
                square = transposed([strip.load(origin + x * step, FLOAT32) for x in places])
                # Backward, so that the last line's own values are written last.
                for line, vector in reversed(list(zip(lines, square, strict=True))):
                    span.store(line, vector)

            across(width.at_most(left + _PIECE), lanes, move, start=left)
