"""`Forest`: an ensemble in the one form that the kernels read without further checks."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tensorwright._base.errors import ModelError
from tensorwright._compiler.llvm.assembly import integer_like
from tensorwright._compiler.llvm.types import DType
from tensorwright._compiler.trees import reading
from tensorwright._compiler.trees.keys import floor_keys
from tensorwright._compiler.trees.reading import Array, Ensemble

Aggregate: TypeAlias = Literal["add", "min", "max"]
NEUTRAL = {"add": 0.0, "min": np.inf, "max": -np.inf}
_COMBINE = {"add": np.add, "min": np.minimum, "max": np.maximum}
_MOST_VALUES = 1 << 29


def node_type(dtype: DType) -> DType:
    """A row goes right if its key less `low` is at most `span`, wrapping around past the largest.

    A leaf is both of its own children, and its `low` is where its values start.
    """
    key = integer_like(dtype, "u")
    return np.dtype(
        [("low", key), ("span", key), ("column", "u4"), ("left", "u4"), ("right", "u4")]
    )


class Links(NamedTuple):
    """The keys that send a row right at a node, besides those that pass its own test."""

    starts: Array
    counts: Array
    """Both have an entry for each node."""
    keys: Array

    def of(self, nodes: Array) -> Array:
        """The keys of some nodes, end to end."""
        counts = self.counts[nodes]
        moves = (self.starts[nodes] - np.cumsum(counts) + counts).repeat(counts)
        keys: Array = self.keys[moves + np.arange(len(moves))]
        return keys


class Forest(NamedTuple):
    dtype: DType
    """Of the features, and of the sums."""
    nodes: Array
    links: Links
    levels: list[Array]
    """All the nodes, each in a later level than its parents."""
    features: Array
    """The input's feature behind each `column`."""
    roots: Array
    first_targets: Array
    width: int
    """A leaf holds a value for this many targets, from its tree's first on."""
    values: Array


def plant(ensemble: Ensemble, dtype: DType, targets: int, aggregate: Aggregate) -> Forest:
    is_branch = ensemble.modes != reading.LEAF
    tested = ensemble.features[is_branch]
    features = np.unique_values(tested)
    features.sort()
    if features.min(initial=0) < 0:
        raise ModelError(f"it reads feature {features[0]}")
    if ((ensemble.targets < 0) | (ensemble.targets >= targets)).any():
        raise ModelError(f"a vote is for none of its {targets} targets")
    nodes = _order_tests(ensemble, dtype)
    nodes["column"][is_branch] = features.searchsorted(tested)
    links, levels = _set_tests(nodes, ensemble, dtype), _levels(nodes)
    firsts, width, values = _lay_out_votes(nodes, levels, ensemble, targets, aggregate)
    return Forest(
        dtype, nodes, links, levels, features, ensemble.roots, firsts, width, values.astype(dtype)
    )


def chained(forest: Forest) -> Array:
    """The nodes, and after them one for each link, so that a set is a chain that goes on left."""
    count, owners = len(forest.nodes), np.flatnonzero(forest.links.counts)
    sizes, heads = forest.links.counts[owners], forest.nodes[owners]
    heads["span"], ends = 0, count + np.cumsum(sizes)
    nodes = np.empty(count + sizes.sum(), forest.nodes.dtype)
    # NumPy copies records field by field, and plain words many times as fast.
    words = nodes.view(np.uint32).reshape(len(nodes), -1)
    words[:count] = forest.nodes.view(np.uint32).reshape(count, -1)
    words[count:] = heads.view(np.uint32).reshape(-1, words.shape[1]).repeat(sizes, axis=0)
    nodes["low"][count:] = forest.links.of(owners)
    nodes["left"][count:] = np.arange(count + 1, len(nodes) + 1, dtype=np.uint32)
    nodes["left"][owners], nodes["left"][ends - 1] = ends - sizes, heads["left"]
    return nodes


def with_leaf_vectors(forest: Forest, targets: int, vectors: Array) -> Forest | None:
    """The forest whose leaves hold rows of `vectors`, if each tree gives a row's number alone."""
    numbers = forest.values
    is_numbered = ((numbers >= 0) & (numbers < len(vectors)) & (numbers % 1 == 0)).all()
    is_apart = forest.width == 1 and np.array_equal(forest.first_targets, np.arange(targets))
    if not (is_numbered and is_apart and 0 < len(numbers) * vectors.shape[1] <= _MOST_VALUES):
        return None
    nodes, width = forest.nodes.copy(), vectors.shape[1]
    nodes["low"][is_leaf(nodes)] *= width
    values = vectors[numbers.astype(int)].ravel()
    return forest._replace(
        nodes=nodes, first_targets=forest.first_targets * 0, width=width, values=values
    )


def is_leaf(nodes: Array) -> Array:
    leaves: Array = nodes["left"] == np.arange(len(nodes))
    return leaves


def _order_tests(ensemble: Ensemble, dtype: DType) -> Array:
    """The larger values go right. NaN's key follows the largest, once the range wraps."""
    modes, nodes = ensemble.modes, np.zeros(len(ensemble.modes), node_type(dtype))
    floor, is_exact = floor_keys(ensemble.thresholds, dtype)
    high_is_true = (modes == reading.GT) | (modes == reading.GTE)
    last_left = floor - (is_exact & ((modes == reading.LT) | (modes == reading.GTE)))
    largest = np.iinfo(floor.dtype).max
    last_left[high_is_true & np.isnan(ensemble.thresholds)] = largest - 1
    nodes["low"] = last_left + 1
    nodes["span"] = largest - nodes["low"] + (ensemble.nan_is_true == high_is_true)
    right_is_true = high_is_true | (modes == reading.EQ) | (modes == reading.MEMBER)
    nodes["left"] = np.where(right_is_true, ensemble.if_false, ensemble.if_true)
    nodes["right"] = np.where(right_is_true, ensemble.if_true, ensemble.if_false)
    own = np.arange(len(nodes))
    if ((modes != reading.LEAF) & ((nodes["left"] == own) | (nodes["right"] == own))).any():
        raise ModelError("a tree has a cycle")
    return nodes


def _set_tests(nodes: Array, ensemble: Ensemble, dtype: DType) -> Links:
    """Make each test of equality or membership one for a single key, and list its other keys."""
    modes = ensemble.modes
    single = np.flatnonzero((modes == reading.EQ) | (modes == reading.NEQ))
    listed = np.flatnonzero(modes == reading.MEMBER)
    testers = np.append(listed, single)
    # An equality is a set of one. NaN ends each set, and its key is there for a node that wants it.
    ends = np.flatnonzero(np.isnan(ensemble.members))[: len(listed)]
    length = ends[-1] + 1 if len(ends) else 0
    pairs = np.column_stack([ensemble.thresholds[single], np.full(len(single), np.nan)])
    keys, is_exact = floor_keys(np.append(ensemble.members[:length], pairs), dtype)
    keys[~is_exact] = np.iinfo(keys.dtype).max  # No value has this key.
    ends = np.append(ends, length + 1 + 2 * np.arange(len(single)))
    firsts = np.append(0, ends + 1)[:-1]
    takes_nan = ensemble.nan_is_true[testers] != (modes[testers] == reading.NEQ)
    keys[ends[takes_nan]] = 0
    nodes["low"][testers], nodes["span"][testers] = keys[firsts], 0
    links = Links(np.zeros(len(nodes), int), np.zeros(len(nodes), int), keys)
    links.starts[testers] = firsts + 1
    links.counts[testers] = (ends + takes_nan - firsts - 1).clip(0)
    return links


def _levels(nodes: Array) -> list[Array]:
    is_branch = ~is_leaf(nodes)
    left, right = (nodes[side].astype(np.intp) for side in ("left", "right"))
    parents = np.bincount(np.append(left[is_branch], right[is_branch]), minlength=len(nodes))
    levels, is_shared = [np.flatnonzero(parents == 0)], parents.max() > 1
    while len(branches := levels[-1][is_branch[levels[-1]]]):
        children = np.append(left[branches], right[branches])
        np.subtract.at(parents, children, 1)
        children = children[parents[children] == 0]
        levels.append(np.unique(children) if is_shared else children)
    if parents.any():
        raise ModelError("a tree has a cycle")
    return levels


def _lay_out_votes(
    nodes: Array, levels: list[Array], ensemble: Ensemble, targets: int, aggregate: Aggregate
) -> tuple[Array, int, Array]:
    """Each tree's first target, the width, and the values. Leaves learn where theirs are."""
    leaves = np.flatnonzero(is_leaf(nodes))
    counted = ensemble.modes[ensemble.voters] == reading.LEAF
    voters, voted, weights = (
        x[counted] for x in (ensemble.voters, ensemble.targets, ensemble.weights)
    )
    first, last = np.full(len(nodes), targets), np.full(len(nodes), -1)
    np.minimum.at(first, voters, voted)
    np.maximum.at(last, voters, voted)
    for level in reversed(levels if targets > 1 else []):
        left, right = nodes["left"][level], nodes["right"][level]
        first[level], last[level] = (
            np.minimum(first[left], first[right]),
            np.maximum(last[left], last[right]),
        )
    first, last = first[ensemble.roots], last[ensemble.roots]
    # Boosted trees each vote for one target. Otherwise every leaf has a value for all of them.
    is_single = bool((first >= last).all())
    width = 1 if is_single else targets
    if len(leaves) * width > _MOST_VALUES:
        raise ModelError(f"its {len(leaves)} leaves have too many targets")
    nodes["low"][leaves] = np.arange(len(leaves)) * width
    values = np.full(len(leaves) * width, NEUTRAL[aggregate])
    places = nodes["low"][voters].astype(int) + (0 if is_single else voted)
    _COMBINE[aggregate].at(values, places, weights)
    return first.clip(max=targets - 1) * is_single, width, values
