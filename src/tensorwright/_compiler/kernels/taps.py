"""The product of a convolution: a tile of sums that runs on through several taps.

It has the inner loop of a dense layer, and reads the address of each token from a table. In an
integer format each pixel has a scale of its own, so the sums are converted after each tap. A file's
own bytes have one scale, and their sums stay integers.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from tensorwright._compiler.kernels.filters import Plan
from tensorwright._compiler.kernels.formats import TILE_ROWS, Operands, int8_offset
from tensorwright._compiler.kernels.frame import Frame
from tensorwright._compiler.kernels.kernel import Routines
from tensorwright._compiler.kernels.layouts import Layout
from tensorwright._compiler.kernels.product import BLOCK_BYTES, accumulate
from tensorwright._compiler.llvm.assembly import Assembly, Register, module_text, select
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import FLOAT32, INT32
from tensorwright._compiler.runtime.driver import ceiling, word
from tensorwright._compiler.runtime.requests import WORD


class Tokens(NamedTuple):
    """Tables that are `stride` bytes apart. The values lie `offset` bytes after each address."""

    tables: Register
    stride: int
    number: Register
    offset: Register


def multiply(
    frame: Frame,
    plan: Plan,
    tokens: Tokens,
    packed: Sequence[Layout],
    first_tap: Register,
    bias: Register,
    sums: Register,
    finish: Callable[[Register, Register], None] | None = None,
    widen: Callable[[Register, Register], Register] | None = None,
) -> None:
    """Write each token's sums for one panel, whose weights start at a tap of all those `packed`.

    Winograd's method takes one tap at a time. `finish(token, address)` sees each token's sums while
    they are fresh, and they are not kept. `widen(block, lines)` gives the address of a block's
    weights as floats, if they are stored as bytes.
    """
    code, words, line = frame.code, plan.form.words, plan.width * 4
    weights, scales, totals = (frame.bases[layout.buffer] for layout in packed)
    taps = 1 if plan.is_winograd else plan.taps
    # A block of weights is several short taps or a piece of a long one, and serves all the tokens.
    word_bytes, is_scaled = plan.tap_bytes // words, plan.form.is_integer and not plan.form.is_exact
    tap_bytes = words * line if widen else plan.tap_bytes
    together = max(BLOCK_BYTES // tap_bytes, 1)
    piece = words if is_scaled else -(-words // -(-tap_bytes // BLOCK_BYTES))
    is_one_block = together >= taps and piece == words
    pace = ceiling(code.constant(word_bytes), ceiling(tokens.number, TILE_ROWS))
    with code.loop(0, taps, together) as tap, code.loop(0, words, piece) as first:
        count = (tap.like(taps) - tap).at_most(together)
        depth = (first.like(words) - first).at_most(piece)
        block = weights + ((first_tap + tap) * words + first) * word_bytes
        ready = widen(block, count * depth) if widen else block
        columns = (first_tap + tap) * line
        scaling = scales + columns, totals + columns, plan.form.scale_offset
        is_first = (tap | first).equals(0)
        is_last = (tap + count).equals(taps) & (first + depth).equals(words)
        with code.loop(0, tokens.number, TILE_ROWS) as row:
            rows = (tokens.number - row).at_most(TILE_ROWS)
            own = sums if finish and is_one_block else sums + row * line
            ahead = block + count * depth * (row / TILE_ROWS * pace + word_bytes)
            earlier = select(is_first, bias, own), select(is_first, 0, code.constant(line))
            code.call(
                frame.routine(rows - 1),
                *(tokens.tables + row * tokens.stride + tap * WORD, tokens.stride, count),
                *(tokens.offset + first * 4, ready, depth, ahead, pace, *earlier, own),
                *(scaling if is_scaled else ()),
            )
            if finish:
                with code.when(is_last), code.loop(0, rows) as at:
                    finish(row + at, own + at * line)


@cache
def tile_routines(processor: Processor, operands: Operands, width: int, is_exact: bool) -> Routines:
    functions = tiles(processor, operands, width, is_exact)
    return Routines(module_text(functions), tuple(functions))


def tiles(
    processor: Processor, operands: Operands, width: int, is_exact: bool = False
) -> dict[str, Assembly]:
    """A function for each number of tokens, which `multiply` expects first among the routines."""
    sizes = range(1, TILE_ROWS + 1)
    return {f"tile{n}": _tile(processor, operands, width, n, is_exact) for n in sizes}


def _tile(
    processor: Processor, operands: Operands, width: int, rows: int, is_exact: bool
) -> Assembly:
    """Write to `sums` the `earlier` ones, plus the products of `depth` words of each of `taps`.

    With an `earlier_stride` of 0, every token starts from the same line, which is the bias.
    """
    code, lanes = (
        Assembly(processor, 11 if is_exact or operands == "float32" else 14),
        processor.lanes,
    )
    tables, stride, taps, offset, weights, depth, ahead, pace, *rest = code.parameters
    earlier, earlier_stride, sums, *scaling = rest
    line, zero = width * 4, code.constant(0)
    columns = range(0, line, lanes * 4)
    places = list(itertools.product(range(rows), columns))

    def tokens(tap: Register) -> list[Register]:
        return [word(tables + stride * row, tap) + offset for row in range(rows)]

    def add_tap(tap: Register, state: Sequence[Register]) -> Sequence[Register]:
        return accumulate(operands, tokens(tap), depth, pace, state)

    def add_scaled_tap(tap: Register, state: Sequence[Register]) -> Sequence[Register]:
        (scales, totals, scale_offset), starts = scaling, tokens(tap)
        panel, upcoming, source, source_stride = state
        start = [code.constant(0, INT32, lanes)] * len(columns)
        if operands == "int8":
            found = (code.load(totals + tap * line + at, INT32, lanes) for at in columns)
            start = [total * -int8_offset(processor) for total in found]
        panel, upcoming, *products = accumulate(
            operands, starts, depth, pace, [panel, upcoming, *start * rows]
        )
        of_token = [code.load(x + scale_offset, FLOAT32).repeated(lanes) for x in starts]
        of_column = {at: code.load(scales + tap * line + at, FLOAT32, lanes) for at in columns}
        for (row, at), product in zip(places, products, strict=True):
            before = code.load(source + source_stride * row + at, FLOAT32, lanes)
            scaled = cast(product, FLOAT32) * of_column[at]
            code.store(sums + (row * line + at), scaled.intrinsic("fmuladd", of_token[row], before))
        return [panel, upcoming, sums, code.constant(line)]

    if scaling:
        code.count(zero, taps, 1, add_scaled_tap, [weights, ahead, earlier, earlier_stride])
        return code
    dtype = INT32 if is_exact else FLOAT32
    start = [code.load(earlier + earlier_stride * row + at, dtype, lanes) for row, at in places]
    totals = code.count(zero, taps, 1, add_tap, [weights, ahead, *start])[2:]
    for (row, at), total in zip(places, totals, strict=True):
        code.store(sums + (row * line + at), total)
    return code
