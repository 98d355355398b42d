"""The tables that `sweeps` reads. Its docstring describes the method."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.trees.blocks import Word, Words
from tensorwright._compiler.trees.forest import Forest, is_leaf
from tensorwright._compiler.trees.reading import Array

BLOCK_ROWS = 256
BOUNDS_IN_A_TABLE = 256
SPLIT = np.dtype([("bins", "u4"), ("start", "u4"), ("low", "u4"), ("span", "u4"), ("middle", "u4")])
"""The last four hold one byte four times over, since a word is cheaper to broadcast."""
SET = np.dtype([("bins", "u4"), ("bits", "u1", 32)])
"""Bin `128 * half + 16 * bit + byte` is a member if that bit of `bits[16 * half + byte]` is set."""
TREE_FIELDS = 7
"""The first split and their number, the same for sets and for values, and the first target."""

_MOST_LEAVES = 256
_MOST_SPLITS_IN_A_TREE = 1 << 14
_BOUNDS_IN_A_COLUMN = 254
_LEAST_MEMBERS = 3


class SmallTrees(NamedTuple):
    """An entry for each node."""

    leaf_counts: Array
    is_chained: Array
    """In a chain of tests that all go right to one place, that place counts only for the last."""


def shuffles_bytes(processor: Processor) -> bool:
    return processor.is_arm or processor.lanes > 4 or processor.has("ssse3")


def shuffles_words(processor: Processor) -> bool:
    return processor.lanes == 16


def small_trees(forest: Forest) -> SmallTrees | None:
    """`None` if the trees are too large to sweep."""
    leaves = is_leaf(forest.nodes)
    left, right = (forest.nodes[side].astype(np.intp) for side in ("left", "right"))
    is_chained = ~leaves[left] & (right[left] == right)
    leaf_counts, split_counts = np.ones(len(left), int), np.zeros(len(left), int)
    for level in reversed(forest.levels):
        at = level[~leaves[level]]
        lefts, rights, is_last = left[at], right[at], ~is_chained[at]
        for counts, own, most in (
            (leaf_counts, 0, _MOST_LEAVES),
            (split_counts, 1 + forest.links.counts[at], _MOST_SPLITS_IN_A_TREE),
        ):
            counts[at] = found = own + counts[lefts] + counts[rights] * is_last
            if found.max(initial=0) > most:
                return None
    # Trees that share nodes are written out in full, which must not make them much larger.
    if split_counts[forest.roots].sum() > len(left) + len(forest.links.keys) + 1024 * len(
        forest.roots
    ):
        return None
    return SmallTrees(leaf_counts, is_chained)


def sweep_words(
    forest: Forest, small: SmallTrees, processor: Processor
) -> tuple[Words, tuple[int, int]]:
    """The kernel's words, and the scratch memory that it needs."""
    nodes, leaves, leaf_counts = forest.nodes, is_leaf(forest.nodes), small.leaf_counts
    trees, starts, places = _unrolled(forest, leaves, small)
    sizes, is_end = leaf_counts[forest.roots].astype(int), leaves[places]
    first_values = (np.cumsum(sizes) - sizes) * forest.width
    values = np.zeros(sizes.sum() * forest.width + _MOST_LEAVES, forest.dtype)
    owner, leaf = trees[is_end], nodes["low"][places[is_end]].astype(int)
    for target in range(forest.width):
        at = first_values[owner] + target * sizes[owner] + starts[is_end]
        values[at] = forest.values[leaf + target]
    if shuffles_words(processor):  # The low words of all the values, and then any high words.
        values = np.ascontiguousarray(values.view(np.uint32).reshape(len(values), -1).T)
    order = np.flatnonzero(~is_end)[np.argsort(trees[~is_end], kind="stable")]
    # A set is a chain of tests: its node's own, and then one for each link.
    lengths = 1 + forest.links.counts[places[order]]
    keys, is_link = forest.links.of(places[order]), np.ones(lengths.sum(), bool)
    is_link[np.cumsum(lengths) - lengths] = False
    order = order.repeat(lengths)
    tested, owners = places[order], trees[order]
    tests = nodes.take(tested)
    tests["low"][is_link] = keys
    features, bounds, columns, low, span = _binned(tests, forest.features)
    middles = starts[order] + leaf_counts[tested] - leaf_counts[tests["right"]]
    splits = np.zeros(len(order), SPLIT)
    splits["bins"] = columns * BLOCK_ROWS
    for name, byte in (("start", starts[order]), ("low", low), ("span", span), ("middle", middles)):
        splits[name] = byte * 0x01010101
    sets, set_owners = np.zeros(0, SET), owners[:0]
    if shuffles_bytes(processor):
        splits, owners, sets, set_owners = _with_sets(splits, owners, len(features))
    split_counts, set_counts = (np.bincount(x, minlength=len(sizes)) for x in (owners, set_owners))
    runs = [part for x in (split_counts, set_counts) for part in (np.cumsum(x) - x, x)]
    search_tables, levels = _search_tables(bounds)
    words: Words = {
        Word.TREE_COUNT: len(sizes),
        Word.COLUMN_COUNT: len(features),
        Word.WIDTH: forest.width,
        Word.TREES: np.column_stack([*runs, first_values, sizes, forest.first_targets]).astype(
            "i4"
        ),
        Word.FEATURES: features,
        Word.BRANCHES: splits,
        Word.SETS: sets,
        Word.VALUES: values,
        Word.PLANE_BYTES: values.shape[-1] * 4,
        Word.BOUNDS: search_tables,
        Word.SEARCH_LEVELS: levels,
    }
    return words, (forest.dtype.itemsize + 1 + len(features) + int(set_counts.max()), 0)


def _unrolled(forest: Forest, leaves: Array, small: SmallTrees) -> Array:
    """The tree, the leftmost leaf's number and the node, for each way to reach a node, top down."""
    trees, leaf_counts = np.arange(len(forest.roots)), small.leaf_counts
    found = [np.array([trees, trees * 0, forest.roots])]
    while (level := found[-1][:, ~leaves[found[-1][2]]]).size:
        tree, start, at = level
        left, right = forest.nodes["left"][at], forest.nodes["right"][at]
        rights = np.array([tree, start + leaf_counts[at] - leaf_counts[right], right])
        found.append(np.hstack([[tree, start, left], rights[:, ~small.is_chained[at]]]))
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
    bounds = np.full((np.count_nonzero(position == 0), BOUNDS_IN_A_TABLE), largest, low.dtype)
    bounds[column, position] = keys[key]
    repeated = (position == 0) & (rank > 0)
    bounds[column[repeated] - 1, _BOUNDS_IN_A_COLUMN - 1] = keys[key[repeated]]
    own = places[: len(tests)]
    first_bin = np.where(is_for_nan, 0, position[own] + 2)
    span = np.where(is_for_nan | is_closed, 0, 255 - first_bin + (last == 0))
    return features[owner[position == 0]], bounds, column[own], first_bin, span


def _search_tables(bounds: Array) -> tuple[Array, Array]:
    """Each column's bounds as a search tree, where `i` has the children `2i` and `2i + 1`."""
    counts = (bounds != np.iinfo(bounds.dtype).max).sum(axis=1)
    levels, places = np.frexp(counts)[1].astype(np.int64), np.arange(BOUNDS_IN_A_TABLE)
    depths = np.frexp(places.clip(1))[1]
    odd = 2 * places + 1 - (1 << depths)
    ranks = (odd << (levels[:, None] - depths).clip(0)) - 1
    return np.take_along_axis(bounds, ranks.clip(0, BOUNDS_IN_A_TABLE - 1), 1), levels


def _with_sets(splits: Array, trees: Array, columns: int) -> tuple[Array, Array, Array, Array]:
    """Merge a chain's tests for single bins of one column. Returns splits and sets, with trees.

    A tree's sets are looked up first, each into a column of its own after the real ones. So the
    first link of the chain stays, and asks whether that column is not 0.
    """
    links = np.flatnonzero(splits["span"] == 0)
    chains = (trees[links] << 8 | splits["middle"][links] & 255) * columns
    _, firsts, groups, counts = np.unique(
        chains + splits["bins"][links] // BLOCK_ROWS,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    is_set = counts >= _LEAST_MEMBERS
    firsts, members = links[firsts[is_set]], links[is_set[groups]]
    numbers, bins = (np.cumsum(is_set) - 1)[groups[is_set[groups]]], splits["low"][members] & 255
    sets = np.zeros(len(firsts), SET)
    sets["bins"] = splits["bins"][firsts]
    bits = (1 << (bins >> 4 & 7)).astype(np.uint8)
    np.bitwise_or.at(sets["bits"], (numbers, (bins >> 7) * 16 + (bins & 15)), bits)
    owners = trees[firsts]
    own_columns = columns + np.arange(len(owners)) - owners.searchsorted(owners)
    splits["bins"][firsts] = own_columns * BLOCK_ROWS
    splits["low"][firsts], splits["span"][firsts] = 0x01010101, 0xFEFEFEFE
    is_kept = np.ones(len(splits), bool)
    is_kept[members], is_kept[firsts] = False, True
    return splits[is_kept], trees[is_kept], sets, owners
