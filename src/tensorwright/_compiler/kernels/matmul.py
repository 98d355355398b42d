"""A product of two computed tensors. The right one is packed in each call, as weights are once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorwright._compiler.graph.building import fixed_shape
from tensorwright._compiler.graph.nodes import MatMul, Shape, times
from tensorwright._compiler.kernels.elements import Line
from tensorwright._compiler.kernels.formats import TILE_ROWS, panel_width
from tensorwright._compiler.kernels.frame import Coordinates, Frame, Row
from tensorwright._compiler.kernels.kernel import Kernel, Routines, Work
from tensorwright._compiler.kernels.layouts import Layout, of_constant, pieces
from tensorwright._compiler.kernels.product import product_routines
from tensorwright._compiler.kernels.spans import Span, partial_span
from tensorwright._compiler.llvm.assembly import Register, select
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import FLOAT32, INT64
from tensorwright._compiler.runtime.buffers import aligned_zeros

_LINES_IN_A_BLOCK = 16 * TILE_ROWS


def panels_shape(shape: Shape, processor: Processor) -> Shape:
    """`[..., depth, columns]` is packed as `[..., panels, depth, a panel's columns]`."""
    *stack, depth, columns = shape
    return *stack, pieces(columns, panel_width(processor)), depth, panel_width(processor)


def constant_panels(source: Layout, shape: Shape) -> Layout | None:
    """Stored matrices, packed once and for all. `shape` is that of the panels."""
    numbers = (source.offset, *source.strides, *source.shape[-2:], *shape)
    if source.buffer.array is None or not all(isinstance(x, int) for x in numbers):
        return None
    *stack, panels, depth, width = fixed_shape(shape)
    offset, columns, *strides = fixed_shape([source.offset, source.shape[-1], *source.strides])
    flat = source.buffer.array.reshape(-1)[offset:]
    matrices = as_strided(flat, (*stack, depth, columns), [4 * x for x in strides])
    padded = np.pad(matrices, [(0, 0)] * (len(stack) + 1) + [(0, panels * width - columns)])
    packed = aligned_zeros(padded.size, FLOAT32).reshape(*stack, panels, depth, width)
    packed[...] = padded.reshape(*stack, depth, panels, width).swapaxes(-2, -3)
    return of_constant(packed)


@dataclass(frozen=True, eq=False)
class PanelsKernel(Kernel):
    """Packs matrices into panels. Columns past the last are zeros."""

    @property
    def work(self) -> Work:
        return Work(times(*self.target.shape[:-2]), 1, 4)

    def emit(self, frame: Frame) -> None:
        code, root, lanes = frame.code, self.expression.root, self.processor.lanes
        width = panel_width(self.processor)
        with frame.each_unit(self.target.shape[:-2]) as (row, place, _):
            stack = {axis: position for axis, position in place.items() if axis < -2}
            first = place.get(-2, code.constant(0)) * width
            panel = row.address(self.target, {axis - 1: x for axis, x in place.items()})
            end = row.size(root.dim(-1))
            with code.loop(0, width, lanes) as column:
                start = first + column
                spans = Span(start, lanes), partial_span(start, end, lanes)
                for span, applies in zip(
                    spans, (start + lanes <= end, start + lanes > end), strict=True
                ):
                    with code.when(applies), code.loop(0, row.size(root.dim(-2))) as step:
                        line = Line(row, self.expression, root, {**stack, -2: step})
                        values = span.where_present(line.at(span), 0)
                        Span(step * width + column, lanes).store(panel, values)


@dataclass(frozen=True, eq=False)
class MatMulKernel(Kernel):
    """A unit of work is a block of the left operand's lines times one panel, with the epilogue."""

    product: MatMul
    left: Layout
    """Each of its lines is contiguous."""
    panels: Layout
    bounds: tuple[Layout, ...]
    """Those of the product's last two operands, if it has them."""

    @property
    def grid(self) -> Shape:
        blocks = pieces(self.product.dim(-2), _LINES_IN_A_BLOCK)
        columns = pieces(self.product.dim(-1), panel_width(self.processor))
        return *self.product.shape[:-2], blocks, columns

    @property
    def work(self) -> Work:
        return Work(times(*self.grid), 1, 4)

    @property
    def routines(self) -> Routines:
        return product_routines(self.processor, "float32")

    def emit(self, frame: Frame) -> None:
        code, product, width = frame.code, self.product, panel_width(self.processor)
        with frame.each_unit(self.grid) as (row, place, _):
            stack = {axis + 1: position for axis, position in place.items() if axis < -3}
            block, panel = (place.get(axis, code.constant(0)) for axis in (-3, -2))
            first = block * _LINES_IN_A_BLOCK
            end = row.size(product.dim(-2)).at_most(first + _LINES_IN_A_BLOCK)
            if self.bounds:
                first, end = self._lines_read(row, stack, first, end, panel * width)
            count = end - first
            lines = row.address(self.left, {**stack, -2: first}), row.stride(self.left, -2), count
            at = {**{axis - 1: position for axis, position in stack.items()}, -3: panel}
            weights = row.address(self.panels, at), row.size(product.operands[0].dim(-1))
            with code.when(count > 0):
                code.call(frame.routine(0), *lines, *weights, frame.scratch)

            span = partial_span(panel * width, row.size(product.dim(-1)), width)
            with code.loop(0, count) as index:
                coordinates = {**stack, -2: first + index}
                sums = code.load(frame.scratch + index * (width * 4), FLOAT32, width)
                line = Line(row, self.expression, self.expression.root, coordinates)
                span.store(row.address(self.target, coordinates), line.at(span, {product: sums}))

    def _lines_read(
        self, row: Row, stack: Coordinates, first: Register, end: Register, column: Register
    ) -> Sequence[Register]:
        """Where those of some lines begin and end that are read in the panel from `column` on."""

        def widen(line: Register, found: Sequence[Register]) -> list[Register]:
            places = (row.address(x, {**stack, -2: line}) for x in self.bounds)
            low, high = (row.code.load(place, INT64) for place in places)
            is_read = (low < column + panel_width(self.processor)) & (high >= column)
            return [
                found[0].at_most(select(is_read, line, end)),
                select(is_read, line + 1, found[1]),
            ]

        return row.code.count(first, end, 1, widen, [end, first])
