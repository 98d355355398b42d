"""Moving imputers, scalers and one-hot columns into the trees, exactly.

A tree only compares. So a step that keeps numbers in order can be left out, if each threshold is
moved to the last input that passed it, and a test of a one-hot column is a test of the category.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorwright._sources.trees.columns import Column, Encode, Indicate, Monotone, Step, applied
from tensorwright._sources.trees.trained import Sets, Trained, Trees
from tensorwright._tensor.incoming import Array


def folded(trained: Trained) -> Trained:
    """The same model, with as few steps in its columns as the trees allow."""
    trees = trained.body
    if not isinstance(trees, Trees) or not any(map(_kept_steps_differ, trained.columns)):
        return trained
    # Sets and linear leaves need their columns' true values.
    exact = {*trees.columns[trees.sets.branches].tolist()}
    if trees.linear:
        exact.update(np.unique(trees.linear.columns).tolist())
    branches = np.flatnonzero(trees.left >= 0)
    branches = branches[np.argsort(trees.columns[branches], kind="stable")]
    used, starts = np.unique(trees.columns[branches], return_index=True)
    columns, thresholds = list(trained.columns), trees.thresholds.copy()
    missing_goes_left, members = trees.missing_goes_left.copy(), np.full(len(thresholds), np.nan)
    is_mirrored = np.zeros(len(thresholds), bool)
    for number, at in zip(used.tolist(), np.split(branches, starts[1:]), strict=False):
        feature, steps = columns[number]
        kept = _kept_steps(steps)
        if number in exact or kept == len(steps):
            continue
        columns[number], first, rest = Column(feature, steps[:kept]), steps[kept], steps[kept:]
        if isinstance(first, Indicate):
            hot, cold = (_goes_left(trees, at, rest, x) for x in (first.value, np.nan))
            members[at[hot != cold]], is_mirrored[at] = first.value, cold & ~hot
            # Where both go one way, no number or every number is at most the threshold.
            thresholds[at], missing_goes_left[at] = np.where(cold, np.inf, np.nan), cold
        else:
            distinct, places = np.unique(thresholds[at], return_inverse=True)
            thresholds[at] = last_passing(rest, distinct)[places]
            missing_goes_left[at] = _goes_left(trees, at, rest, np.nan)
    new = np.flatnonzero(~np.isnan(members))
    sets = Sets(*map(np.append, trees.sets, (new, np.ones(len(new), int), members[new])))
    trees = replace(trees, thresholds=thresholds, missing_goes_left=missing_goes_left, sets=sets)
    return replace(trained, columns=columns, body=trees.mirrored(np.flatnonzero(is_mirrored)))


def _kept_steps_differ(column: Column) -> bool:
    return _kept_steps(column.steps) < len(column.steps)


def _kept_steps(steps: Sequence[Step]) -> int:
    """How many of a column's first steps must still be computed."""
    for at in range(1, len(steps)):
        is_one_hot = isinstance(steps[at - 1], Encode) and isinstance(steps[at], Indicate)
        if is_one_hot and not any(isinstance(step, Encode) for step in steps[at:]):
            return at
    return max((at + 1 for at, x in enumerate(steps) if not isinstance(x, Monotone)), default=0)


def _goes_left(trees: Trees, branches: Array, steps: Sequence[Step], value: float) -> Array:
    [seen] = applied(steps, np.array([value]))
    return trees.missing_goes_left[branches] if seen != seen else seen <= trees.thresholds[branches]


def last_passing(steps: Sequence[Step], thresholds: Array) -> Array:
    """For each threshold, the largest `x` that the steps leave at or below it, or NaN for none.

    It is found one bit at a time, among the floats numbered in their order.
    """
    infinity = np.array(np.inf).view(np.uint64)

    def number(ranks: Array) -> Array:
        """Rank 0 is minus infinity."""
        sizes = np.where(ranks < infinity, infinity - ranks, ranks - infinity).view(float)
        return np.where(ranks < infinity, -sizes, sizes)

    ranks = np.zeros(len(thresholds), np.uint64)
    for bit in reversed(range(64)):
        tried = np.minimum(ranks | np.uint64(1 << bit), infinity * np.uint64(2))
        ranks = np.where(applied(steps, number(tried)) <= thresholds, tried, ranks)
    return np.where(applied(steps, number(ranks)) <= thresholds, number(ranks), np.nan)
