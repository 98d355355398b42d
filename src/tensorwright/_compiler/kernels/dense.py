"""A dense layer with its epilogue. A task is some tokens, of any rows, times one panel."""

from __future__ import annotations

from dataclasses import dataclass

from tensorwright._compiler.graph.nodes import Dense, times
from tensorwright._compiler.kernels.blocks import block_routines
from tensorwright._compiler.kernels.elements import Line
from tensorwright._compiler.kernels.formats import TILE_ROWS, Format, int8_offset, panel_width
from tensorwright._compiler.kernels.frame import Frame
from tensorwright._compiler.kernels.kernel import Kernel, Routines, Work
from tensorwright._compiler.kernels.layouts import Layout
from tensorwright._compiler.kernels.product import product_routines
from tensorwright._compiler.kernels.spans import Span, partial_span
from tensorwright._compiler.llvm.assembly import Register
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import FLOAT32, INT32

_MOST_TILES = 24


@dataclass(frozen=True, eq=False)
class DenseKernel(Kernel):
    layer: Dense
    form: Format
    tokens: Layout
    """`[tokens, values]` in the arena, evenly spaced from one row into the next."""
    panels: Layout
    bias: Layout
    scales: Layout
    totals: Layout

    @property
    def work(self) -> Work:
        panels = -(-self.layer.width // panel_width(self.processor))
        return Work(times(*self.layer.shape[:-1]), TILE_ROWS, _MOST_TILES, panels)

    @property
    def routines(self) -> Routines:
        if self.form.blocks:
            return block_routines(self.processor, self.form.blocks, self.form.precision == "int8")
        return product_routines(self.processor, self.form.operands)

    @property
    def settings(self) -> tuple[object, ...]:
        return self.form, self.tokens.offset

    def emit(self, frame: Frame) -> None:
        code, width, form = frame.code, panel_width(self.processor), self.form
        offset, stride, size = (
            self.tokens.offset,
            self.tokens.strides[0],
            self.tokens.buffer.dtype.itemsize,
        )
        assert isinstance(offset, int) and isinstance(stride, int)
        tokens = frame.bases[self.tokens.buffer] + (frame.first * stride + offset) * size
        panel = frame.bases[self.panels.buffer] + frame.part * (form.column_bytes * width)
        code.call(
            frame.routine(0),
            tokens,
            stride * size,
            frame.end - frame.first,
            panel,
            form.inputs if form.blocks else form.words,
            frame.scratch,
        )

        span = Span(frame.part * width, width)
        if self.layer.width % width:
            span = partial_span(span.start, code.constant(self.layer.width), width)

        def of_columns(layout: Layout) -> Register:
            return span.load(frame.bases[layout.buffer], layout.buffer.dtype)

        bias = of_columns(self.bias)
        with frame.each_unit(self.layer.shape[:-1]) as (row, coordinates, token):
            dtype = INT32 if form.is_integer else FLOAT32
            sums = code.load(frame.scratch + token * (width * 4), dtype, width)
            if form.is_rotated and not form.method:
                sums = sums - of_columns(self.totals) * int8_offset(self.processor)
            elif form.is_exact and self.processor.is_arm:  # Its tokens were made signed.
                sums = sums + of_columns(self.totals) * 128
            if form.is_integer and not form.is_exact:
                sums = cast(sums, FLOAT32) * of_columns(self.scales)
            if form.precision == "float32" or form.is_exact or form.blocks:
                product = sums + bias
            else:
                scale = code.load(tokens + token * stride + form.scale_offset, FLOAT32)
                product = sums.intrinsic("fmuladd", scale.repeated(width), bias)
            line = Line(row, self.expression, self.expression.root, coordinates)
            span.store(row.address(self.target, coordinates), line.at(span, {self.layer: product}))
