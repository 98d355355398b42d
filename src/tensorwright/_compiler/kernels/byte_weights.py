"""What a direct convolution does besides its product, when its weights are a file's bytes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensorwright._compiler.kernels.filters import Plan
from tensorwright._compiler.kernels.product import multiply_add
from tensorwright._compiler.kernels.spans import Span, across, partial_span
from tensorwright._compiler.kernels.taps import Tokens
from tensorwright._compiler.llvm.assembly import Register
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import FLOAT32, INT8, INT32
from tensorwright._compiler.runtime.driver import word
from tensorwright._compiler.runtime.requests import WORD


def write_window_totals(plan: Plan, tokens: Tokens) -> None:
    """Add up the values in each window, into the last word of its record."""
    code, form = tokens.tables.code, plan.form
    lanes, in_word = code.processor.lanes, form.depth // form.words

    def ones(span: Span) -> Register:
        """The last word may run on past the pixel's own values."""
        left = form.inputs % (lanes * in_word) if span.mask else lanes * in_word
        factors = [at < left for at in range(lanes * in_word)]
        return code.numbers(factors, form.token_dtype).reinterpreted(INT32)

    def add_tap(table: Register, tap: Register, state: Sequence[Register]) -> Sequence[Register]:
        pixel = word(table, tap) + tokens.offset

        def add(span: Span, state: Sequence[Register]) -> list[Register]:
            words = Span(span.start / in_word, lanes)
            if span.mask:
                words = partial_span(words.start, code.constant(form.words), lanes)
            return [multiply_add(form.operands, state[0], words.load(pixel, INT32), ones(span))]

        return across(code.constant(form.inputs), lanes * in_word, add, state)

    end = tokens.tables + tokens.number * tokens.stride
    with code.loop(tokens.tables, end, tokens.stride) as table:
        start, taps = [code.constant(0, INT32, lanes)], code.constant(plan.taps)
        [totals] = code.count(code.constant(0), taps, 1, partial(add_tap, table), start)
        code.store(table + (tokens.stride - WORD), totals.folded(Register.__add__))


def subtract_zero_points(plan: Plan, sums: Register, total: Register, zeros: Register) -> None:
    """Turn one pixel's sums of `x * w` into those of `x * (w - zero)`, given its sum of `x`."""
    code, lanes = sums.code, sums.code.processor.lanes
    for at in range(0, plan.width * 4, lanes * 4):
        excess = code.load(zeros + at, INT32, lanes) * total.repeated(lanes)
        code.store(sums + at, code.load(sums + at, INT32, lanes) - excess)


def write_as_floats(
    plan: Plan, block: Register, lines: Register, zeros: Register | None, room: Register
) -> Register:
    """Widen some lines of a panel into `room`, where they stay in the cache for every pixel."""
    code, lanes = block.code, block.code.processor.lanes
    with code.loop(0, lines * plan.width, plan.width) as line:
        for at in range(0, plan.width, lanes):
            weights = cast(code.load(block + line + at, INT8, lanes), FLOAT32)
            if zeros is not None:
                weights = weights - code.load(zeros + at * 4, FLOAT32, lanes)
            code.store(room + (line + at) * 4, weights)
    return room
