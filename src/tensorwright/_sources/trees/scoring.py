"""From a trained model's inputs to its outputs, as calls of ONNX operators."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorwright._base.errors import ModelError
from tensorwright._onnx.ensembles import ENSEMBLE
from tensorwright._onnx.types import T
from tensorwright._sources.trees.columns import (
    Category,
    Column,
    Encode,
    Ops,
    Require,
    Step,
    applied,
)
from tensorwright._sources.trees.trained import LinearLeaves, Trained, Trees
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import DataType, Float64, Int64, String

UNNAMED = "features"
_SECOND_AXIS = np.array([1])


class Feature(NamedTuple):
    name: str
    dtype: type[DataType]
    categories: tuple[Category, ...] | None


def features_of(trained: Trained) -> dict[int, Feature]:
    """The features that reach the estimator, by their position in the training data."""
    names, encoders = trained.names, dict[int, dict[Encode, None]]()
    for column in trained.columns:
        found = encoders.setdefault(column.feature, {})
        if column.encoder:
            found[column.encoder] = None
    features = {}
    for at, found in sorted(encoders.items()):
        is_text, needs_int64 = any(x.is_text for x in found), any(x.needs_int64 for x in found)
        features[at] = Feature(
            str(at) if isinstance(names, int) else names[at],
            String if is_text else Int64 if needs_int64 else Float64,
            tuple({key: None for encoder in found for key in encoder.table}) or None,
        )
    if isinstance(names, int):
        if len({feature.dtype for feature in features.values()}) > 1:
            raise ModelError(
                "It was trained on an array that mixes text or very large ids with numbers, and "
                "one input has one type. Train it on a data frame."
            )
        return features
    counts = Counter([*(feature.name for feature in features.values()), ""])
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ModelError(f"Each feature needs a name of its own, and {repeated[0]!r} is not one.")
    return features


def outputs_of(trained: Trained, ops: Ops, inputs: Mapping[str, Any]) -> dict[str, Any]:
    columns = _Columns(trained, ops, inputs)
    if isinstance(trained.body, Trees):
        raw = _sums_of_trees(trained, trained.body, columns, ops)
    else:
        raw = _sums_of_terms(trained, trained.body, columns, ops)
    if trained.divisor != 1:
        raw = ops("Div", raw, trained.divisor)
    if trained.base.any():
        raw = ops("Add", raw, trained.base)
    scores, is_single = applied(trained.link or (), raw, ops), len(trained.base) == 1
    if trained.classes is None:
        return {"prediction": ops("Reshape", scores, np.array([-1])) if is_single else scores}
    if is_single or trained.is_multilabel:
        chosen = ops("Cast", ops("Greater", raw, trained.cut), to=T.INT64)
    else:
        chosen = ops("ArgMax", raw, axis=1, keepdims=0)
    if is_single:
        chosen = ops("Reshape", chosen, np.array([-1]))
    label = chosen if trained.is_multilabel else ops("Gather", labels_of(trained.classes), chosen)
    if trained.link is None:
        return {"label": label}
    if is_single:
        scores = ops("Concat", ops("Sub", 1.0, scores), scores, axis=1)
    return {"label": label, "probabilities": scores}


def labels_of(classes: Sequence[Any]) -> Array:
    """The classes in one of the types that `label` may have."""
    values = [x.item() if isinstance(x, np.generic) else x for x in classes]
    for kind, dtype in ((str, object), (bool, bool), (int, np.int64), (int | float, float)):
        if all(isinstance(value, kind) for value in values):
            return np.array(values, dtype)
    raise ModelError(f"Its classes must be all text or all numbers; got {values!r:.80}.")


class _Columns:
    """The columns' values. Steps that several columns start with are computed once."""

    def __init__(self, trained: Trained, ops: Ops, inputs: Mapping[str, Any]) -> None:
        self._ops, self._inputs, self._features = ops, inputs, features_of(trained)
        self._count = trained.names if isinstance(trained.names, int) else None
        self._known: dict[Column, Any] = {}

    def vector(self, column: Column) -> Any:
        if column not in self._known:
            self._known[column] = self._computed(column)
        return self._known[column]

    def _computed(self, column: Column) -> Any:
        at, steps = column
        if not steps:
            return self._as_number(at, self.given(at))
        before = Column(at, steps[:-1])
        is_encoded = column.encoder and not before.steps
        return steps[-1](self._ops, self.given(at) if is_encoded else self.vector(before))

    def given(self, at: int) -> Any:
        if self._count is None:
            return self._inputs[self._features[at].name]
        return self._ops("Gather", self._inputs[UNNAMED], np.array(at), axis=1)

    def _as_number(self, at: int, x: Any) -> Any:
        name, dtype, _ = self._features[at]
        if dtype is String:
            raise ModelError(f"It reads {name!r} both as text and as a number.")
        return x if dtype is Float64 else self._ops("Cast", x, to=T.DOUBLE)

    def is_whole_input(self, columns: Sequence[Column]) -> bool:
        """Whether the columns are an unnamed array's own, all after the same steps."""
        steps = columns[0].steps
        is_whole = len(columns) == self._count and not any(isinstance(x, Encode) for x in steps)
        return is_whole and all(column == (at, steps) for at, column in enumerate(columns))

    def matrix(self, columns: Sequence[Column]) -> Any:
        """The columns side by side."""
        ops = self._ops
        if self.is_whole_input(columns):
            return applied(columns[0].steps, self._as_number(0, self._inputs[UNNAMED]), ops)
        parts = {x: ops("Unsqueeze", self.vector(x), _SECOND_AXIS) for x in dict.fromkeys(columns)}
        return ops("Concat", *(parts[column] for column in columns), axis=1)


def _sums_of_trees(trained: Trained, trees: Trees, columns: _Columns, ops: Ops) -> Any:
    is_used = np.full(len(trained.columns), columns.is_whole_input(trained.columns))
    is_used[trees.columns[trees.left >= 0]] = True
    if trees.linear:
        is_used[trees.linear.columns[trees.linear.columns >= 0]] = True
    is_used[0] |= not is_used.any()
    used, places = (
        [trained.columns[at] for at in np.flatnonzero(is_used).tolist()],
        np.cumsum(is_used) - 1,
    )
    x, is_leaf = columns.matrix(used), trees.left < 0
    trees = dataclasses.replace(trees, columns=places.take(trees.columns, mode="clip"))
    if trees.values.shape[1] == 1 and not trees.linear:
        return ops(ENSEMBLE, x, trees=trees, targets=len(trained.base), columns=used)
    # Each tree gives the number of its leaf, as a target of its own.
    numbered = dataclasses.replace(
        trees, values=(np.cumsum(is_leaf) - 1.0)[:, None], targets=_tree_numbers(trees)
    )
    leaves = ops(ENSEMBLE, x, trees=numbered, targets=len(trees.roots), columns=used)
    leaves = ops("Cast", leaves, to=T.INT64)
    if trees.linear:
        constants, terms, slopes = (table[is_leaf] for table in trees.linear)
        linear = LinearLeaves(constants, np.where(terms < 0, -1, places[terms]), slopes)
        votes = _linear_votes(linear, trees.values[is_leaf, 0], x, leaves, ops)
        targets = len(trained.base)  # The trees take the targets in turn.
        votes = ops("Reshape", votes, np.array([-1, len(trees.roots) // targets, targets]))
    else:
        votes = ops("Gather", trees.values[is_leaf], leaves)
    return ops("ReduceSum", votes, _SECOND_AXIS, keepdims=0)


def _tree_numbers(trees: Trees) -> Array:
    numbers, level = np.zeros(len(trees.left), int), trees.roots
    numbers[level] = np.arange(len(level))
    while len(level := level[trees.left[level] >= 0]):
        numbers[trees.left[level]] = numbers[trees.right[level]] = numbers[level]
        level = np.concatenate([trees.left[level], trees.right[level]])
    return numbers


def _linear_votes(linear: LinearLeaves, plain: Array, x: Any, leaves: Any, ops: Ops) -> Any:
    """Each tree's vote, `[rows, trees]`."""
    votes, fallback = ops("Gather", linear.constants, leaves), ops("Gather", plain, leaves)
    gaps = None
    for terms, slopes in zip(linear.columns.T, linear.slopes.T, strict=True):
        term = ops("Gather", terms.copy(), leaves)
        value = ops("GatherElements", x, term, axis=1)
        value = ops("Where", ops("Less", term, np.array(0)), 0.0, value)
        votes = ops("Add", votes, ops("Mul", ops("Gather", slopes.copy(), leaves), value))
        gaps = ops("Abs", value) if gaps is None else ops("Add", gaps, ops("Abs", value))
    return votes if gaps is None else ops("Where", ops("IsNaN", gaps), fallback, votes)


def _sums_of_terms(trained: Trained, weights: Array, columns: _Columns, ops: Ops) -> Any:
    """A category's terms come from one table, and columns with like steps share one product."""
    tables: dict[tuple[int, Encode], Array] = {}
    groups: dict[object, list[tuple[Column, Sequence[Step], Array]]] = {}
    for (at, steps), weight in zip(trained.columns, weights, strict=True):
        # Steps up to the last that cannot work on several columns at once stay apart.
        apart = max((n + 1 for n, x in enumerate(steps) if not _is_stackable(x)), default=0)
        if apart == 1 and isinstance(encoder := steps[0], Encode):
            terms = np.outer(applied(steps[1:], np.array(encoder.values, float)), weight)
            tables[at, encoder] = tables.get((at, encoder), 0) + terms
        else:
            member = Column(at, steps[:apart]), steps[apart:], weight
            groups.setdefault(tuple(map(type, steps[apart:])), []).append(member)
    parts = [encoder(ops, columns.given(at), table) for (at, encoder), table in tables.items()]
    for group in groups.values():
        sources, chains, rows = zip(*group, strict=True)
        x = applied(map(_stacked, zip(*chains, strict=True)), columns.matrix(sources), ops)
        parts.append(ops("MatMul", x, np.array(rows)))
    total = parts[0]
    for part in parts[1:]:
        total = ops("Add", total, part)
    return total


def _is_stackable(step: Step) -> bool:
    return dataclasses.is_dataclass(step) and not isinstance(step, Encode | Require)


def _stacked(steps: Sequence[Any]) -> Step:
    """One step whose numbers are vectors, with an entry for each column."""
    fields = zip(*map(dataclasses.astuple, steps), strict=True)
    step: Step = type(steps[0])(*(np.array(values, float) for values in fields))
    return step
