"""Whether each scaler in front of trees was trained in float32, so that it rounds as it did then.

scikit-learn scales in the type of its data. A threshold may be a scaled training value, so the
last bit decides the branch of every row that has that value. Most steps record their type.
`StandardScaler` does not, but the thresholds behind it were made of its results, and show it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tensorwright._sources.trees.columns import Column, Fill, Scale, applied
from tensorwright._sources.trees.folding import last_passing
from tensorwright._sources.trees.trained import Trained, Trees
from tensorwright._tensor.incoming import Array

Evidence: TypeAlias = Callable[[Scale, Array], float]
"""From a column's distinct thresholds, roughly the log of the odds that it was float32."""

_ENOUGH = 3.0
_MOST_THRESHOLDS, _MOST_COLUMNS = 64, 64
_DIGITS = 5
"""A number with no more digits than this is round: few thresholds come from one by chance."""
_GRIDS = np.array([*range(1, 366), 1000, 10_000])
"""How many values a discrete feature may have in each unit, as tenths have 10 and pixels 255."""


def settled(trained: Trained, estimator: Any) -> Trained:
    """The model with plain arithmetic in place of each `Scale`."""
    narrow, features = set[int](), set[int]()
    if isinstance(trained.body, Trees):
        narrow, features = _in_float32(trained, trained.body, _evidence(estimator))

    def plain(step: Any) -> Any:
        if not isinstance(step, Scale):
            return [step]
        return step.in_float32 if id(step.scaler) in narrow else step.in_float64

    columns = [
        Column(at, tuple(x for step in steps for x in plain(step))) for at, steps in trained.columns
    ]
    return replace(trained, columns=columns, float32_features=features)


def _in_float32(trained: Trained, trees: Trees, evidence: Evidence) -> tuple[set[int], set[int]]:
    """The ids of the scalers that had float32 data, and the features that were float32."""
    uses: dict[int, list[tuple[int, Scale]]] = {}
    features = set()
    for number, (at, steps) in enumerate(trained.columns):
        for step in steps:
            if isinstance(step, Scale):
                uses.setdefault(id(step.scaler), []).append((number, step))
            elif isinstance(step, Fill) and step.was_float32:
                features.add(at)
    read = {key: {trained.columns[n].feature for n, _ in found} for key, found in uses.items()}
    narrow = set()
    for key, found in uses.items():
        is_narrow = found[0][1].was_float32
        if is_narrow is None:
            is_narrow = sum(evidence(*x) for x in _thresholds(trained, trees, found)) > _ENOUGH
        if is_narrow:
            narrow.add(key)
            features |= read[key]
    if features and isinstance(trained.names, int):  # An array has one type.
        features = set(range(trained.names))
    for key, found in uses.items():
        scale = found[0][1]
        has_no_codes = len(found) == scale.width  # An encoder's are float64.
        if scale.was_float32 is None and has_no_codes and read[key] <= features:
            narrow.add(key)
    return narrow, features if narrow else set()


def _thresholds(
    trained: Trained, trees: Trees, uses: list[tuple[int, Scale]]
) -> Iterator[tuple[Scale, Array]]:
    """A sample of those that test a scaler's results, from the columns that are tested most."""
    sizes = np.abs(trees.thresholds)
    is_usual = (trees.left >= 0) & (sizes > 1e-30) & (sizes < 1e30)  # Others mark zero or NaN.
    columns, thresholds = trees.columns[is_usual], trees.thresholds[is_usual]
    counts = np.bincount(columns, minlength=len(trained.columns))
    for number, scale in sorted(uses, key=lambda use: -counts[use[0]])[:_MOST_COLUMNS]:
        if counts[number]:
            found = np.unique(thresholds[columns == number])
            yield (
                _onward(scale, trained.columns[number]),
                found[:: 1 + len(found) // _MOST_THRESHOLDS],
            )


def _onward(first: Scale, column: Column) -> Scale:
    """One scaler and all after it, as one."""
    scales = [x for x in column.steps[column.steps.index(first) :] if isinstance(x, Scale)]
    return replace(
        first,
        in_float64=tuple(step for x in scales for step in x.in_float64),
        in_float32=tuple(step for x in scales for step in x.in_float32),
    )


def _evidence(estimator: Any) -> Evidence:
    """Each library places its thresholds in its own way."""
    kind = f"{type(estimator).__module__}.{type(estimator).__name__}"
    if kind.startswith("lightgbm") or "HistGradientBoosting" in kind:
        return _of_unrounded
    if kind.startswith("sklearn"):
        return partial(_of_midpoints, rounds_down=True)
    if not kind.startswith("xgboost"):
        return _of_midpoints
    weigh = _of_midpoints if estimator.tree_method == "exact" else _of_values
    return lambda scale, thresholds: weigh(scale, np.nextafter(thresholds, np.inf))  # It tests <.


def _of_unrounded(scale: Scale, thresholds: Array) -> float:
    """A float64 between two float32s ends in zero bits, after which LightGBM adds one."""
    is_short = ((thresholds.view(np.int64) + 1) & 0xFFFF) <= 2
    # Numbers that the scaler leaves short in either type, as it may 0 and 1, tell nothing.
    is_telling = (applied(scale.in_float64, np.arange(2.0)).view(np.int64) & 0xFFFF).any()
    return float(np.where(is_short, 4, -4).sum()) if is_telling else 0.0


def _of_values(scale: Scale, thresholds: Array) -> float:
    """Each threshold is a scaled training value.

    Float32 arithmetic can give only some results, and a round number gives one in each type.
    """
    cuts = thresholds.astype(np.float32)
    near = (cuts[:, None] + np.spacing(cuts)[:, None] * np.arange(-8, 9)).ravel()
    is_possible = applied(scale.in_float32, last_passing(scale.in_float32, near)) == near
    is_possible = is_possible.reshape(len(cuts), -1)
    values = _round_numbers(scale, cuts)
    narrow, wide = (
        _scaled(steps, values) == cuts for steps in (scale.in_float32, scale.in_float64)
    )
    surprise = is_possible[:, 8] / is_possible.mean(axis=1).clip(0.01)
    # The small constant is for the cuts past all values, which split off the missing ones.
    return float(np.log((0.05 + surprise + 100 * narrow) / (1.05 + 100 * wide)).sum())


def _of_midpoints(scale: Scale, thresholds: Array, *, rounds_down: bool = False) -> float:
    """Each threshold is halfway between two scaled values, which may be neighbours on a grid."""
    cuts = thresholds.astype(np.float32)
    sums = 2 * last_passing(scale.in_float64, cuts.astype(float))
    places = np.outer(_GRIDS, sums)
    fits = np.mean(np.abs(places - np.rint(places)) < 0.02, axis=1) > 0.8
    if not fits.any():
        return 0.0
    per_unit, steps = _GRIDS[fits.argmax()], np.rint(places[fits.argmax()])
    below = (steps - 1) // 2

    def matches(arithmetic: Any) -> int:
        middle = sum(_scaled(arithmetic, x / per_unit) for x in (below, steps - below)) / 2
        rounded = np.asarray(middle, np.float32)
        if rounds_down:
            rounded = np.where(rounded > middle, np.nextafter(rounded, -np.inf), rounded)
        return int(np.sum(rounded == cuts))

    return float(matches(scale.in_float32) - matches(scale.in_float64))


def _round_numbers(scale: Scale, cuts: Array) -> Array:
    """The round number nearest to each one's source. Next to the spread, a tiny one is zero."""
    sources = last_passing(scale.in_float64, cuts.astype(float))
    is_zero = np.abs(cuts - applied(scale.in_float64, np.zeros(1))) < 1e-5
    rounded = [float(f"{x:.{_DIGITS}g}") if abs(x) < 10**_DIGITS else np.rint(x) for x in sources]
    return np.where(is_zero, 0.0, rounded)


def _scaled(steps: Any, values: Array) -> Array:
    """As a library that compares in float32 sees them."""
    return np.asarray(applied(steps, values), np.float32).astype(float)
