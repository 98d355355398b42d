"""A direct convolution, with its epilogue. A task is some pixels times some panels."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from tensorwright._compiler.graph.nodes import Convolution, times
from tensorwright._compiler.kernels.byte_weights import (
    subtract_zero_points,
    write_as_floats,
    write_window_totals,
)
from tensorwright._compiler.kernels.filters import Plan
from tensorwright._compiler.kernels.formats import TILE_ROWS
from tensorwright._compiler.kernels.frame import Coordinates, Frame, Row
from tensorwright._compiler.kernels.kernel import Routines, Work
from tensorwright._compiler.kernels.product import BLOCK_BYTES
from tensorwright._compiler.kernels.spans import Span, partial_span
from tensorwright._compiler.kernels.taps import Tokens, multiply, tile_routines
from tensorwright._compiler.kernels.windows import SlidingKernel, table_bytes
from tensorwright._compiler.llvm.assembly import Register
from tensorwright._compiler.llvm.types import CACHE_LINE, INT32
from tensorwright._compiler.runtime.driver import word
from tensorwright._compiler.runtime.requests import WORD

_CACHED_BYTES = 1 << 19
"""What may be expected to stay in the L2 cache, of the weights and of a task's pixels."""
_FEWEST_TILES, _MOST_TILES = 8, 36


@dataclass(frozen=True, eq=False)
class ConvolutionKernel(SlidingKernel):
    """Its constants are the bias, the packed weights with their scales and totals, and any zero
    points of the weights.
    """

    layer: Convolution
    plan: Plan

    @property
    def panels(self) -> int:
        return self.layer.groups * self.plan.panels(self.layer)

    @property
    def most_tiles(self) -> int:
        """Weights that do not stay in the cache are worth fetching only for many pixels."""
        if self.panels * self.plan.taps * self.plan.tap_bytes <= _CACHED_BYTES // 4:
            return _FEWEST_TILES
        fitting = _CACHED_BYTES // (self.plan.form.words * 4 * TILE_ROWS)
        return min(max(fitting, _FEWEST_TILES + 1), _MOST_TILES)

    @property
    def work(self) -> Work:
        pixels = times(*self.layer.shape[:-1])
        return Work(pixels, TILE_ROWS, self.most_tiles, self.panels, self.panels)

    @property
    def routines(self) -> Routines:
        form = self.plan.form
        return tile_routines(self.processor, form.operands, self.plan.width, form.is_exact)

    @property
    def _record_bytes(self) -> int:
        """A pixel's table, followed by its coordinates and, for zero points, its window's total."""
        words = len(self.layer.shape[:-1]) + self.plan.has_zero_points
        return table_bytes(self.plan.taps) + WORD * words

    @property
    def _widens(self) -> bool:
        """Whether float pixels meet weights that are stored as bytes."""
        return self.layer.has_byte_weights and not self.plan.form.is_exact

    @property
    def scratch_bytes(self) -> int:
        pixels = self.most_tiles * TILE_ROWS * (self.plan.width * 4 + self._record_bytes)
        return pixels + 2 * CACHE_LINE + self._widens * 2 * BLOCK_BYTES

    def emit(self, frame: Frame) -> None:
        code, layer, plan = frame.code, self.layer, self.plan
        records = frame.scratch + self.most_tiles * TILE_ROWS * plan.width * 4
        axes = [axis for axis in layer.axes[:-1] if layer.dim(axis) != 1]
        offsets = [range(0, window.reach, window.dilation) for window in layer.windows]
        if layer.has_few_inputs:
            offsets[-1] = range(1)
        is_padded = any(window.before or window.after for window in layer.windows)

        def place(pixel: Register) -> tuple[Register, Register]:
            table = records + pixel * self._record_bytes
            return table, table + table_bytes(plan.taps)

        with frame.each_row(layer.shape[:-1]) as (row, first, end):
            write_table = self.table_writer(row, offsets, stays_inside=not is_padded)
            with row.each_position(layer.shape[:-1], first, end) as (coordinates, pixel):
                table, position = place(pixel)
                write_table(table, coordinates)
                for at, axis in enumerate(axes):
                    code.store(position + at * WORD, coordinates[axis])
            with code.loop(frame.part, frame.end_part) as panel:
                store, group = self.panel_writer(row, panel), panel / plan.panels(layer)
                offset = group * (layer.inputs * plan.form.token_dtype.itemsize)
                tokens = Tokens(records, self._record_bytes, end - first, offset)
                if takes_zero_points := plan.has_zero_points and plan.form.is_exact:
                    is_new = panel.equals(frame.part) | panel.equals(group * plan.panels(layer))
                    with code.when(is_new):
                        write_window_totals(plan, tokens)

                def finish(pixel: Register, sums: Register) -> None:
                    table, position = place(pixel)
                    if takes_zero_points:
                        total = code.load(table + (self._record_bytes - WORD), INT32)
                        subtract_zero_points(plan, sums, total, self._zeros(frame, panel))
                    store({axis: word(position, at) for at, axis in enumerate(axes)}, sums)

                def widen(block: Register, lines: Register) -> Register:
                    room = (records + self.most_tiles * TILE_ROWS * self._record_bytes + 127) & -64
                    zeros = self._zeros(frame, panel) if plan.has_zero_points else None
                    return write_as_floats(plan, block, lines, zeros, room)

                weights = self.constants[1:4], panel * plan.taps, self.bias(frame, panel)
                steps = finish, widen if self._widens else None
                multiply(frame, plan, tokens, *weights, frame.scratch, *steps)

    def _zeros(self, frame: Frame, panel: Register) -> Register:
        return frame.bases[self.constants[4].buffer] + panel * (self.plan.width * 4)

    def bias(self, frame: Frame, panel: Register) -> Register:
        return frame.bases[self.constants[0].buffer] + panel * (self.plan.width * 4)

    def panel_writer(self, row: Row, panel: Register) -> Callable[[Coordinates, Register], None]:
        """A function that finishes and stores one pixel's sums for a panel, given their address."""
        layer, width, lanes = self.layer, self.plan.width, self.processor.lanes
        outputs, panels = layer.channels // layer.groups, self.plan.panels(layer)
        group = panel / panels
        start, end = group * outputs + (panel - group * panels) * width, (group + 1) * outputs
        always = outputs % width or width
        spans = {
            at: Span(start + at, lanes)
            if at + lanes <= always or outputs % lanes == 0
            else partial_span(start + at, end, lanes)
            for at in range(0, width, lanes)
        }

        def store(coordinates: Coordinates, sums: Register) -> None:
            write = self.pixel_writer(row, coordinates)
            for at, span in spans.items():
                with row.code.when(span.start < end) if at >= always else nullcontext():
                    write(span, row.code.load(sums + at * 4, layer.dtype, lanes))

        return store
