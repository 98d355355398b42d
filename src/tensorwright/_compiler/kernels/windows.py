"""What the kernels of convolutions and pools share: finding a window's pixels, and storing results.

No kernel copies patches. It writes a *table* of the addresses of the pixels that it needs, in which
a pixel of the padding has the address of a constant one. So inner loops know nothing of borders,
strides or dilations.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tensorwright._compiler.graph.nodes import Sliding
from tensorwright._compiler.kernels.elements import Line
from tensorwright._compiler.kernels.frame import Coordinates, Row
from tensorwright._compiler.kernels.kernel import Kernel
from tensorwright._compiler.kernels.layouts import Layout
from tensorwright._compiler.kernels.spans import Span
from tensorwright._compiler.llvm.assembly import Register, select
from tensorwright._compiler.llvm.types import INT64
from tensorwright._compiler.runtime.requests import WORD, WORDS_IN_A_LINE

_PIXELS_AHEAD = 6
_UNSIGNED = np.dtype(np.uint64)


def table_bytes(entries: int) -> int:
    """A table is written in whole vectors."""
    return WORD * (1 if entries == 1 else -(-entries // WORDS_IN_A_LINE) * WORDS_IN_A_LINE)


@dataclass(frozen=True, eq=False)
class SlidingKernel(Kernel):
    layer: Sliding
    pixels: Layout
    """The input. The values of one pixel are adjacent."""
    padding: Layout
    """The pixel that stands for those outside."""
    constants: tuple[Layout, ...]

    def table_writer(
        self, row: Row, offsets: Sequence[Sequence[int]], *, stays_inside: bool = False
    ) -> Callable[[Register, Coordinates], None]:
        """A function that writes the table for the window of the result at some coordinates.

        The table is a grid, with these offsets from the window's corner along each axis.
        """
        code, axes, layout = row.code, self.layer.window_axes, self.pixels
        grid = np.array(list(itertools.product(*offsets))) - [w.before for w in self.layer.windows]
        lanes = 1 if len(grid) == 1 else max(self.processor.lanes // 2, 2)
        grid = np.resize(grid, (-(-len(grid) // lanes), lanes, len(axes)))
        sizes = [row.size(layout.dim(axis)).repeated(lanes) for axis in axes]
        strides = [row.stride(layout, axis).repeated(lanes) for axis in axes]
        padding = row.address(self.padding, {}).repeated(lanes)

        def vector(values: Sequence[int]) -> Register:
            return code.numbers(values, INT64) if lanes > 1 else code.constant(values[0])

        steps = [[vector(along) for along in part.T.tolist()] for part in grid]
        distances = [sum(map(Register.__mul__, x, strides), padding.like(0)) for x in steps]

        def write(table: Register, coordinates: Coordinates) -> None:
            corner = {
                axis: coordinates.get(axis, code.constant(0)) * window.stride
                for axis, window in zip(axes, self.layer.windows, strict=True)
            }
            origin = row.address(layout, {**coordinates, **corner}).repeated(lanes)
            for at, (step, distance) in enumerate(zip(steps, distances, strict=True)):
                addresses = origin + distance
                for axis, along, size in (
                    () if stays_inside else zip(axes, step, sizes, strict=True)
                ):
                    position = (corner[axis].repeated(lanes) + along).bitcast(_UNSIGNED)
                    addresses = select(position < size.bitcast(_UNSIGNED), addresses, padding)
                code.store(table + at * lanes * WORD, addresses)

        return write

    def pixel_writer(self, row: Row, coordinates: Coordinates) -> Callable[[Span, Register], None]:
        """A function that applies the epilogue to some channels of one pixel, and stores them."""
        line = Line(row, self.expression, self.expression.root, coordinates)
        target, stride = row.address(self.target, coordinates), row.stride(self.target, -1)
        # The processor does not foresee these by itself, since a panel takes a part of each pixel.
        streams = (x for x in (self.target, *self.expression.loads.values()) if x.stride(-1) == 1)
        ahead = [
            (row.address(x, coordinates) + row.stride(x, -2) * _PIXELS_AHEAD, x.buffer.dtype)
            for x in streams
            if x.stride(-2) != 0
        ]

        def write(span: Span, sums: Register) -> None:
            for address, dtype in ahead:
                row.code.prefetch(address + span.start * dtype.itemsize)
            span.store(target, line.at(span, {self.layer: sums}), stride)

        return write
