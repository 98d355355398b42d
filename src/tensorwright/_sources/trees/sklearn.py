"""scikit-learn's trees, forests, boosting and linear models."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorwright._base.errors import ModelError
from tensorwright._sources.trees import links
from tensorwright._sources.trees.columns import Add, Clip, Column, Multiply, Step
from tensorwright._sources.trees.trained import (
    Sets,
    Trained,
    Trees,
    before_rounding,
    joined,
    linked,
    plain_columns,
)
from tensorwright._sources.trees.transformers import as_accepted, transformed
from tensorwright._tensor.incoming import Array

_LINKS: dict[str, tuple[Step, ...]] = {
    "IdentityLink": (),
    "LogLink": (links.exp,),
    "LogitLink": (links.sigmoid,),
    "HalfLogitLink": (Multiply(2.0), links.sigmoid),
    "MultinomialLogit": (links.softmax,),
}
_LINEAR = ("sklearn.linear_model.", "sklearn.svm._classes.Linear")


def read_object(estimator: Any) -> Trained:
    kind = type(estimator)
    family = kind.__name__.removesuffix("Classifier").removesuffix("Regressor")
    is_linear = f"{kind.__module__}.{kind.__name__}".startswith(_LINEAR)
    read = _linear if is_linear and hasattr(estimator, "coef_") else _READERS.get(family)
    if read is None:
        raise ModelError(
            f"{kind.__name__} is not supported. Of scikit-learn's models, its trees, forests, "
            "gradient boosting and linear models are."
        )
    classes = getattr(estimator, "classes_", None)
    if isinstance(classes, list):
        raise ModelError(f"A {kind.__name__} with several outputs is not supported.")
    trained = read(estimator)
    trained = replace(trained, columns=as_accepted(estimator, trained.columns))
    return trained if classes is None else replace(trained, classes=list(classes))


def names_of(estimator: Any) -> list[str] | int:
    names = getattr(estimator, "feature_names_in_", None)
    return int(estimator.n_features_in_) if names is None else [str(name) for name in names]


def _columns(estimator: Any) -> list[Column]:
    return plain_columns(estimator.n_features_in_)


def _link(loss: Any) -> tuple[Step, ...]:
    if (name := type(loss.link).__name__) not in _LINKS:
        raise ModelError(f"Its loss has the link {name}, which is not supported.")
    return _LINKS[name]


def _decision_trees(members: Sequence[Any], values: Sequence[Array], targets: int = 1) -> Trees:
    """They round a row to float32, and compare that with a float64."""
    trees = [member.tree_ for member in members]
    sizes = np.array([tree.node_count for tree in trees])

    def field(name: str, dtype: type) -> Array:
        return joined((getattr(tree, name) for tree in trees), dtype)

    return Trees(
        *linked(sizes, field("children_left", int), field("children_right", int)),
        field("feature", int),
        before_rounding(field("threshold", float)),
        field("missing_go_to_left", bool),
        field("weighted_n_node_samples", float),
        np.concatenate(values),
        np.repeat(np.arange(len(trees)) % targets, sizes),
    )


def _forest(estimator: Any) -> Trained:
    """A single tree is a forest of one. With two classes, the second's share is enough."""
    members = getattr(estimator, "estimators_", [estimator])
    values = [member.tree_.value.reshape(member.tree_.node_count, -1) for member in members]
    if hasattr(estimator, "classes_"):
        if len(estimator.classes_) < 2:
            raise ModelError("It was trained on only one class.")
        values = [shares[:, 1:] if shares.shape[1] == 2 else shares for shares in values]
    trees, base = _decision_trees(members, values), np.zeros(values[0].shape[1])
    columns = _columns(estimator)
    return Trained(names_of(estimator), columns, trees, base, cut=0.5, divisor=float(len(members)))


def _gradient_boosting(estimator: Any) -> Trained:
    if estimator.init not in (None, "zero"):
        raise ModelError(f"It starts from a model of its own, {type(estimator.init).__name__}.")
    members, targets = estimator.estimators_.ravel(), estimator.estimators_.shape[1]
    values = [member.tree_.value[:, 0] * estimator.learning_rate for member in members]
    [base] = estimator._raw_predict_init(np.zeros((1, estimator.n_features_in_), np.float32))
    return Trained(
        names_of(estimator),
        _columns(estimator),
        _decision_trees(members, values, targets),
        base,
        _link(estimator._loss),
        cut=-float(np.finfo(float).tiny),  # A score of exactly 0 is the second class.
    )


def _histogram_boosting(estimator: Any) -> Trained:
    """With categories, it encodes them itself and puts their columns first."""
    predictors = [predictor for stage in estimator._predictors for predictor in stage]
    nodes = np.concatenate([predictor.nodes for predictor in predictors])
    sizes, is_leaf = np.array([len(x.nodes) for x in predictors]), nodes["is_leaf"] != 0
    tested, order = nodes["feature_idx"].astype(int), np.arange(estimator.n_features_in_)
    columns, sets = _columns(estimator), Sets()
    if estimator._preprocessor is not None:
        order = np.argsort(~estimator.is_categorical_, kind="stable")
        places = np.flatnonzero(estimator.is_categorical_).tolist()
        encoder = estimator._preprocessor.named_transformers_["encoder"]
        for at, column in zip(
            places, transformed(encoder, [columns[x] for x in places]), strict=True
        ):
            columns[at] = column
        branches = np.flatnonzero((nodes["is_categorical"] != 0) & ~is_leaf)
        tables = [predictor.raw_left_cat_bitsets for predictor in predictors]
        firsts = np.repeat(np.cumsum([0, *map(len, tables[:-1])]), sizes)
        words = np.concatenate(tables)[(firsts + nodes["bitset_idx"])[branches]].astype("<u4")
        bits = np.unpackbits(words.view(np.uint8), 1, bitorder="little")
        sets = Sets(branches, np.count_nonzero(bits, axis=1), bits.nonzero()[1])
    base = np.ravel(estimator._baseline_prediction).astype(float)
    left = np.where(is_leaf, -1, nodes["left"].astype(int))
    trees = Trees(
        *linked(sizes, left, nodes["right"].astype(int)),
        order[tested],
        nodes["num_threshold"].astype(float),
        nodes["missing_go_to_left"] != 0,
        nodes["count"].astype(float),
        nodes["value"].astype(float)[:, None],
        np.repeat(np.arange(len(sizes)) % len(base), sizes),
        sets,
    )
    return Trained(names_of(estimator), columns, trees, base, _link(estimator._loss))


def _linear(estimator: Any) -> Trained:
    slopes = estimator.coef_.toarray() if hasattr(estimator.coef_, "toarray") else estimator.coef_
    weights = np.array(slopes, float, ndmin=2).T
    targets = weights.shape[1]
    base = np.broadcast_to(np.ravel(estimator.intercept_).astype(float), targets)
    link: Sequence[Step] | None = ()
    if hasattr(estimator, "_base_loss"):
        link = _link(estimator._base_loss)
    elif hasattr(estimator, "classes_"):
        link = _probabilities(estimator, targets)
    return Trained(names_of(estimator), _columns(estimator), weights, base, link, tolerance=1e-6)


def _probabilities(estimator: Any, targets: int) -> Sequence[Step] | None:
    """A linear classifier's link, if it has one."""
    if not hasattr(estimator, "predict_proba"):
        return None
    each: list[Step] = [links.sigmoid]
    if getattr(estimator, "loss", None) == "modified_huber":
        each = [Clip(-1.0, 1.0), Add(1.0), Multiply(0.5)]
    if targets == 1:
        return each
    is_one_against_all = (
        not type(estimator).__name__.startswith("LogisticRegression")
        or getattr(estimator, "multi_class", None) == "ovr"
        or estimator.solver == "liblinear"
    )
    return [*each, links.normalized] if is_one_against_all else [links.softmax]


_READERS: dict[str, Callable[[Any], Trained]] = {
    **dict.fromkeys(["DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees"], _forest),
    "GradientBoosting": _gradient_boosting,
    "HistGradientBoosting": _histogram_boosting,
}
