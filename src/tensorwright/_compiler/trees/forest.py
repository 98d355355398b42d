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


class Forest(NamedTuple):
    dtype: DType
    """Of the features, and of the sums."""
    nodes: Array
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
    features, columns = np.unique(ensemble.features[is_branch], return_inverse=True)
    if features.min(initial=0) < 0:
        raise ModelError(f"it reads feature {features[0]}")
    if ((ensemble.targets < 0) | (ensemble.targets >= targets)).any():
        raise ModelError(f"a vote is for none of its {targets} targets")
    nodes = _order_tests(ensemble, dtype)
    nodes["column"][is_branch] = columns
    nodes = _with_set_tests(nodes, ensemble, dtype)
    levels = _levels(nodes)
    first_targets, width, values = _lay_out_votes(nodes, levels, ensemble, targets, aggregate)
    return Forest(
        dtype, nodes, levels, features, ensemble.roots, first_targets, width, values.astype(dtype)
    )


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


def _with_set_tests(nodes: Array, ensemble: Ensemble, dtype: DType) -> Array:
    """A test of equality or membership becomes a chain of tests for one key, which all go right."""
    modes = ensemble.modes
    single, listed = (
        np.flatnonzero(np.isin(modes, x)) for x in ([reading.EQ, reading.NEQ], [reading.MEMBER])
    )
    if not len(testers := np.append(single, listed)):
        return nodes
    ends = np.isnan(ensemble.members)
    set_of = np.cumsum(ends) - ends
    # An empty set keeps its ending, which no key equals.
    kept = (~ends | np.append(True, ends)[:-1]) & (set_of < len(listed))
    floor, is_exact = floor_keys(
        np.append(ensemble.thresholds[single], ensemble.members[kept]), dtype
    )
    floor[~is_exact] = np.iinfo(floor.dtype).max
    for_nan = testers[ensemble.nan_is_true[testers] != (modes[testers] == reading.NEQ)]
    owners = np.concatenate([single, listed[set_of[kept]], for_nan])
    order = np.argsort(owners, kind="stable")
    owners, tests = owners[order], nodes[owners[order]]
    tests["low"], tests["span"] = np.pad(floor, (0, len(for_nan)))[order], 0
    follows = np.append(False, owners[1:] == owners[:-1])
    places = np.where(follows, len(nodes) + np.cumsum(follows) - 1, owners)
    tests["left"][:-1][follows[1:]] = places[follows]
    nodes = np.append(nodes, tests[follows])
    nodes[places] = tests
    return nodes


def _levels(nodes: Array) -> list[Array]:
    is_branch = ~is_leaf(nodes)
    parents = sum(np.bincount(nodes[x][is_branch], minlength=len(nodes)) for x in ("left", "right"))
    assert isinstance(parents, np.ndarray)
    levels = [np.flatnonzero(parents == 0)]
    while len(branches := levels[-1][is_branch[levels[-1]]]):
        children, counts = np.unique(
            [nodes[x][branches] for x in ("left", "right")], return_counts=True
        )
        parents[children] -= counts
        levels.append(children[parents[children] == 0])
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
    for level in reversed(levels):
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
