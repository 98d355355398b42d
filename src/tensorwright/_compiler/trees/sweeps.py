"""Small trees across the vector lanes, with one byte for each row.

Each feature is first replaced by its *bin*: how many of that feature's thresholds lie below it, or
0 for NaN. A feature with more thresholds than a byte can count is spread over several columns.

A tree's leaves are numbered from the left, and every row starts at leaf 0. The splits are tried
from the top down. One whose leftmost leaf is `start` moves the rows that are at `start`, and that
pass its test, to the leftmost leaf of its right side. No split is skipped, so nothing branches.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorwright._compiler.llvm.assembly import Assembly, Register, integer_like, select
from tensorwright._compiler.llvm.conversion import cast
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import FLOAT32, INT32, INT64, UINT8, DType
from tensorwright._compiler.trees.blocks import Block, Model
from tensorwright._compiler.trees.forest import Aggregate, Forest, is_leaf
from tensorwright._compiler.trees.keys import emit_key
from tensorwright._compiler.trees.reading import Array

BLOCK_ROWS = 256
_MOST_LEAVES = 256
_MOST_SPLITS_IN_A_TREE = 1024
_BOUNDS_IN_A_COLUMN = 254
_VECTORS = 4
_SPLIT = np.dtype(
    [("bins", "u4"), ("start", "u4"), ("low", "u4"), ("span", "u4"), ("middle", "u4")]
)
"""The last four hold one byte four times over, since a word is cheaper to broadcast."""


def sweep_tables(forest: Forest) -> dict[Model, Array] | None:
    """The kernel's tables, or `None` if the trees are too large for it."""
    nodes, leaves = forest.nodes, is_leaf(forest.nodes)
    left, right = nodes["left"], nodes["right"]
    # In a chain of tests that all go right to one place, that place counts once.
    is_chained = ~leaves[left] & (right[left] == right)
    leaf_counts, split_counts = np.ones(len(nodes), int), np.zeros(len(nodes), int)
    for level in reversed(forest.levels):
        at = level[~leaves[level]]
        for counts, own in ((leaf_counts, 0), (split_counts, 1)):
            counts[at] = own + counts[left[at]] + counts[right[at]] * ~is_chained[at]
        if (
            leaf_counts[at].max(initial=0) > _MOST_LEAVES
            or split_counts[at].max(initial=0) > _MOST_SPLITS_IN_A_TREE
        ):
            return None
    trees, starts, places = _unrolled(forest, leaves, is_chained, leaf_counts)
    sizes, is_end = leaf_counts[forest.roots], leaves[places]
    first_values = (np.cumsum(sizes) - sizes) * forest.width
    values = np.zeros(sizes.sum() * forest.width + _MOST_LEAVES, forest.dtype)
    for target in range(forest.width):
        owner, leaf = trees[is_end], nodes["low"][places[is_end]].astype(int)
        values[first_values[owner] + target * sizes[owner] + starts[is_end]] = forest.values[
            leaf + target
        ]
    order = np.flatnonzero(~is_end)[np.argsort(trees[~is_end], kind="stable")]
    splits, tested = np.zeros(len(order), _SPLIT), places[order]
    features, bounds, columns, low, span = _binned(nodes[tested], forest.features)
    middles = starts[order] + leaf_counts[tested] - leaf_counts[right[tested]]
    splits["bins"] = columns * BLOCK_ROWS
    for name, byte in (("start", starts[order]), ("low", low), ("span", span), ("middle", middles)):
        splits[name] = byte * 0x01010101
    counts = split_counts[forest.roots]
    table = np.column_stack(
        [np.cumsum(counts) - counts, counts, first_values, sizes, forest.first_targets]
    )
    return {
        Model.TREES: table.astype(np.int32),
        Model.FEATURES: features,
        Model.BRANCHES: splits,
        Model.VALUES: values,
        Model.BOUNDS: bounds,
    }


def _unrolled(forest: Forest, leaves: Array, is_chained: Array, leaf_counts: Array) -> Array:
    """The tree, the leftmost leaf's number and the node, for each way to reach a node, top down."""
    trees = np.arange(len(forest.roots))
    found = [np.array([trees, trees * 0, forest.roots])]
    while (level := found[-1][:, ~leaves[found[-1][2]]]).size:
        tree, start, at = level
        left, right = forest.nodes["left"][at], forest.nodes["right"][at]
        rights = np.array([tree, start + leaf_counts[at] - leaf_counts[right], right])
        found.append(np.hstack([[tree, start, left], rights[:, ~is_chained[at]]]))
    return np.hstack(found)


def _binned(tests: Array, features: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Each column's feature and bounds, and each test's column, lowest bin and span of bins."""
    low, last = tests["low"], tests["low"] + tests["span"]
    largest = np.iinfo(low.dtype).max
    is_for_nan, is_closed = low == 0, (tests["span"] == 0) & (low != 0) & (low != largest)
    below = np.where(is_for_nan, largest, low - 1)
    keys, ranks = np.unique(np.append(below, last[is_closed]), return_inverse=True)
    owners = np.append(tests["column"], tests["column"][is_closed]).astype(int)
    pairs, places = np.unique(owners * len(keys) + ranks, return_inverse=True)
    owner, key = np.divmod(pairs, max(len(keys), 1))
    rank = np.arange(len(pairs)) - owner.searchsorted(owner)
    # A column repeats the next one's first bound, so that a test of equality finds both of its own.
    position = rank % (_BOUNDS_IN_A_COLUMN - 1)
    column = np.cumsum(position == 0) - 1
    bounds = np.full((np.count_nonzero(position == 0), 256), largest, low.dtype)
    bounds[column, position] = keys[key]
    repeated = (position == 0) & (rank > 0)
    bounds[column[repeated] - 1, _BOUNDS_IN_A_COLUMN - 1] = keys[key[repeated]]
    own = places[: len(tests)]
    first_bin = np.where(is_for_nan, 0, position[own] + 2)
    span = np.where(is_for_nan | is_closed, 0, 255 - first_bin + (last == 0))
    return features[owner[position == 0]], bounds, column[own], first_bin, span


def sweep_kernel(processor: Processor, dtype: DType, aggregate: Aggregate) -> Assembly:
    """The scratch memory holds each row's leaf, and then each column's bins."""
    block = Block(processor, dtype, aggregate)
    code, leaves, bins = block.code, block.scratch, block.scratch + BLOCK_ROWS

    def emit_trees() -> None:
        _emit_binning(block, bins)
        with code.loop(0, block.word(Model.TREE_COUNT)) as tree:
            record = block.word(Model.TREES) + tree * 20
            first, count, values, size, target = (block.number(record, at) for at in range(5))
            _emit_splits(block, first, count, bins, leaves)
            with code.loop(0, block.word(Model.WIDTH)) as at:
                table = block.word(Model.VALUES) + (values + at * size) * dtype.itemsize
                _emit_votes(block, table, size, leaves, block.sums(target + at))

    block.for_each(emit_trees)
    return code


def _emit_binning(block: Block, bins: Register) -> None:
    code, size, key_type = block.code, block.dtype.itemsize, integer_like(block.dtype, "u")
    with code.loop(0, block.word(Model.COLUMN_COUNT)) as column:
        feature = code.load(block.word(Model.FEATURES) + column * 8, INT64)
        bounds = block.word(Model.BOUNDS) + column * (256 * size)
        with code.loop(0, block.count, 4) as first:
            rows = [(first + at).at_most(block.count - 1) for at in range(4)]
            keys = [emit_key(block.feature(row, feature)) for row in rows]
            ranks = [code.constant(0)] * len(rows)
            for step in (128, 64, 32, 16, 8, 4, 2, 1):  # Four binary searches, side by side.
                probes = [
                    code.load(bounds + rank * size + (step - 1) * size, key_type) for rank in ranks
                ]
                ranks = [
                    r + cast(p < key, INT64) * step
                    for r, p, key in zip(ranks, probes, keys, strict=True)
                ]
            for at, (rank, key) in enumerate(zip(ranks, keys, strict=True)):
                found = cast(rank + cast(key > 0, INT64), UINT8)
                code.store(bins + column * BLOCK_ROWS + first + at, found)


def _emit_splits(
    block: Block, first: Register, count: Register, bins: Register, leaves: Register
) -> None:
    code, words = block.code, block.code.processor.lanes
    lanes, splits = 4 * words, block.word(Model.BRANCHES) + first * _SPLIT.itemsize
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

        zeros, end = [code.constant(0, UINT8, lanes)] * _VECTORS, splits + count * _SPLIT.itemsize
        for at, leaf in enumerate(code.count(splits, end, _SPLIT.itemsize, step, zeros)):
            code.store(leaves + row + at * lanes, leaf)


def _emit_votes(
    block: Block, table: Register, size: Register, leaves: Register, sums: Register
) -> None:
    code, dtype = block.code, block.dtype
    if code.processor.lanes < 16 or dtype != FLOAT32:
        with code.loop(0, block.count, 4) as first:
            for row in (first + at for at in range(4)):
                leaf = cast(code.load(leaves + row, UINT8), INT64)
                block.add(
                    sums + row * dtype.itemsize, code.load(table + leaf * dtype.itemsize, dtype)
                )
        return
    with code.loop(0, block.count, 16 * _VECTORS) as first:
        rows = [first + 16 * at for at in range(_VECTORS)]
        indices = [cast(code.load(leaves + row, UINT8, 16), INT32) for row in rows]

        def look_up(start: Register) -> list[Register]:
            """One shuffle picks from 32 values."""
            low, high = (code.load(table + start * 4 + at, dtype, 16) for at in (0, 64))
            return [
                code.intrinsic("x86.avx512.vpermi2var.ps.512", low, low, x, high) for x in indices
            ]

        def step(start: Register, state: Sequence[Register]) -> list[Register]:
            reached = (x >= cast(start, INT32).repeated(16) for x in indices)
            return list(map(select, reached, look_up(start), state))

        found = code.count(code.constant(32), size, 32, step, look_up(code.constant(0)))
        for row, values in zip(rows, found, strict=True):
            block.add(sums + row * 4, values)
