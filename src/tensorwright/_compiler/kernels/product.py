"""The inner loop of every dense layer: some tokens times one panel of packed weights.

A tile of sums stays in registers while the loop walks down the inputs. Each sum takes its terms in
order, whatever tile it falls in, so a token's result does not depend on the tokens beside it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from tensorwright._compiler.kernels.formats import (
    TILE_ROWS,
    Operands,
    has_vnni,
    panel_width,
    tile_vectors,
)
from tensorwright._compiler.kernels.kernel import Routines
from tensorwright._compiler.llvm.assembly import Assembly, Register, module_text, select
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import (
    BFLOAT16,
    CACHE_LINE,
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    UINT8,
)
from tensorwright._compiler.runtime.driver import ceiling
from tensorwright._compiler.runtime.requests import SCRATCH_BYTES

BLOCK_BYTES = 24 << 10
"""This much of a panel is used for all the tokens before the next part is, to keep it in cache."""
_HALVES = {"float32 by float16": FLOAT16, "float32 by bfloat16": BFLOAT16}
_WIDENED = SCRATCH_BYTES - BLOCK_BYTES
"""The first tile leaves a block of 16-bit weights this far after the sums, widened for the rest."""


@cache
def product_routines(processor: Processor, operands: Operands) -> Routines:
    """`product(tokens, token bytes, count, panel, words, sums)` writes a panel's sums for each."""
    kinds: dict[str, Operands] = {"tile": operands}
    if operands in _HALVES:
        kinds = {"first": operands, "tile": "float32"}
    sizes = range(1, TILE_ROWS + 1)
    tiles = {f"{name}{n}": tile(processor, x, n) for name, x in kinds.items() for n in sizes}
    tiles["lone"] = tile(processor, operands, 1, is_lone=True)
    code = Assembly(processor, 6)
    tokens, token_bytes, count, panel, words, sums = code.parameters
    word_bytes = _weight_bytes(operands) * panel_width(processor)
    most_words = BLOCK_BYTES // (_weight_bytes(kinds["tile"]) * panel_width(processor))
    block = ceiling(words, ceiling(words, most_words))
    # While one block is used, the next one is fetched, an equal share during each tile.
    pace = ceiling(code.constant(word_bytes), ceiling(count, TILE_ROWS))
    with code.loop(0, words, block) as first, code.loop(0, count, TILE_ROWS) as row:
        depth, weights = (words - first).at_most(block), panel + first * word_bytes
        ahead = weights + depth * word_bytes + row / TILE_ROWS * depth * pace
        inputs = tokens + row * token_bytes + first * 4
        target = sums + row * (4 * panel_width(processor))
        chosen = choose_tile(count - row)
        if operands in _HALVES:
            chosen = select(row.equals(0), choose_tile(count, name="first"), chosen)
            weights = select(row.equals(0), weights, sums + _WIDENED)
        chosen = select(count.equals(1), code.address_of("lone"), chosen)
        code.call(chosen, inputs, token_bytes, weights, depth, target, first, ahead, pace)
    return Routines(module_text({"product": code, **tiles}), ("product",))


def choose_tile(left: Register, most: int = TILE_ROWS, name: str = "tile") -> Register:
    """The address of the tile for the next of `left` tokens."""
    chosen = left.code.address_of(f"{name}{most}")
    for rows in range(1, most):
        chosen = select(left.equals(rows), left.code.address_of(f"{name}{rows}"), chosen)
    return chosen


def _weight_bytes(operands: Operands) -> int:
    """What the weights take that meet one word of a token."""
    return 2 if operands in ("int16 by int8", *_HALVES) else 4


def tile(processor: Processor, operands: Operands, rows: int, *, is_lone: bool = False) -> Assembly:
    code = Assembly(processor, 8)
    inputs, token_bytes, weights, depth, sums, first, ahead, pace = code.parameters
    lanes, total = processor.lanes, FLOAT32 if "float" in operands else INT32
    places = [sums + index * lanes * 4 for index in range(rows * tile_vectors(processor))]
    starts = [inputs + token_bytes * row for row in range(rows)]

    def resume(_: Register, state: Sequence[Register]) -> list[Register]:
        return [code.load(place, total, lanes) for place in places]

    zeros = [code.constant(0, total, lanes)] * len(places)
    earlier = code.count(code.constant(0), first.at_most(1), 1, resume, zeros)
    widened = sums + _WIDENED if operands in _HALVES and rows == TILE_ROWS else None
    totals = accumulate(
        operands, starts, depth, pace, [weights, ahead, *earlier], widened, is_lone=is_lone
    )[2:]
    for place, value in zip(places, totals, strict=True):
        code.store(place, value)
    return code


def accumulate(
    operands: Operands,
    starts: Sequence[Register],
    depth: Register,
    pace: Register,
    state: Sequence[Register],
    widened: Register | None = None,
    *,
    is_lone: bool = False,
) -> Sequence[Register]:
    """Emit the loop over `depth` words of the tokens at `starts`, and return the state after it.

    The state is the address of the weights, that of those to prefetch, and then the tile of sums.
    If `widened` is given, the weights are also stored there. A lone token only waits for memory.
    """
    code, lanes = depth.code, depth.code.processor.lanes
    word, vectors = FLOAT32 if "float32" in operands else INT32, len(state[2:]) // len(starts)
    size = lanes * _weight_bytes(operands)
    is_busy = len(starts) == TILE_ROWS
    prefetches = max(min(vectors * size // CACHE_LINE, vectors // 2 if is_busy else 4), 1)
    gaps = [pace * index / prefetches for index in range(prefetches)]

    def load(address: Register) -> Register:
        if operands == "int16 by int8":
            return cast(code.load(address, INT8, 2 * lanes), INT16).reinterpreted(INT32)
        return cast(code.load(address, _HALVES.get(operands, word), lanes), word)

    def step(offset: Register, state: Sequence[Register]) -> list[Register]:
        panel, upcoming, *totals = state
        columns = [load(panel + at * size) for at in range(vectors)]
        if widened is not None:
            for at, column in enumerate(columns):
                code.store(widened + offset * (vectors * lanes) + at * lanes * 4, column)
        start = across_pages(upcoming + BLOCK_BYTES // 2) if is_lone else upcoming
        for gap in gaps:
            code.prefetch(start + gap, level=1 if is_lone else 2)
        updated = []
        for row, start in enumerate(starts):
            value = code.load(start + offset, word).repeated(lanes)
            for at, column in enumerate(columns):
                updated.append(multiply_add(operands, totals[row * vectors + at], value, column))
        return [panel + vectors * size, upcoming + pace, *updated]

    return code.count(code.constant(0), depth * 4, 4, step, state)


def across_pages(address: Register) -> Register:
    """Reorder each 32 KB, so that a walk takes 256 bytes from each of its eight pages in turn.

    The processor's own prefetcher follows one stream in each page. With eight of them, a core reads
    memory a quarter faster, provided that they are requests for the nearest cache.
    """
    return (address & ~0x7F00) | ((address & 0x700) << 4) | ((address >> 3) & 0xF00)


def multiply_add(operands: Operands, total: Register, x: Register, w: Register) -> Register:
    """Add to each lane of `total` the products of the values in that lane's words."""
    code, processor, bits = total.code, total.code.processor, total.lanes * 32
    if x.dtype == FLOAT32:
        return x.intrinsic("fmuladd", w, total)
    if operands == "bfloat16":
        kind = f"<{2 * total.lanes} x bfloat>"
        pairs = [f"{kind} {code.emit(f'bitcast {words} to {kind}')}" for words in (x, w)]
        return code.intrinsic(f"x86.avx512bf16.dpbf16ps.{bits}", total, total, *pairs)
    if operands in ("int16", "int16 by int8"):
        x, w = x.reinterpreted(INT16), w.reinterpreted(INT16)
        if has_vnni(processor):
            return code.intrinsic(f"x86.avx512.vpdpwssd.{bits}", total, total, x, w)
        return total + _pair_sums(total, x, w)
    if processor.has("dotprod"):
        x, w = x.reinterpreted(INT8), w.reinterpreted(INT8)
        return code.intrinsic("aarch64.neon.sdot.v4i32.v16i8", total, total, x, w)
    if has_vnni(processor) or operands == "int7":
        return byte_sums(total, x, w)
    # Never chosen for speed. It lets any machine check what int8 does to a model's answers.
    x, w = x.reinterpreted(np.dtype(np.uint16)), w.reinterpreted(INT16)
    return total + _pair_sums(total, x & 255, (w << 8) >> 8) + _pair_sums(total, x >> 8, w >> 8)


def byte_sums(total: Register, unsigned: Register, signed: Register) -> Register:
    """Add four products of bytes to each lane, on x86. Without VNNI, two of them must fit int16."""
    code, factors = total.code, (unsigned.reinterpreted(UINT8), signed.reinterpreted(INT8))
    if has_vnni(code.processor):
        return code.intrinsic(f"x86.avx512.vpdpbusd.{total.lanes * 32}", total, total, *factors)
    ones = code.constant(1, INT16, 2 * total.lanes)
    name = {8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[total.lanes]
    return total + _pair_sums(total, code.intrinsic(f"x86.{name}", ones, *factors), ones)


def _pair_sums(like: Register, x: Register, w: Register) -> Register:
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[like.lanes]
    return like.code.intrinsic(f"x86.{name}", like, x, w)
