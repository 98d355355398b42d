"""Comparing what we read of a live object with that object's own answers.

A later release of its library may change what a field means, and nothing else would show it.
"""

from __future__ import annotations

import importlib
import importlib.util
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorwright._base.errors import ModelError
from tensorwright._onnx.ensembles import ENSEMBLE
from tensorwright._sources.trees.columns import Column, Encode, Require, Swap, applied, in_numpy
from tensorwright._sources.trees.scoring import UNNAMED, Feature, features_of, outputs_of
from tensorwright._sources.trees.trained import Trained, Trees
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import Float64, String

_ROWS, _MOST_CELLS = 400, 1 << 22
_LARGEST = 1e30
"""Libraries refuse a number that overflows float32, as a larger one might once it is scaled."""


def check(trained: Trained, predict: Callable[[Any], Mapping[str, Any]]) -> None:
    """Raise `ModelError` unless `predict` agrees on generated rows. `trained` has been folded."""
    features, random = features_of(trained), np.random.default_rng(0)
    readers: dict[int, list[int]] = {at: [] for at in features}
    for number, column in enumerate(trained.columns):
        readers[column.feature].append(number)
    edges = _edges(trained)
    probes = {
        at: _probes(features[at], [(trained.columns[n], edges.get(n)) for n in numbers], random)
        for at, numbers in readers.items()
    }
    for at in probes.keys() & trained.float32_features:
        if features[at].dtype is Float64:
            probes[at] = probes[at].astype(np.float32).astype(float)
    most = max(len(feature.categories or ()) + 2 for feature in features.values())
    rows = max(min(max(_ROWS, most), _MOST_CELLS // len(trained.columns)), 16)
    values = {at: random.permutation(np.resize(found, rows)) for at, found in probes.items()}
    if isinstance(trained.names, int):
        filler = next(iter(values.values()))
        given = np.column_stack([values.get(at, filler) for at in range(trained.names)])
        inputs = {UNNAMED: given}
    else:
        inputs = {features[at].name: column for at, column in values.items()}
    ours = outputs_of(trained, _computed, inputs)
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # Such as for the unknown categories.
            theirs = predict(_table(trained, values, rows))
    except Exception as error:
        raise ModelError(
            f"Its own predict failed on the rows that check our reading of it: {error}"
        ) from error
    for name, wanted in theirs.items():
        if (row := _first_difference(trained, name, ours, np.asarray(wanted))) is not None:
            cells = {features[at].name: column.item(row) for at, column in values.items()}
            raise ModelError(
                f"It gives {name} {np.asarray(wanted)[row]} where our reading of it gives "
                f"{ours[name][row]}, for the row {cells!r:.400}. Its library's release may be "
                "newer than this one of Tensorwright: upgrade Tensorwright."
            )


def _edges(trained: Trained) -> dict[int, Array]:
    """Each column's thresholds and members."""
    trees = trained.body
    if not isinstance(trees, Trees):
        return {}
    branches = np.flatnonzero(trees.left >= 0)
    columns = trees.columns[np.append(branches, trees.sets.owners)]
    edges = np.append(trees.thresholds[branches], trees.sets.members)
    order = np.argsort(columns, kind="stable")
    used, starts = np.unique(columns[order], return_index=True)
    return dict(zip(used.tolist(), np.split(edges[order], starts[1:]), strict=False))


def _probes(
    feature: Feature, readers: Sequence[tuple[Column, Array | None]], random: np.random.Generator
) -> Array:
    """Values to try for one feature, the most telling first. None is one that we refuse."""
    known = list(feature.categories or ())
    if feature.dtype is String:
        probes = np.array([*known, "", "an unknown category"], object)
    elif known:
        missing = [math.nan] if feature.dtype is Float64 else []
        probes = np.array([*known, *missing, max(known) + 1], feature.dtype.numpy)  # type: ignore[operator]
    else:
        edges = np.concatenate([np.zeros(1), *(x for _, x in readers if x is not None)])
        edges = random.choice(edges[np.abs(edges) < _LARGEST], _ROWS // 4)
        swapped = [x.old for column, _ in readers for x in column.steps if isinstance(x, Swap)]
        special = np.resize([math.nan, 0.0, *swapped], _ROWS // 10)
        others = random.normal(size=_ROWS // 10) * 3
        probes = np.concatenate([special, others, edges, np.nextafter(edges, np.inf), edges - 0.5])
    for steps in dict.fromkeys(_up_to_last_refusal(column) for column, _ in readers):
        if not _is_taken(steps, probes):
            refusing = steps[0] if len(steps) == 1 else None
            if isinstance(refusing, Encode):
                kept = [
                    refusing.get(math.nan if x == "" else x) is not None for x in probes.tolist()
                ]
            elif isinstance(refusing, Require):
                kept = (probes == probes).tolist()
            else:
                kept = [_is_taken(steps, probes[at : at + 1]) for at in range(len(probes))]
            probes = probes[kept]
    if not len(probes):
        raise ModelError(f"No value was found that its steps take for {feature.name!r}.")
    return probes


def _up_to_last_refusal(column: Column) -> tuple[Any, ...]:
    ends = (at + 1 for at, x in enumerate(column.steps) if isinstance(x, Encode | Require))
    return column.steps[: max(ends, default=0)]


def _is_taken(steps: Sequence[Any], values: Array) -> bool:
    try:
        applied(steps, values)
    except IndexError:
        return False
    return True


def _table(trained: Trained, values: Mapping[int, Array], rows: int) -> Any:
    """The rows as the library wants them. A feature that a pipeline drops is all zeros."""
    encoders = {x.feature: x.encoder for x in trained.columns if x.encoder}
    columns: list[Any] = [values.get(at, np.zeros(rows)) for at in range(trained.feature_count)]
    for at, column in enumerate(columns):
        is_narrow = at in trained.float32_features or (
            trained.float32_features and at not in values
        )
        if is_narrow and column.dtype == float:
            columns[at] = column.astype(np.float32)
    for at, encoder in encoders.items():
        if encoder.is_text:
            columns[at] = np.where(columns[at] == "", np.array(encoder.blank, object), columns[at])
    names = range(trained.names) if isinstance(trained.names, int) else trained.names
    needs_frame = not isinstance(trained.names, int) or any(
        x.pandas_type for x in encoders.values()
    )
    if not (needs_frame and importlib.util.find_spec("pandas")):
        if needs_frame and importlib.util.find_spec("polars"):
            lists = {name: x.tolist() for name, x in zip(names, columns, strict=True)}
            return importlib.import_module("polars").DataFrame(lists, strict=False)
        return np.column_stack(columns)
    pandas = importlib.import_module("pandas")
    series = [pandas.Series(column, dtype=column.dtype) for column in columns]
    for at, encoder in encoders.items():
        if encoder.pandas_type:
            seen = dict.fromkeys([*encoder.table, *(x for x in columns[at].tolist() if x == x)])
            is_plain = len(seen) == len(encoder.table)
            categories = pandas.Index(seen, encoder.pandas_type if is_plain else object)
            codes = {category: code for code, category in enumerate(seen)}
            found = [codes.get(x, -1) for x in columns[at].tolist()]
            series[at] = pandas.Categorical.from_codes(found, categories)
    return pandas.DataFrame(dict(zip(names, series, strict=True)))


def _computed(op_type: str, *operands: Any, **attributes: Any) -> Array:
    if op_type == ENSEMBLE:
        return _walked(attributes["trees"], attributes["targets"], operands[0])
    if op_type == "MatMul":
        return np.asarray(operands[0] @ operands[1])
    return in_numpy(op_type, *operands, **attributes)


def _walked(trees: Trees, targets: int, x: Array) -> Array:
    """Every row down every tree, a level at a time."""
    rows = np.repeat(np.arange(len(x)), len(trees.roots))
    nodes, sums = np.tile(trees.roots, len(x)), np.zeros(len(x) * targets)
    is_set = np.zeros(len(trees.left), bool)
    is_set[trees.sets.branches] = True
    members, ranks = np.unique(np.append(trees.sets.members, np.nan), return_inverse=True)
    pairs = np.sort(np.append(trees.sets.owners * len(members) + ranks[:-1], -1))
    while len(nodes):
        is_leaf = trees.left[nodes] < 0
        ends = nodes[is_leaf]
        places = rows[is_leaf] * targets + trees.targets[ends]
        sums += np.bincount(places, trees.values[ends, 0], len(sums))
        rows, nodes = rows[~is_leaf], nodes[~is_leaf]
        value, at = x[rows, trees.columns[nodes]], np.flatnonzero(is_set[nodes])
        passes, rank = value <= trees.thresholds[nodes], members.searchsorted(value[at])
        pair = nodes[at] * len(members) + rank
        is_listed = pairs.take(pairs.searchsorted(pair), mode="clip") == pair
        passes[at] = is_listed & (members[rank] == value[at])
        passes = np.where(np.isnan(value), trees.missing_goes_left[nodes], passes)
        nodes = np.where(passes, trees.left[nodes], trees.right[nodes])
    return sums.reshape(len(x), targets)


def _first_difference(
    trained: Trained, name: str, ours: Mapping[str, Array], wanted: Array
) -> int | None:
    found = ours[name]
    if wanted.size != found.size:
        return 0
    found, wanted = found.reshape(len(found), -1), wanted.reshape(len(found), -1)
    if name == "label":
        agrees = found == wanted
        if (shares := ours.get("probabilities")) is not None:  # Rounding may break a tie.
            margins = shares - 0.5 if trained.is_multilabel else np.diff(np.sort(shares)[:, -2:])
            agrees |= np.abs(margins) < 4 * trained.tolerance
    else:
        sizes = np.abs(found[np.isfinite(found)])
        typical = np.quantile(sizes, 0.9) if len(sizes) else 0.0
        margin = trained.tolerance * typical + np.finfo(np.float32).tiny
        agrees = np.isclose(wanted, found, trained.tolerance, margin, equal_nan=True)
    return None if agrees.all() else int(np.argmin(agrees.all(axis=1)))
