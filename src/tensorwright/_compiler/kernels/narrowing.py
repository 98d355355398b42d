"""Rounding a dense layer's input to its format, each token with a scale of its own."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensorwright._compiler.graph.functions import ROUNDING_SHIFT
from tensorwright._compiler.graph.nodes import times
from tensorwright._compiler.kernels.elements import Line
from tensorwright._compiler.kernels.formats import (
    LONGEST_INT16_VECTOR,
    Format,
    int8_offset,
    rotation_signs,
)
from tensorwright._compiler.kernels.frame import Frame
from tensorwright._compiler.kernels.kernel import Kernel, Work
from tensorwright._compiler.kernels.spans import Span, across, fold, partial_span
from tensorwright._compiler.llvm.assembly import Register, select
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import FLOAT32, INT16, INT32, DType

_LANES = 16
SMALLEST_RANGE = 2.0**-100
"""Keeps a scale's inverse finite, for a row of zeros too."""


@dataclass(frozen=True, eq=False)
class NarrowingKernel(Kernel):
    form: Format

    @property
    def work(self) -> Work:
        return Work(times(*self.expression.root.shape[:-1]), 2, 16)

    def emit(self, frame: Frame) -> None:
        code, form, root = frame.code, self.form, self.expression.root
        with frame.each_unit(root.shape[:-1]) as (row, coordinates, _):
            line, target = (
                Line(row, self.expression, root, coordinates),
                row.address(self.target, coordinates),
            )
            read: Callable[[Span], Register] = lambda span: span.where_present(line.at(span), 0)  # noqa: E731
            width = code.constant(form.inputs)
            if form.precision == "int8":
                self._rotate(frame, read)
                read, width = (
                    lambda span: span.load(frame.scratch, FLOAT32),
                    code.constant(form.depth),
                )
            lanes = 4 * _LANES if form.inputs % (4 * _LANES) == 0 else _LANES
            # As integers, the magnitudes of infinity and NaN are above all others.
            largest = fold(
                width, lanes, lambda span: read(span).intrinsic("fabs").bitcast(INT32),
                Register.at_least, code.constant(0, INT32),
            ).bitcast(FLOAT32).at_least(SMALLEST_RANGE)  # fmt: skip
            scale = self._scale(largest, width, lanes, read)
            inverse = (scale.like(1) / scale).repeated(lanes)
            code.store(target + form.scale_offset, select(largest < math.inf, scale, math.nan))
            across(
                width,
                lanes,
                lambda span, _: Span(span.start, lanes).store(
                    target, self._narrow(read(span), inverse)
                ),
            )

    def _scale(
        self, largest: Register, width: Register, lanes: int, read: Callable[[Span], Register]
    ) -> Register:
        if self.form.token_dtype != INT16:
            return largest * (1 / 127) if self.form.is_integer else largest.like(1)
        # A quarter, since the inverse of the largest floats would be subnormal.
        inverse = (largest.like(4) / largest).repeated(lanes)

        def square(span: Span) -> Register:
            scaled = read(span) * inverse
            return scaled * scaled

        length = fold(width, lanes, square, operator.add, largest.like(0)).intrinsic("sqrt")
        return largest * (length * (0.25 / LONGEST_INT16_VECTOR)).at_least(1 / 32767)

    def _narrow(self, x: Register, inverse: Register) -> Register:
        if not self.form.is_integer:
            return cast(x, self.form.dtype)
        offset = int8_offset(self.processor) if self.form.operands == "int8" else 0
        return rounded(x, inverse, self.form.token_dtype, offset)

    def _rotate(self, frame: Frame, read: Callable[[Span], Register]) -> None:
        """A fast Hadamard transform of each group of inputs, into the scratch memory."""
        code, form = frame.code, self.form
        factors = (rotation_signs(form.rotation) / form.rotation).reshape(-1, _LANES).tolist()
        with code.loop(0, form.depth, form.rotation) as first:
            spans = [Span(first + at, _LANES) for at in range(0, form.rotation, _LANES)]
            sources = spans
            if form.depth > form.inputs:
                sources = [partial_span(x.start, code.constant(form.inputs), _LANES) for x in spans]
            vectors = [
                _mixed_lanes(read(span) * code.numbers(signs, FLOAT32))
                for span, signs in zip(sources, factors, strict=True)
            ]
            for span, vector in zip(spans, _mixed_vectors(vectors), strict=True):
                span.store(frame.scratch, vector)


def rounded(x: Register, factor: Register, dtype: DType, offset: int = 0) -> Register:
    """`x * factor + offset` as the nearest integer, which must fit the type."""
    return cast(x.intrinsic("fmuladd", factor, ROUNDING_SHIFT + offset).bitcast(INT32), dtype)


def _mixed_lanes(x: Register) -> Register:
    for bit in (1 << level for level in range(x.lanes.bit_length() - 1)):
        signs = x.code.numbers([-1 if lane & bit else 1 for lane in range(x.lanes)], FLOAT32)
        x = x.intrinsic("fmuladd", signs, x.shuffled(lane ^ bit for lane in range(x.lanes)))
    return x


def _mixed_vectors(vectors: Sequence[Register]) -> Sequence[Register]:
    if not (half := len(vectors) // 2):
        return vectors
    low, high = _mixed_vectors(vectors[:half]), _mixed_vectors(vectors[half:])
    return [*map(operator.add, low, high), *map(operator.sub, low, high)]
