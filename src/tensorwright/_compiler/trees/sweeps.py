"""Small trees across the vector lanes, with one byte for each row.

Each feature is first replaced by its *bin*: how many of that feature's thresholds lie below it, or
0 for NaN. A feature with more thresholds than a byte can count is spread over several columns.

A tree's leaves are numbered from the left, and every row starts at leaf 0. The splits are tried
from the top down. One whose leftmost leaf is `start` moves the rows that are at `start`, and that
pass its test, to the leftmost leaf of its right side. No split is skipped, so nothing branches.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorwright._compiler.llvm.assembly import Register, integer_like, select
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.types import FLOAT32, INT32, INT64, UINT8
from tensorwright._compiler.runtime.driver import word
from tensorwright._compiler.trees.blocks import Block, Word
from tensorwright._compiler.trees.sweep_tables import (
    BLOCK_ROWS,
    BOUNDS_IN_A_TABLE,
    SET,
    SPLIT,
    TREE_FIELDS,
    shuffles_bytes,
    shuffles_words,
)

_VECTORS = 4
_SEARCHES = 4
_BYTE_SHUFFLES = {16: "x86.ssse3.pshuf.b.128", 32: "x86.avx2.pshuf.b", 64: "x86.avx512.pshuf.b.512"}


def sweep_kernel(block: Block) -> None:
    """The scratch memory holds one column's keys, each row's leaf, and each column's bins."""
    code, keys, processor = block.code, block.scratch, block.code.processor
    leaves = keys + BLOCK_ROWS * block.dtype.itemsize
    bins = leaves + BLOCK_ROWS
    emit_votes = _emit_shuffled_votes if shuffles_words(processor) else _emit_votes
    _emit_binning(block, keys, bins)
    with code.loop(0, block.word(Word.TREE_COUNT)) as tree:
        record = block.word(Word.TREES) + tree * (4 * TREE_FIELDS)
        first, count, first_set, sets, values, size, target = (
            block.number(record, at) for at in range(TREE_FIELDS)
        )
        if shuffles_bytes(processor):
            _emit_sets(block, first_set, sets, bins)
        _emit_splits(block, first, count, bins, leaves)
        with code.loop(0, block.word(Word.WIDTH)) as at:
            emit_votes(block, values + at * size, size, leaves, block.sums(target + at))


def _emit_binning(block: Block, keys: Register, bins: Register) -> None:
    code, size, key_type = block.code, block.dtype.itemsize, integer_like(block.dtype, "u")
    with code.loop(0, block.word(Word.COLUMN_COUNT)) as column:
        block.store_keys(column, keys)
        bounds = block.word(Word.BOUNDS) + column * (BOUNDS_IN_A_TABLE * size)
        levels, found = word(block.word(Word.SEARCH_LEVELS), column), bins + column * BLOCK_ROWS
        first_end = code.constant(1) << levels
        with code.loop(0, block.count, _SEARCHES) as first:
            own = [code.load(keys + (first + at) * size, key_type) for at in range(_SEARCHES)]

            def descend(_: Register, places: Sequence[Register]) -> list[Register]:
                return [
                    x + x + cast(code.load(bounds + x * size, key_type) < key, INT64)
                    for x, key in zip(places, own, strict=True)
                ]

            ends = code.count(code.constant(0), levels, 1, descend, [code.constant(1)] * _SEARCHES)
            for at, (end, key) in enumerate(zip(ends, own, strict=True)):
                code.store(found + first + at, cast(end - first_end + cast(key > 0, INT64), UINT8))


def _picked(table: Register, indices: Register) -> Register:
    """Bytes from a table of 16. An index of 128 or more gives 0."""
    code, lanes = table.code, indices.lanes
    name = "aarch64.neon.tbl1.v16i8" if code.processor.is_arm else _BYTE_SHUFFLES[lanes]
    return code.intrinsic(name, indices, table.shuffled([*range(16)] * (lanes // 16)), indices)


def _emit_sets(block: Block, first: Register, count: Register, bins: Register) -> None:
    code, lanes = block.code, 4 * block.code.processor.lanes
    own_columns = bins + block.word(Word.COLUMN_COUNT) * BLOCK_ROWS
    powers = code.numbers([1 << (at % 8) for at in range(16)], UINT8)
    with code.loop(0, count) as at:
        record = block.word(Word.SETS) + (first + at) * SET.itemsize
        column, results = bins + block.number(record, 0), own_columns + at * BLOCK_ROWS
        low, high = (code.load(record + offset, UINT8, 16) for offset in (4, 20))
        for row in range(0, BLOCK_ROWS, lanes):
            found = code.load(column + row, UINT8, lanes)
            byte = _picked(low, found & 0x8F) | _picked(high, (found & 0x8F) ^ 0x80)
            code.store(results + row, byte & _picked(powers, found >> 4))


def _emit_splits(
    block: Block, first: Register, count: Register, bins: Register, leaves: Register
) -> None:
    code, words = block.code, block.code.processor.lanes
    lanes, splits = 4 * words, block.word(Word.BRANCHES) + first * SPLIT.itemsize
    with code.loop(0, block.count, _VECTORS * lanes) as row:

        def step(split: Register, state: Sequence[Register]) -> list[Register]:
            column = bins + row + block.number(split, 0)
            start, low, span, middle = (
                code.load(split + 4 * at, INT32).repeated(words).reinterpreted(UINT8)
                for at in range(1, 5)
            )
            passed = (
                code.load(column + at * lanes, UINT8, lanes) - low <= span for at in range(_VECTORS)
            )
            return [
                select(x.equals(start) & passes, middle, x)
                for x, passes in zip(state, passed, strict=True)
            ]

        zeros, end = [code.constant(0, UINT8, lanes)] * _VECTORS, splits + count * SPLIT.itemsize
        for at, leaf in enumerate(code.count(splits, end, SPLIT.itemsize, step, zeros)):
            code.store(leaves + row + at * lanes, leaf)


def _emit_votes(
    block: Block, first_value: Register, size: Register, leaves: Register, sums: Register
) -> None:
    """Each row's value is loaded alone, and the rows are added a vector at a time."""
    code, dtype = block.code, block.dtype
    table, lanes = block.word(Word.VALUES) + first_value * dtype.itemsize, 32 // dtype.itemsize
    with code.loop(0, block.count, 8) as first:
        for start in range(0, 8, lanes):
            rows = (first + (start + at) for at in range(lanes))
            places = (cast(code.load(leaves + row, UINT8), INT64) for row in rows)
            values = [code.load(table + leaf * dtype.itemsize, dtype) for leaf in places]
            block.add(sums + (first + start) * dtype.itemsize, code.vector(values, lanes))


def _emit_shuffled_votes(
    block: Block, first_value: Register, size: Register, leaves: Register, sums: Register
) -> None:
    """One shuffle picks 16 words from 32. A float64 is picked as two words, and joined."""
    code, dtype = block.code, block.dtype
    table = block.word(Word.VALUES) + first_value * 4
    planes = [table, table + block.word(Word.PLANE_BYTES)][: dtype.itemsize // 4]
    with code.loop(0, block.count, 16 * _VECTORS) as first:
        rows = [first + 16 * at for at in range(_VECTORS)]
        indices = [cast(code.load(leaves + row, UINT8, 16), INT32) for row in rows]

        def look_up(start: Register) -> list[Register]:
            """The first plane's word for each vector of rows, and then the second's."""
            tables = [
                [code.load(x + start * 4 + at, FLOAT32, 16) for at in (0, 64)] for x in planes
            ]
            return [
                code.intrinsic("x86.avx512.vpermi2var.ps.512", low, low, x, high)
                for low, high in tables
                for x in indices
            ]

        def step(start: Register, state: Sequence[Register]) -> list[Register]:
            reached = [x >= cast(start, INT32).repeated(16) for x in indices]
            return list(map(select, reached * len(planes), look_up(start), state))

        found = code.count(code.constant(32), size, 32, step, look_up(code.constant(0)))
        for at, row in enumerate(rows):
            if dtype == FLOAT32:
                block.add(sums + row * 4, found[at])
                continue
            for half in (0, 8):
                order = [lane + plane for lane in range(half, half + 8) for plane in (0, 16)]
                values = found[at].shuffled(order, found[_VECTORS + at]).reinterpreted(dtype)
                block.add(sums + (row + half) * 8, values)
