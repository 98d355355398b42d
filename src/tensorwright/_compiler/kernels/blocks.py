"""The inner loops of a dense layer whose weights are blocks of 4-bit or 8-bit integers.

A panel holds, for each block of inputs: its columns' scales, their zero points if there are any,
and then the values, as `[word][column]`.

With float32 tokens, each weight is made a float and then used as in `product`. One token does that
in registers, and several share a part of the panel that was expanded into the cache. Both ways give
the same bits. With int8 tokens, a block's sums are integers, and are scaled once the block is done.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.mapping import release
from tensorwright._compiler.graph.block_weights import BlockLayout, Blocks
from tensorwright._compiler.kernels.elements import Line
from tensorwright._compiler.kernels.formats import (
    BLOCK_RECORD_BYTES,
    TILE_ROWS,
    block_bytes,
    panel_width,
    tile_vectors,
)
from tensorwright._compiler.kernels.frame import Frame
from tensorwright._compiler.kernels.kernel import Routines
from tensorwright._compiler.kernels.narrowing import SMALLEST_RANGE, NarrowingKernel, rounded
from tensorwright._compiler.kernels.product import (
    BLOCK_BYTES,
    byte_sums,
    choose_tile,
    tile,
)
from tensorwright._compiler.kernels.spans import Span, partial_span
from tensorwright._compiler.llvm.assembly import Assembly, Register, module_text, select
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import CACHE_LINE, FLOAT32, INT8, INT32
from tensorwright._compiler.runtime.driver import ceiling

_PREFETCH_BYTES = 4096
_UINT32 = np.dtype(np.uint32)


def pack_blocks(blocks: Blocks, layout: BlockLayout, panel: int, room: NDArray[np.uint8]) -> None:
    """Fill the panels in `room`, and let go of the file's weights."""
    outputs, count = blocks.scales.shape
    panels, start = room.reshape(-1, count, block_bytes(layout) * panel), 0
    parts: list[NDArray[Any]] = [blocks.scales.astype(FLOAT32)[..., None]]
    if blocks.zeros is not None:
        parts.append(blocks.zeros.astype(layout.zero_type)[..., None])
    for part in (*parts, blocks.values.view(_UINT32)):
        end = start + part.shape[-1] * part.itemsize * panel
        target = panels[..., start:end].view(part.dtype).reshape(len(panels), count, -1, panel)
        for at, first in enumerate(range(0, outputs, panel)):
            target[at, ..., : outputs - first] = part[first : first + panel].transpose(1, 2, 0)
        start = end
    release(blocks.values)


@cache
def block_routines(processor: Processor, layout: BlockLayout, has_int8_tokens: bool) -> Routines:
    """`product(tokens, token bytes, count, panel, inputs, sums)` writes float32 sums for each."""
    functions = _for_int8(processor, layout) if has_int8_tokens else _for_floats(processor, layout)
    return Routines(module_text(functions), ("product",))


@dataclass(frozen=True)
class _Block:
    """One block of a panel, at an address."""

    address: Register
    layout: BlockLayout

    @property
    def _lanes(self) -> int:
        return self.address.code.processor.lanes

    @property
    def _panel(self) -> int:
        return panel_width(self.address.code.processor)

    def scales(self, vector: int) -> Register:
        return self.address.code.load(self.address + vector * self._lanes * 4, FLOAT32, self._lanes)

    def zeros(self, vector: int) -> Register:
        code, dtype = self.address.code, self.layout.zero_type
        if dtype is None:
            return code.constant(self.layout.middle, FLOAT32, self._lanes)
        start = self._panel * 4 + vector * self._lanes * dtype.itemsize
        return cast(code.load(self.address + start, dtype, self._lanes), FLOAT32)

    def values(self, word: Register, vector: int, *, prefetch: bool) -> Register:
        header = block_bytes(self.layout) - 4 * self.layout.words
        address = self.address + word * (4 * self._panel)
        address = address + (header * self._panel + vector * self._lanes * 4)
        if prefetch and vector * self._lanes * 4 % CACHE_LINE == 0:
            address.code.prefetch(address + _PREFETCH_BYTES, level=2)
        return address.code.load(address, _UINT32, self._lanes)

    def prefetch_header(self) -> None:
        header = (block_bytes(self.layout) - 4 * self.layout.words) * self._panel
        for at in range(0, header, CACHE_LINE):
            self.address.code.prefetch(self.address + (at + _PREFETCH_BYTES), level=2)

    def decoder(self, vector: int) -> Callable[[Register], Iterator[Register]]:
        """A function from a word of values to its weights, in order.

        A value is masked where it lies in its half of the word, and its scale makes up for that.
        """
        scale, bits = self.scales(vector), self.layout.bits
        offset = -(self.zeros(vector) * scale)
        scales = {shift: scale * 2.0**-shift for shift in range(0, 16, bits)}

        def decode(word: Register) -> Iterator[Register]:
            for half in (word, word >> 16):
                for shift, factor in scales.items():
                    value = (half & ((1 << bits) - 1 << shift)).bitcast(INT32)
                    yield cast(value, FLOAT32).intrinsic("fmuladd", factor, offset)

        return decode


def _for_floats(processor: Processor, layout: BlockLayout) -> dict[str, Assembly]:
    code, width = Assembly(processor, 6), panel_width(processor)
    tokens, token_bytes, count, panel, inputs, sums = code.parameters
    is_single = count.equals(1) & (inputs % layout.size).equals(0)
    with code.when(is_single):
        code.call(code.address_of("single"), tokens, panel, inputs, sums)
    with code.when(~is_single):
        expanded = sums + count * (width * 4)
        step = max(BLOCK_BYTES // (width * 4 * layout.size), 1) * layout.size
        with code.loop(0, inputs, step) as first:
            depth = (inputs - first).at_most(step)
            blocks = panel + first / layout.size * (block_bytes(layout) * width)
            code.call(code.address_of("expand"), blocks, depth, expanded)
            with code.loop(0, count, TILE_ROWS) as row:
                start, target = tokens + row * token_bytes + first * 4, sums + row * (width * 4)
                arguments = start, token_bytes, expanded, depth, target, first, expanded, 0
                code.call(choose_tile(count - row), *arguments)
    tiles = {f"tile{n}": tile(processor, "float32", n) for n in range(1, TILE_ROWS + 1)}
    own = {"single": _single(processor, layout), "expand": _expand(processor, layout)}
    return {"product": code, **own, **tiles}


def _expand(processor: Processor, layout: BlockLayout) -> Assembly:
    code, line = Assembly(processor, 3), panel_width(processor) * 4
    blocks, depth, expanded = code.parameters
    with code.loop(0, ceiling(depth, layout.size)) as number:
        block = _Block(blocks + number * (block_bytes(layout) * line // 4), layout)
        block.prefetch_header()
        for vector in range(tile_vectors(processor)):
            decode = block.decoder(vector)
            start = expanded + number * (layout.size * line) + vector * processor.lanes * 4
            with code.loop(0, layout.words) as word:
                target = start + word * (32 // layout.bits * line)
                for at, weights in enumerate(decode(block.values(word, vector, prefetch=True))):
                    code.store(target + at * line, weights)
    return code


def _single(processor: Processor, layout: BlockLayout) -> Assembly:
    code, lanes, vectors = Assembly(processor, 4), processor.lanes, range(tile_vectors(processor))
    token, panel, inputs, sums = code.parameters
    zero = code.constant(0)

    def add_block(number: Register, totals: Sequence[Register]) -> Sequence[Register]:
        block = _Block(panel + number * (block_bytes(layout) * panel_width(processor)), layout)
        block.prefetch_header()
        decoders = [*map(block.decoder, vectors)]

        def add_word(word: Register, totals: Sequence[Register]) -> Sequence[Register]:
            start = token + (number * layout.size + word * (32 // layout.bits)) * 4
            columns = [decoders[at](block.values(word, at, prefetch=True)) for at in vectors]
            for at, weights in enumerate(zip(*columns, strict=True)):
                x = code.load(start + at * 4, FLOAT32).repeated(lanes)
                totals = [
                    x.intrinsic("fmuladd", *pair) for pair in zip(weights, totals, strict=True)
                ]
            return totals

        return code.count(zero, code.constant(layout.words), 1, add_word, totals)

    zeros = [code.constant(0, FLOAT32, lanes) for _ in vectors]
    for at, total in enumerate(code.count(zero, inputs / layout.size, 1, add_block, zeros)):
        code.store(sums + at * lanes * 4, total)
    return code


def _for_int8(processor: Processor, layout: BlockLayout) -> dict[str, Assembly]:
    code, line = Assembly(processor, 6), panel_width(processor) * 4
    tokens, token_bytes, count, panel, inputs, sums = code.parameters
    most = 5 if processor.vector_registers == 32 else 4  # Unpacking takes a row's registers.
    with code.loop(0, count, most) as row:
        arguments = tokens + row * token_bytes, token_bytes, panel, ceiling(inputs, layout.size)
        code.call(choose_tile(count - row, most), *arguments, sums + row * line)
    tiles = {f"tile{n}": _int8_tile(processor, layout, n) for n in range(1, most + 1)}
    return {"product": code, **tiles}


def _int8_tile(processor: Processor, layout: BlockLayout, rows: int) -> Assembly:
    code, lanes, vectors = Assembly(processor, 5), processor.lanes, range(tile_vectors(processor))
    tokens, token_bytes, panel, blocks, sums = code.parameters
    starts = [tokens + token_bytes * row for row in range(rows)]
    places = [sums + index * lanes * 4 for index in range(rows * len(vectors))]
    for place in places:
        code.store(place, code.constant(0, FLOAT32, lanes))
    with code.loop(0, blocks) as number:
        block = _Block(panel + number * (block_bytes(layout) * panel_width(processor)), layout)
        block.prefetch_header()
        values = (number * layout.size).opaque()
        record = (blocks * layout.size + number * BLOCK_RECORD_BYTES).opaque()

        def of_token(start: Register, offset: Register, dtype: Any = INT32) -> Register:
            return code.load(start + offset, dtype).repeated(lanes)

        def add_word(word: Register, totals: Sequence[Register]) -> Sequence[Register]:
            offset = (values + word * (32 // layout.bits)).opaque()
            words = [block.values(word, at, prefetch=True) for at in vectors]
            for half, shift in enumerate(range(0, 8, layout.bits)):
                columns = words if layout.bits == 8 else [x >> shift & 0x0F0F0F0F for x in words]
                quads = (of_token(start + 4 * half, offset) for start in starts)
                pairs = ((column, quad) for quad in quads for column in columns)
                totals = [byte_sums(a, *pair) for a, pair in zip(totals, pairs, strict=True)]
            return totals

        first = [x for start in starts for x in [of_token(start + 4, record)] * len(vectors)]
        totals = code.count(code.constant(0), code.constant(layout.words), 1, add_word, first)
        for row, start in enumerate(starts):
            scale = of_token(start, record, FLOAT32)
            for at in vectors:
                total = cast(totals[index := row * len(vectors) + at], FLOAT32)
                if layout.zero_type is not None:
                    gap = total.like(layout.middle) - block.zeros(at)
                    total = gap.intrinsic("fmuladd", of_token(start + 8, record, FLOAT32), total)
                earlier = code.load(places[index], FLOAT32, lanes)
                updated = (total * block.scales(at)).intrinsic("fmuladd", scale, earlier)
                code.store(places[index], updated)
    return code


@dataclass(frozen=True, eq=False)
class BlockNarrowingKernel(NarrowingKernel):
    """Rounds tokens to int8, with a scale for each block.

    A token's values are followed by a record for each block: its scale, what takes the middle zero
    point out of its sums, and its values' total.
    """

    def emit(self, frame: Frame) -> None:
        code, form, root, layout = frame.code, self.form, self.expression.root, self.form.blocks
        assert layout is not None
        with frame.each_unit(root.shape[:-1]) as (row, coordinates, _):
            line = Line(row, self.expression, root, coordinates)
            target = row.address(self.target, coordinates)
            with code.loop(0, form.depth, layout.size) as first:
                span = Span(first, layout.size)
                if form.depth > form.inputs:
                    span = partial_span(first, code.constant(form.inputs), layout.size)
                x = span.where_present(line.at(span), 0)
                # As integers, the magnitudes of infinity and NaN are above all others.
                largest = x.intrinsic("fabs").bitcast(INT32).folded(Register.at_least)
                largest = largest.bitcast(FLOAT32).at_least(SMALLEST_RANGE)
                steps = rounded(x, (largest.like(127) / largest).repeated(x.lanes), INT8)
                total = cast(steps, INT32).folded(Register.__add__)
                if layout.bits == 4:  # A word's low halves of bytes meet the even inputs.
                    steps = steps.shuffled(i & ~7 | i % 4 * 2 | i // 4 % 2 for i in range(x.lanes))
                code.store(target + first, steps)
                record = target + form.depth + first / layout.size * BLOCK_RECORD_BYTES
                code.store(record, select(largest < np.inf, largest * (1 / 127), np.nan))
                code.store(record + 4, total * -layout.middle)
                code.store(record + 8, cast(total, FLOAT32))
