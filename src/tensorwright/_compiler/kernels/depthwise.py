"""Windows that keep channels apart: depthwise convolutions and pools, with their epilogues.

Channels lie across the lanes, and a *strip* of neighbouring results shares its loads. A grouped
convolution whose groups are a fraction of a vector is computed here too, by shuffling lanes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from tensorwright._compiler.graph.nodes import Convolution, Pool, Shape, Sliding, resized, times
from tensorwright._compiler.kernels.frame import Frame
from tensorwright._compiler.kernels.kernel import Work
from tensorwright._compiler.kernels.layouts import pieces
from tensorwright._compiler.kernels.product import multiply_add
from tensorwright._compiler.kernels.spans import Span, across
from tensorwright._compiler.kernels.windows import SlidingKernel, table_bytes
from tensorwright._compiler.llvm.arithmetic import maximum
from tensorwright._compiler.llvm.assembly import Register
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import FLOAT32
from tensorwright._compiler.runtime.driver import word
from tensorwright._compiler.runtime.requests import WORD

_ELEMENTS_IN_A_TASK = 1 << 15
_LONGEST_SHARED_WINDOW = 32
"""The loops over a longer window's taps are not unrolled."""


def neutral(layer: Sliding) -> float:
    """The value of a pool's padding."""
    if not (isinstance(layer, Pool) and layer.kind == "Max"):
        return 0
    return -math.inf if layer.dtype == FLOAT32 else np.iinfo(layer.dtype).min


def _add_product(total: Register, x: Register, weight: Register) -> Register:
    if total.dtype == FLOAT32:
        return x.intrinsic("fmuladd", weight, total)
    if total.code.processor.is_arm:
        return total + x * weight
    # The upper half of `x` is 0, so this product of pairs of int16 is the one that is wanted.
    return multiply_add("int16", total, x, weight)


@dataclass(frozen=True, eq=False)
class DepthwiseKernel(SlidingKernel):
    """A convolution's constants are from `filters.depthwise_constants`."""

    @property
    def _strip(self) -> int:
        longest, width = 7 if self.processor.vector_registers == 32 else 4, self.layer.dim(-2)
        if self.layer.windows[-1].taps > _LONGEST_SHARED_WINDOW:
            return 1
        return min(longest, width) if isinstance(width, int) else longest

    @property
    def _grid(self) -> Shape:
        return resized(self.layer.shape, -2, pieces(self.layer.dim(-2), self._strip))[:-1]

    @property
    def _offsets(self) -> list[Sequence[int]]:
        """Where the pixels that a strip reads lie, along each axis."""
        *outer, last = (range(0, x.reach, x.dilation) for x in self.layer.windows)
        starts = (at * self.layer.windows[-1].stride for at in range(self._strip))
        return [*outer, sorted({start + tap for start, tap in itertools.product(starts, last)})]

    @property
    def _pixel_bytes(self) -> int:
        return -(-self.layer.channels // self.processor.lanes) * self.processor.lanes * 4

    @property
    def work(self) -> Work:
        strips = max(_ELEMENTS_IN_A_TASK // (self._strip * self.layer.channels), 1)
        return Work(times(*self._grid), 1, strips)

    @property
    def scratch_bytes(self) -> int:
        return self._strip * self._pixel_bytes + table_bytes(math.prod(map(len, self._offsets)))

    def emit(self, frame: Frame) -> None:
        code, lanes, strip = frame.code, self.processor.lanes, self._strip
        table = frame.scratch + strip * self._pixel_bytes
        channels, dtype = code.constant(self.layer.channels), self.layer.dtype

        def compute(span: Span, _: Sequence[Register]) -> None:
            for at, total in enumerate(self._totals(frame, table, span)):
                code.store(frame.scratch + span.start * 4 + at * self._pixel_bytes, total)

        with frame.each_row(self._grid) as (row, first, end):
            write_table = self.table_writer(row, self._offsets)
            width = row.size(self.layer.dim(-2))
            with row.each_position(self._grid, first, end) as (coordinates, _):
                left = coordinates.get(-2, code.constant(0)) * strip
                write_table(table, {**coordinates, -2: left})
                across(channels, lanes, compute)
                with code.loop(0, (width - left).at_most(strip)) as at:
                    write = self.pixel_writer(row, {**coordinates, -2: left + at})
                    sums = frame.scratch + at * self._pixel_bytes
                    across(
                        channels,
                        lanes,
                        lambda span, _: write(span, code.load(sums + span.start * 4, dtype, lanes)),
                    )

    def _totals(self, frame: Frame, table: Register, span: Span) -> Sequence[Register]:
        """A strip's results for some channels. One line of the window is unrolled."""
        code, layer, lanes, last = frame.code, self.layer, span.lanes, self.layer.windows[-1]
        inputs = layer.inputs if isinstance(layer, Convolution) else 1
        columns, taps = self._offsets[-1], range(0, last.reach, last.dilation)
        if last.taps > _LONGEST_SHARED_WINDOW:
            columns = taps = range(1)
        start, dtype = code.constant(neutral(layer), layer.dtype, lanes), layer.dtype
        if self.constants:
            weights, *vectors = (frame.bases[x.buffer] for x in self.constants)
            start, *zeros = (Span(span.start, lanes).load(x, dtype) for x in vectors)

        def weight(index: Register) -> Register:
            place = Span(span.start * (layer.taps * inputs) + index * lanes, lanes)
            value = cast(place.load(weights, self.constants[0].buffer.dtype), dtype)
            return value - zeros[0] if zeros else value

        def add_line(line: Register, state: Sequence[Register]) -> list[Register]:
            addresses, totals = table + line * (len(columns) * WORD), list(state)

            @cache
            def pixel(column: int) -> Register:
                address = word(addresses, columns.index(column))
                return cast(span.load(address, self.pixels.buffer.dtype), dtype)

            @cache
            def member(column: int, place: int) -> Register:
                """In each lane, one input of that lane's group."""
                return pixel(column).shuffled(at - at % inputs + place for at in range(lanes))

            for place, (number, tap) in itertools.product(range(inputs), enumerate(taps)):
                values = (member(at * last.stride + tap, place) for at in range(len(totals)))
                if self.constants:
                    factor = weight(line * (len(taps) * inputs) + (number * inputs + place))
                    totals = list(map(_add_product, totals, values, itertools.repeat(factor)))
                else:
                    is_max = isinstance(layer, Pool) and layer.kind == "Max"
                    totals = list(map(maximum if is_max else Register.__add__, totals, values))
            return totals

        lines = code.constant(layer.taps // len(taps))
        return code.count(code.constant(0), lines, 1, add_line, [start] * self._strip)
