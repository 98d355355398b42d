"""A 3x3 convolution by Winograd's method, with its epilogue.

A task transforms some tiles, of any rows, into scratch memory. For each of its panels it then takes
the 36 products, and transforms them back. A tile's result depends on nothing but its own pixels.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cache

from tensorwright._base.precision import Precision
from tensorwright._compiler.graph.nodes import Shape, resized, times
from tensorwright._compiler.kernels import transforms
from tensorwright._compiler.kernels.convolution import ConvolutionKernel
from tensorwright._compiler.kernels.formats import TILE_ROWS
from tensorwright._compiler.kernels.frame import Coordinates, Frame, Row
from tensorwright._compiler.kernels.kernel import Routines, Work
from tensorwright._compiler.kernels.layouts import pieces
from tensorwright._compiler.kernels.taps import Tokens, multiply, tiles
from tensorwright._compiler.kernels.transforms import POSITIONS, REACH, SIDE
from tensorwright._compiler.kernels.windows import table_bytes
from tensorwright._compiler.llvm.assembly import module_text
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import CACHE_LINE
from tensorwright._compiler.runtime.requests import WORD

_SPREAD, _COLLECT = TILE_ROWS, TILE_ROWS + 1
_RECORD_BYTES = WORD + table_bytes(POSITIONS)
"""For each tile: the address of its token at the first position, and its table of pixels."""
_CACHED_WEIGHTS = 640 << 10


@dataclass(frozen=True, eq=False)
class WinogradKernel(ConvolutionKernel):
    """Its last constant has the weights for the direct method, and its padding is zeros."""

    @property
    def grid(self) -> Shape:
        shape = self.layer.shape
        for axis in self.layer.window_axes:
            shape = resized(shape, axis, pieces(self.layer.dim(axis), SIDE))
        return shape[:-1]

    @property
    def most_tiles(self) -> int:
        """In tiles of the product. Few keep the scratch memory in the cache beside the weights."""
        return 2 if self.panels * POSITIONS * self.plan.tap_bytes <= _CACHED_WEIGHTS else 5

    @property
    def work(self) -> Work:
        return super().work._replace(units=times(*self.grid))

    @property
    def routines(self) -> Routines:
        return _routines(self.processor, self.plan.form.precision, self.plan.width)

    @property
    def _token_bytes(self) -> int:
        return self.plan.form.scale_offset + CACHE_LINE * self.plan.form.is_integer

    @property
    def _areas(self) -> list[int]:
        """The bytes for the tokens, the sums, one tile's floats, its results, and the records."""
        most, line = self.most_tiles * TILE_ROWS, self.plan.width * 4
        return [
            POSITIONS * (most * self._token_bytes + CACHE_LINE),
            POSITIONS * (most * line + CACHE_LINE),
            POSITIONS * transforms.spare_stride(self.layer.inputs) + 8 * CACHE_LINE,
            SIDE * SIDE * line,
            most * _RECORD_BYTES,
        ]

    @property
    def scratch_bytes(self) -> int:
        return sum(self._areas)

    def emit(self, frame: Frame) -> None:
        code, plan, inputs, line = frame.code, self.plan, self.layer.inputs, self.plan.width * 4
        starts = itertools.accumulate(self._areas[:-1], initial=0)
        tokens, sums, spare, results, records = (frame.scratch + at for at in starts)
        count = frame.end - frame.first
        # An odd number of lines keeps the positions out of one cache set.
        token_gap, sum_gap = (count * size | CACHE_LINE for size in (self._token_bytes, line))
        with frame.each_unit(self.grid) as (row, tile, at):
            record, token = records + at * _RECORD_BYTES, tokens + at * self._token_bytes
            code.store(record, token)
            self.table_writer(row, [range(REACH)] * 2)(record + WORD, self._corner(row, tile))
            arguments = inputs, token, token_gap, spare, plan.form.scale_offset
            code.call(frame.routine(_SPREAD), record + WORD, *arguments)
        zeros, filters = (frame.bases[x.buffer] for x in (self.padding, self.constants[-1]))
        with code.loop(frame.part, frame.end_part) as panel:
            with code.loop(0, POSITIONS) as position:
                operand = Tokens(records, _RECORD_BYTES, count, position * token_gap)
                tap, own = panel * POSITIONS + position, sums + position * sum_gap
                multiply(frame, plan, operand, self.constants[1:-1], tap, zeros, own)
            with frame.each_unit(self.grid) as (row, tile, at):
                code.call(
                    frame.routine(_COLLECT),
                    *(sums + at * line, sum_gap, self.bias(frame, panel), results),
                    *(records + at * _RECORD_BYTES + WORD, inputs),
                    filters + panel * (9 * inputs * line),
                )
                store, corner = self.panel_writer(row, panel), self._corner(row, tile)
                down, across = (
                    (row.size(self.layer.dim(axis)) - corner[axis]).at_most(SIDE)
                    for axis in (-3, -2)
                )
                with code.loop(0, down) as y, code.loop(0, across) as x:
                    pixel = {**corner, -3: corner[-3] + y, -2: corner[-2] + x}
                    store(pixel, results + (y * SIDE + x) * line)

    def _corner(self, row: Row, tile: Coordinates) -> Coordinates:
        """The first of a tile's results."""
        zero = row.code.constant(0)
        return {**tile, **{axis: tile.get(axis, zero) * SIDE for axis in self.layer.window_axes}}


@cache
def _routines(processor: Processor, precision: Precision, width: int) -> Routines:
    functions = tiles(processor, precision, width) | {
        "spread": transforms.spread_routine(processor, precision),
        "collect": transforms.collect_routine(processor, width),
    }
    return Routines(module_text(functions), tuple(functions))
