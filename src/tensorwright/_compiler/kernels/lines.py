"""The general kernel: any expression, a line at a time. Its root may be a reduction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorwright._compiler.graph import nodes
from tensorwright._compiler.graph.nodes import times
from tensorwright._compiler.kernels.elements import Line
from tensorwright._compiler.kernels.frame import Coordinates, Frame, Row
from tensorwright._compiler.kernels.kernel import Kernel, Work
from tensorwright._compiler.kernels.spans import Span, across, fold
from tensorwright._compiler.llvm.arithmetic import compute
from tensorwright._compiler.llvm.assembly import Register
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import BOOL, FLOAT32, FLOAT64, DType

_ELEMENTS_IN_A_GRANULE = 2048
_GRANULES_IN_A_TASK = 8
_TYPICAL_SIZE = 64


@dataclass(frozen=True, eq=False)
class LinesKernel(Kernel):
    @property
    def work(self) -> Work:
        root = self.expression.root
        source = root.operands[0] if self._computes(nodes.Reduce) else root
        axes = {-1, *(root.reduced if isinstance(root, nodes.Reduce) else ())}
        dims = [source.dim(axis) for axis in axes]
        elements = math.prod(dim if isinstance(dim, int) else _TYPICAL_SIZE for dim in dims)
        granule = max(_ELEMENTS_IN_A_GRANULE // max(elements, 1), 1)
        return Work(times(*root.shape[:-1]), granule, _GRANULES_IN_A_TASK)

    def _computes(self, kind: type[nodes.Node]) -> bool:
        root = self.expression.root
        return isinstance(root, kind) and root not in self.expression.loads

    @property
    def _lanes(self) -> int:
        """Ids and masks are few, and vectors of them take long to compile."""
        loads = [x for x in self.expression.loads.values() if x.stride(-1) != 0]
        is_float = self.target.buffer.dtype == FLOAT32
        is_wide = any(node.dim(-1) != 1 for node in self.expression.nodes)
        suits = is_float and is_wide and all(x.buffer.dtype == FLOAT32 for x in loads)
        return self.processor.lanes if suits else 1

    def emit(self, frame: Frame) -> None:
        root = self.expression.root
        with frame.each_unit(root.shape[:-1]) as (row, coordinates, _):
            target, width = row.address(self.target, coordinates), row.size(root.dim(-1))
            if self._computes(nodes.Reduce):
                lanes = 1 if root.dim(-1) == 1 else self._lanes
                across(
                    width, lanes, lambda s, _: s.store(target, self._reduced(row, coordinates, s))
                )
            elif self._computes(nodes.CumulativeSum):
                terms = Line(row, self.expression, root.operands[0], coordinates)

                def accumulate(span: Span, state: Sequence[Register]) -> list[Register]:
                    total = state[0] + cast(terms.at(span), state[0].dtype)
                    span.store(target, cast(total, root.dtype))
                    return [total]

                across(width, 1, accumulate, [frame.code.constant(0, _for_summing(root.dtype))])
            else:
                line = Line(row, self.expression, root, coordinates)
                across(width, self._lanes, lambda span, _: span.store(target, line.at(span)))

    def _reduced(self, row: Row, coordinates: Coordinates, span: Span) -> Register:
        node, code = self.expression.root, row.code
        assert isinstance(node, nodes.Reduce)
        [x], is_sum = node.operands, node.kind in ("Sum", "Mean")
        dtype = _for_summing(x.dtype) if is_sum else x.dtype
        neutral = code.constant(0 if is_sum else _limits(dtype)[node.kind == "Min"], dtype)

        def combine(a: Register, b: Register) -> Register:
            return compute("add" if is_sum else node.kind.lower(), dtype, [a, b])

        def over(axes: Sequence[int], at: Coordinates, total: Register) -> Register:
            if axes and axes[0] != -1:

                def step(index: Register, state: Sequence[Register]) -> list[Register]:
                    return [over(axes[1:], {**at, axes[0]: index}, state[0])]

                return code.count(code.constant(0), row.size(x.dim(axes[0])), 1, step, [total])[0]
            line = Line(row, self.expression, x, at)
            if not axes:
                return combine(total, cast(line.at(span), dtype))
            width = row.size(x.dim(-1))
            part = fold(width, self._lanes, lambda s: cast(line.at(s), dtype), combine, neutral)
            return combine(total, part)

        total = over(node.reduced, coordinates, neutral.repeated(span.lanes))
        if node.kind == "Mean":
            count = row.size(times(*map(x.dim, node.reduced)))
            total = total / cast(count, dtype).repeated(span.lanes)
        return cast(total, node.dtype)


def _for_summing(dtype: DType) -> DType:
    """A long float32 sum would drift."""
    return FLOAT64 if dtype.kind == "f" else dtype


def _limits(dtype: DType) -> tuple[float, float]:
    if dtype.kind == "f":
        return -math.inf, math.inf
    return (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
