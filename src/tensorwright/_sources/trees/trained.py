"""`Trained`: a model in one plain form, whichever library made it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tensorwright._base.errors import ModelError
from tensorwright._sources.trees.columns import Column, Step
from tensorwright._tensor.incoming import Array

MOST_FEATURES = 1 << 20
MOST_TARGETS = 1 << 16


class Sets(NamedTuple):
    """The branches that test for membership, the size of each one's set, and the sets in turn."""

    branches: Array = np.zeros(0, int)
    sizes: Array = np.zeros(0, int)
    members: Array = np.zeros(0, int)

    @property
    def owners(self) -> Array:
        """Each member's branch."""
        return self.branches.repeat(self.sizes)

    def picked(self, chosen: Array) -> Sets:
        """The sets at some positions, in that order."""
        if np.array_equal(chosen, np.arange(len(self.sizes))):
            return self
        sizes = self.sizes[chosen]
        moves = (starts_of(self.sizes)[chosen] - starts_of(sizes)).repeat(sizes)
        return Sets(self.branches[chosen], sizes, self.members[np.arange(len(moves)) + moves])


class LinearLeaves(NamedTuple):
    """Each node's constant, and its terms. A leaf gives its plain value if a term is missing."""

    constants: Array
    columns: Array
    """`[nodes, terms]`, padded with -1."""
    slopes: Array


@dataclass(frozen=True)
class Trees:
    """Each array after `roots` has an entry for each node of each tree.

    A row goes left if its column is at most the threshold or, at a branch of `sets`, if it is a
    member. Comparisons are in float64.
    """

    roots: Array
    left: Array
    """-1 at a leaf."""
    right: Array
    columns: Array
    thresholds: Array
    missing_goes_left: Array
    covers: Array
    """How much of the training data came here."""
    values: Array
    """`[nodes, width]`. Either the width is 1, or a leaf has a value for every target."""
    targets: Array
    """The target that a single value is for."""
    sets: Sets = field(default_factory=Sets)
    linear: LinearLeaves | None = None

    def checked(self, columns: int, targets: int) -> Trees:
        """The trees without the nodes that pruning left behind, or `ModelError`."""
        count, is_branch = len(self.left), self.left >= 0
        arrays = self.right, self.columns, self.thresholds, self.missing_goes_left, self.covers
        if {len(x) for x in (*arrays, self.values, self.targets)} != {count}:
            raise ModelError("It is damaged: a tree's lists differ in length.")
        if not len(self.roots):
            raise ModelError("It has no trees. Train it for at least one round.")
        is_reached, level, visits = np.zeros(count, bool), self.roots, 0
        while len(level) and visits <= count:
            _check_range(level, count, "node")
            is_reached[level], visits = True, visits + len(level)
            level = level[is_branch[level]]
            level = np.concatenate([self.left[level], self.right[level]])
        if visits != is_reached.sum():
            raise ModelError("It is damaged: two branches lead to one node.")
        trees = self if visits == count else self._only(is_reached)
        _check_range(trees.columns[trees.left >= 0], columns, "feature")
        _check_range(trees.targets, targets, "target")
        if trees.values.shape[1] not in (1, targets):
            raise ModelError(f"It is damaged: its leaves do not hold {targets} values.")
        if trees.linear:
            _check_range(trees.linear.columns + 1, columns + 1, "feature")
        return trees

    def _only(self, is_kept: Array) -> Trees:
        places = np.cumsum(is_kept) - 1
        sets = self.sets.picked(np.flatnonzero(is_kept[self.sets.branches]))
        left, right = (
            np.where(self.left[is_kept] < 0, -1, places.take(side[is_kept], mode="clip"))
            for side in (self.left, self.right)
        )
        arrays = self.columns, self.thresholds, self.missing_goes_left, self.covers
        columns, thresholds, missing_goes_left, covers = (x[is_kept] for x in arrays)
        return Trees(
            places[self.roots],
            left,
            right,
            columns,
            thresholds,
            missing_goes_left,
            covers,
            self.values[is_kept],
            self.targets[is_kept],
            sets._replace(branches=places[sets.branches]),
            self.linear and LinearLeaves(*(x[is_kept] for x in self.linear)),
        )

    def mirrored(self, branches: Array) -> Trees:
        """The same trees, with the sides of some branches exchanged, for missing values too."""
        left, right, missing = self.left.copy(), self.right.copy(), self.missing_goes_left.copy()
        left[branches], right[branches] = self.right[branches], self.left[branches]
        missing[branches] = ~missing[branches]
        return replace(self, left=left, right=right, missing_goes_left=missing)


@dataclass(frozen=True)
class Trained:
    """A row's raw scores are `sum(leaves or terms) / divisor + base`, and `link` finishes them."""

    names: Sequence[str] | int
    """The features' names or, for an unnamed array, their number."""
    columns: Sequence[Column]
    body: Trees | Array
    """Trees, or a linear model's weights as `[columns, targets]`."""
    base: Array
    link: Sequence[Step] | None = ()
    """`None` for a classifier that gives no probabilities."""
    classes: Sequence[Any] | None = None
    cut: float = 0.0
    """With one score for two classes, the second is chosen above this."""
    is_multilabel: bool = False
    """Whether each target is a yes or a no of its own."""
    divisor: float = 1.0
    tolerance: float = 1e-8
    """How far rounding in the library may take its answers from ours, relative to their size."""
    float32_features: Collection[int] = ()
    """Those that the library must be given as float32, to scale them as it did in training."""

    @property
    def feature_count(self) -> int:
        return self.names if isinstance(self.names, int) else len(self.names)


def plain_columns(count: int) -> list[Column]:
    if not 0 < count <= MOST_FEATURES:
        raise ModelError(f"It has {count:,} features, and 1 to {MOST_FEATURES:,} can be read.")
    return list(map(Column, range(count)))


def checked_targets(count: int) -> int:
    if not 0 < count <= MOST_TARGETS:
        raise ModelError(f"It has {count:,} outputs, and 1 to {MOST_TARGETS:,} can be read.")
    return count


def starts_of(sizes: Array) -> Array:
    """Where each of several runs starts, when they lie end to end."""
    return np.asarray(np.cumsum(sizes) - sizes)


def joined(parts: Iterable[Any], dtype: type) -> Array:
    """Each tree's list, end to end."""
    return np.concatenate([np.zeros(0, dtype), *parts], dtype=dtype, casting="unsafe")


def linked(sizes: Array, left: Array, right: Array) -> tuple[Array, Array, Array]:
    """The roots and children of trees that each number their own nodes, from the root's 0."""
    roots, is_leaf = starts_of(sizes), left < 0
    offsets, limits = np.repeat(roots, sizes), np.repeat(sizes, sizes)
    if (~is_leaf & ((left >= limits) | (right < 0) | (right >= limits))).any() or 0 in sizes:
        raise ModelError("It is damaged: a branch leads out of its tree.")
    return roots, np.where(is_leaf, -1, left + offsets), np.where(is_leaf, -1, right + offsets)


def before_rounding(thresholds: Array) -> Array:
    """The largest float64 that is at most each threshold, once it is rounded to float32."""
    with np.errstate(all="ignore"):
        below = thresholds.astype(np.float32)
        below = np.where(below > thresholds, np.nextafter(below, np.float32(-np.inf)), below)
        # Rounding overflows halfway to the power of two that follows the largest float32.
        low, high = (
            x.astype(float).clip(-(2.0**128), 2.0**128)
            for x in (below, np.nextafter(below, np.float32(np.inf)))
        )
        middle = (low + high) / 2
        bound = np.where(middle.astype(np.float32) == below, middle, np.nextafter(middle, -np.inf))
    return np.where(below == np.inf, np.inf, bound)


def _check_range(numbers: Array, limit: int, noun: str) -> None:
    if numbers.size and not 0 <= numbers.min() <= numbers.max() < limit:
        raise ModelError(f"It is damaged: a tree names a {noun} that does not exist.")
