"""The general kernel: any expression, a line at a time.

Its root may also be a reduction across lines, a running sum, a check, or a `Concat` of the fields
of a short axis that `arranging` has unrolled.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.nodes import Node, Shape, times
from tensorwright._compiler.kernels.elements import Line, Reduction
from tensorwright._compiler.kernels.frame import Coordinates, Frame, Row
from tensorwright._compiler.kernels.kernel import Kernel, Work
from tensorwright._compiler.kernels.layouts import pieces
from tensorwright._compiler.kernels.spans import Span, across
from tensorwright._compiler.llvm.assembly import Register
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import CACHE_LINE, FLOAT64, FLOATS
from tensorwright._primitives.sizes import Size

_PIECE, _COLUMNS_REDUCED_TOGETHER = 4096, 512
"""A longer line is cut into pieces of this many elements, for threads to share."""
_ELEMENTS_IN_A_GRANULE = 2048
_GRANULES_IN_A_TASK = 16
_GUESSED_SIZE = 2048
"""Stands in for a size that only a call knows, to choose how many lines make a task."""
_LINES_AHEAD = 8

_Writer: TypeAlias = Callable[[Span], None]


@dataclass(frozen=True, eq=False)
class LinesKernel(Kernel):
    field_stride: Size = 0
    """If the root is a `Concat`, the target's elements from one field to the next."""

    @property
    def _root(self) -> Node | None:
        """The root, unless it is only copied."""
        return None if self.expression.root in self.expression.loads else self.expression.root

    @property
    def _reduced_axes(self) -> tuple[int, ...]:
        """The axes of a reduction across lines."""
        root = self._root
        return root.reduced if isinstance(root, nodes.Reduce) and root.reduced != (-1,) else ()

    @property
    def _piece(self) -> int | None:
        """The length that lines are cut to, unless they are short or must stay whole."""
        length = _COLUMNS_REDUCED_TOGETHER if self._reduced_axes else _PIECE
        passes = (nodes.Reduce, nodes.Norm, nodes.CumulativeSum)
        computed = self.expression.computed[: -1 if self._reduced_axes else None]
        width = self.expression.root.dim(-1)
        is_short = isinstance(width, int) and width <= length
        return None if is_short or any(isinstance(x, passes) for x in computed) else length

    @property
    def _grid(self) -> Shape:
        root, piece = self.expression.root, self._piece
        return (*root.shape[:-1], pieces(root.dim(-1), piece)) if piece else root.shape[:-1]

    @property
    def work(self) -> Work:
        def guess(size: Size) -> int:
            return size if isinstance(size, int) else _GUESSED_SIZE

        width = max(guess(node.dim(-1)) for node in self.expression.nodes)
        depth = (guess(self.expression.root.operands[0].dim(at)) for at in self._reduced_axes)
        elements = min(width, self._piece or width) * math.prod(depth)
        granule = max(_ELEMENTS_IN_A_GRANULE // max(elements, 1), 1)
        return Work(times(*self._grid), granule, _GRANULES_IN_A_TASK)

    @property
    def _lanes(self) -> int:
        root, lanes = self.expression.root, self.processor.lanes
        if root.dim(-1) == 1:
            return 1
        if self._reduced_axes:  # Down many lines, memory is read fastest in wide columns.
            width = root.dim(-1)
            return 4 * lanes if not isinstance(width, int) or width >= 4 * lanes else lanes
        # Only AVX-512 can mask the narrow types, which makes the end of a wide span cheap.
        widest = max(node.dtype.itemsize for node in self.expression.nodes)
        return lanes * max(4 // widest, 1) if self.processor.has("avx512bw") else lanes

    def emit(self, frame: Frame) -> None:
        with frame.each_unit(self._grid) as (row, coordinates, _):
            start, end = frame.code.constant(0), row.size(self.expression.root.dim(-1))
            if piece := self._piece:  # The grid's last axis counts the pieces.
                start = coordinates[-2] * piece
                end = end.at_most(start + piece)
                coordinates = {axis + 1: x for axis, x in coordinates.items() if axis < -2}
            if isinstance(self._root, nodes.CumulativeSum):
                self._accumulate(row, coordinates, end)
            else:
                write = self._writer(row, coordinates)
                across(end, self._lanes, lambda span, _: write(span), start=start)

    def _writer(self, row: Row, coordinates: Coordinates) -> _Writer:
        target, stride = row.address(self.target, coordinates), row.stride(self.target, -1)
        if self._reduced_axes:
            return lambda span: span.store(target, self._reduced(row, coordinates, span), stride)
        line = Line(row, self.expression, self.expression.root, coordinates)

        def check(span: Span) -> None:
            with row.code.when(span.where_present(line.parts_at(span)[0], False).any()):
                row.frame.fail()

        def write_fields(span: Span) -> None:
            fields = line.parts_at(span)
            if (self.field_stride, self.target.stride(-1)) == (1, len(fields)):
                span.store_interleaved(target, fields)
                return
            gap = row.size(self.field_stride) * self.target.buffer.dtype.itemsize
            for at, field in enumerate(fields):
                span.store(target + gap * at, field, stride)

        if isinstance(self._root, nodes.Check | nodes.Concat):
            return check if isinstance(self._root, nodes.Check) else write_fields
        return lambda span: span.store(target, line.at(span), stride)

    def _accumulate(self, row: Row, coordinates: Coordinates, width: Register) -> None:
        root, target = self.expression.root, row.address(self.target, coordinates)
        terms = Line(row, self.expression, root.operands[0], coordinates)
        dtype = FLOAT64 if root.dtype in FLOATS else root.dtype

        def add(span: Span, state: Sequence[Register]) -> list[Register]:
            total = state[0] + cast(terms.at(span), dtype)
            span.store(target, cast(total, root.dtype))
            return [total]

        across(width, 1, add, [row.code.constant(0, dtype)])

    def _reduced(self, row: Row, coordinates: Coordinates, span: Span) -> Register:
        node, code = self.expression.root, row.code
        assert isinstance(node, nodes.Reduce)
        [x], reduction = node.operands, Reduction.of(node)

        def over(axes: Sequence[int], at: Coordinates, total: Register) -> Register:
            if not axes:
                self._prefetch(row, at, span)
                return reduction.combine(total, Line(row, self.expression, x, at).at(span))

            def step(index: Register, state: Sequence[Register]) -> list[Register]:
                return [over(axes[1:], {**at, axes[0]: index}, state[0])]

            return code.count(code.constant(0), row.size(x.dim(axes[0])), 1, step, [total])[0]

        neutral = code.constant(reduction.neutral, reduction.dtype, span.lanes)
        return reduction.finish(node, over(node.reduced, coordinates, neutral), row)

    def _prefetch(self, row: Row, coordinates: Coordinates, span: Span) -> None:
        """The processor does not foresee short runs that lie far apart."""
        for layout in self.expression.loads.values():
            if layout.stride(-1) == 1:
                size = layout.buffer.dtype.itemsize
                ahead = row.stride(layout, self._reduced_axes[-1]) * _LINES_AHEAD
                address = row.address(layout, coordinates) + span.start * size + ahead
                for offset in range(0, span.lanes * size, CACHE_LINE):
                    row.code.prefetch(address + offset)
