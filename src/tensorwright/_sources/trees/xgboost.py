"""XGBoost's model document, from its JSON, its UBJSON or an object."""

from __future__ import annotations

import importlib
import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorwright._base.errors import ModelError
from tensorwright._base.json_text import parse_json
from tensorwright._sources.trees import links, ubjson
from tensorwright._sources.trees.columns import (
    Column,
    Encode,
    Fill,
    Ops,
    RoundToFloat32,
    Step,
    Swap,
)
from tensorwright._sources.trees.trained import (
    Sets,
    Trained,
    Trees,
    before_rounding,
    checked_targets,
    joined,
    linked,
    plain_columns,
    starts_of,
)
from tensorwright._tensor.incoming import Array

_PLAIN = """reg:squarederror reg:linear reg:squaredlogerror reg:pseudohubererror reg:absoluteerror
    reg:quantileerror reg:expectileerror binary:logitraw rank:pairwise rank:ndcg rank:map"""
_EXPONENTIAL = "count:poisson reg:gamma reg:tweedie survival:cox survival:aft"
_LINKS: dict[str, tuple[Step, ...]] = {
    **dict.fromkeys(_PLAIN.split(), ()),
    **dict.fromkeys(_EXPONENTIAL.split(), (links.exp,)),
    **dict.fromkeys(["binary:logistic", "reg:logistic"], (links.sigmoid,)),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], (links.softmax,)),
    "binary:hinge": (links.is_positive,),
}
_INTEGER_TYPES = dict(enumerate((f"{u}int{n}" for n in (8, 16, 32, 64) for u in ("", "u")), 9))
_EPSILON = 1e-6
_NEWEST = (3, 4)


def read_object(estimator: Any) -> Trained:
    """A `Booster`, or a scikit-learn wrapper. Only the wrapper stops at the best iteration."""
    if not hasattr(estimator, "get_booster"):
        return _read(ubjson.parse(bytes(estimator.save_raw("ubj"))), None)
    if callable(estimator.objective):
        raise ModelError("It has a custom objective, so what its scores mean is not known.")
    document = ubjson.parse(bytes(estimator.get_booster().save_raw("ubj")))
    kind = "classifier" if hasattr(estimator, "predict_proba") else "regressor"
    return _read(document, {"_estimator_type": kind, "missing": estimator.missing})


def answers(booster: Any, rows: Any) -> dict[str, Any]:
    """A `Booster`'s own scores. For two classes it gives the second's probability."""
    matrix = importlib.import_module("xgboost").DMatrix(rows, enable_categorical=True)
    scores = booster.predict(matrix)
    objective = parse_json(booster.save_config())["learner"]["objective"]["name"]
    return {"label" if objective == "multi:softmax" else "scores": scores}


def read_document(document: Mapping[str, Any]) -> Trained:
    """A file gives the answers of the kind of object that saved it."""
    if (version := tuple(document["version"][:2])) > _NEWEST:
        raise ModelError(
            f"XGBoost {'.'.join(map(str, version))} wrote it, and may have changed what its fields "
            "mean. Upgrade Tensorwright, or pass the loaded object, which is checked."
        )
    note = document["learner"].get("attributes", {}).get("scikit_learn")
    return _read(document, parse_json(note) if note else None)


def _read(document: Mapping[str, Any], wrapper: Mapping[str, Any] | None) -> Trained:
    """`wrapper` is a scikit-learn wrapper's note in its file. Before 2.0, that had all settings."""
    learner, version = document["learner"], tuple(document["version"])
    sizes, objective = learner["learner_model_param"], learner["objective"]["name"]
    columns, names = plain_columns(int(sizes["num_feature"])), learner.get("feature_names")
    if names and (len(names) != len(columns) or {*map(type, names)} != {str}):
        raise ModelError("It is damaged: its features' names do not match their number.")
    targets = checked_targets(max(int(sizes["num_class"]), int(sizes.get("num_target", 1))))
    if objective not in _LINKS:
        raise ModelError(f"Its objective, {objective!r}, is not one of XGBoost's built-in ones.")
    link, booster = _LINKS[objective], learner["gradient_booster"]
    is_probability = objective == "binary:logitraw" and version < (1, 3, 1)
    margins = _margins(sizes["base_score"], (links.sigmoid,) if is_probability else link)
    base = np.broadcast_to(margins, targets)
    if objective == "reg:quantileerror" and targets > 1 and version >= (3, 4):
        link = (partial(links.ascending, width=targets),)
    if objective == "reg:expectileerror" and targets > 1:
        link = (partial(links.accumulated, width=targets, least_gap=_EPSILON),)
        gaps = (np.diff(base) - _EPSILON).clip(_EPSILON)
        base = np.append(base[0], gaps + np.log(-np.expm1(-gaps)))  # The inverse of softplus.
    body: Trees | Array
    if booster["name"] == "gblinear":
        weights = _float32(booster["model"]["weights"]).reshape(len(columns) + 1, targets)
        body, base = weights[:-1], base + weights[-1]
        columns = [column.then(Fill(0.0)) for column in columns]
    else:
        model = booster.get("gbtree", booster)["model"]
        scales = booster.get("weight_drop", model.get("weight_drop"))
        notes = {} if wrapper is None else {**wrapper, **learner.get("attributes", {})}
        body = _trees(model, scales, _trees_used(model, notes, targets), targets).checked(
            len(columns), targets
        )
        encoders = _encoders(learner, model, version)
        for at in {*body.columns[body.sets.branches].tolist(), *encoders}:
            steps = [encoders[at]] if at in encoders else [RoundToFloat32(), _floor]
            columns[at] = columns[at].then(*steps)
    is_classifier = objective.startswith(("binary:", "multi:")) and objective != "binary:logitraw"
    wrapper = wrapper or {}
    kind = str(wrapper.get("_estimator_type", wrapper.get("type"))).lower()
    if kind.endswith(("classifier", "regressor")):
        is_classifier = kind.endswith("classifier")
    classes = wrapper["_le"]["classes_"] if "_le" in wrapper else range(max(targets, 2))
    if len(classes) != max(targets, 2):
        raise ModelError("Its classes do not match its outputs in number.")
    return Trained(
        names or len(columns),
        _with_missing(columns, wrapper.get("missing")),
        body,
        base,
        link,
        classes if is_classifier else None,
        cut=0.0 if link else 0.5,
        is_multilabel=is_classifier and targets > 1 and links.softmax not in link,
        tolerance=1e-4,
    )


def _with_missing(columns: list[Column], missing: float | None) -> list[Column]:
    """A wrapper's `missing` is a number that means what NaN does."""
    if missing is None or math.isnan(missing):
        return columns
    if any(x.encoder and missing in x.encoder.table.values() for x in columns):
        raise ModelError(
            f"With missing={missing}, XGBoost drops the category that has this code in the frame "
            "being scored, whichever it is. Train with NaN for missing values."
        )
    blank = RoundToFloat32(), Swap(float(np.float32(missing)), math.nan)
    return [x if x.encoder else Column(x.feature).then(*blank, *x.steps) for x in columns]


def _floor(ops: Ops, x: Any) -> Any:
    return ops("Floor", x)


def _float32(numbers: Any) -> Array:
    """JSON holds the shortest spelling of a float32, which is another float64."""
    return np.asarray(numbers, np.float32).astype(float)


def _margins(text: str, link: Sequence[Step]) -> Array:
    """The base score is stored as a prediction, which is after the link."""
    scores = np.array(text.strip("[]").split(","), np.float32)
    if links.sigmoid in link:
        scores = -np.log(1 / scores.clip(np.float32(_EPSILON), 1 - np.float32(_EPSILON)) - 1)
    return _float32(np.log(scores) if links.exp in link else scores)


def _trees_used(model: Mapping[str, Any], notes: Mapping[str, Any], targets: int) -> int | None:
    """The number of trees up to the best iteration, if there is one."""
    if notes.get("best_iteration") is None:
        return None
    rounds, counts = int(notes["best_iteration"]) + 1, model["gbtree_model_param"]
    if "iteration_indptr" in model:
        return int(model["iteration_indptr"][rounds])
    if "num_parallel_tree" in counts:
        return rounds * int(counts["num_parallel_tree"]) * targets
    return int(notes.get("best_ntree_limit", rounds)) * targets  # Before 1.6.


def _trees(model: Mapping[str, Any], scales: Any, used: int | None, targets: int) -> Trees:
    trees, stated = model["trees"], int(model["gbtree_model_param"]["num_trees"])
    if not len(trees) == stated == len(model["tree_info"]):
        raise ModelError("It is damaged: some of its trees are missing.")
    trees = trees[:used]
    sizes = np.array([len(tree["left_children"]) for tree in trees], int)

    def field(name: str, dtype: type) -> Array:
        parts = [tree[name] for tree in trees]
        if [*map(len, parts)] != sizes.tolist():
            raise ModelError(f"It is damaged: a tree's {name} has the wrong length.")
        return _joined(parts, dtype)

    own_right, conditions = field("right_children", int), field("split_conditions", np.float32)
    roots, left, right = linked(sizes, field("left_children", int), own_right)
    values = conditions[:, None].astype(float)
    if any(int(tree["tree_param"].get("size_leaf_vector", 1)) > 1 for tree in trees):
        values = np.concatenate([_leaf_vectors(tree, targets) for tree in trees])
    if scales is not None and len(scales):
        values *= np.repeat(_float32(scales)[: len(trees)], sizes)[:, None]
    sets = _sets(trees, roots, sizes)
    sets = sets.picked(np.flatnonzero(left[sets.branches] >= 0))  # Pruning leaves some at leaves.
    # Less than a float32 is at most the one before it.
    thresholds, is_branch = np.zeros(len(left)), left >= 0
    thresholds[is_branch] = before_rounding(
        np.nextafter(conditions[is_branch], np.float32(-np.inf)).astype(float)
    )
    return Trees(
        roots,
        left,
        right,
        field("split_indices", int),
        thresholds,
        field("default_left", bool),
        field("sum_hessian", np.float32).astype(float)
        if all("sum_hessian" in tree for tree in trees)
        else np.ones(len(left)),
        values,
        np.repeat(np.asarray(model["tree_info"][: len(trees)], int), sizes),
        sets,
    ).mirrored(sets.branches)  # A member goes right.


def _joined(parts: Sequence[Any], dtype: type) -> Array:
    """JSON gives lists, and UBJSON arrays."""
    if parts and isinstance(parts[0], list):
        return np.fromiter(itertools.chain.from_iterable(parts), dtype)
    if len(types := {part.dtype for part in parts}) != 1:
        return joined(parts, dtype)
    return np.frombuffer(b"".join(parts), types.pop()).astype(dtype)  # Thousands of short arrays.


def _leaf_vectors(tree: Mapping[str, Any], targets: int) -> Array:
    """Since XGBoost 3.2 they are listed apart, and a leaf's right child is its place there."""
    if "leaf_weights" not in tree:
        return _float32(tree["base_weights"]).reshape(-1, targets)
    places = np.where(np.less(tree["left_children"], 0), tree["right_children"], 0)
    return _float32(tree["leaf_weights"]).reshape(-1, targets)[places]


def _sets(trees: Sequence[Mapping[str, Any]], roots: Array, sizes: Array) -> Sets:
    counts = np.array([len(tree.get("categories_nodes", ())) for tree in trees], int)
    having = [tree for tree, count in zip(trees, counts, strict=True) if count]
    nodes, starts, lengths, members = (
        _joined([tree[f"categories{part}"] for tree in having], np.int32)
        for part in ("_nodes", "_segments", "_sizes", "")
    )
    totals = np.array([len(tree["categories"]) for tree in having], int)
    starts += np.repeat(starts_of(totals), counts[counts > 0])
    is_packed = lengths.sum() == len(members) and np.array_equal(starts, starts_of(lengths))
    if not is_packed or ((nodes < 0) | (nodes >= np.repeat(sizes, counts))).any():
        raise ModelError("It is damaged: a tree's sets of categories do not match its nodes.")
    branches = nodes + np.repeat(roots, counts)
    if (np.diff(branches) <= 0).any() or lengths.min(initial=0) < 0:
        raise ModelError("It is damaged: a tree's sets of categories are out of order.")
    return Sets(branches, lengths, members)


def _encoders(
    learner: Mapping[str, Any], model: Mapping[str, Any], version: tuple[int, ...]
) -> dict[int, Encode]:
    """The values behind the codes of each feature that was a data frame's category."""
    names, encoders = learner.get("feature_names"), {}
    if "cats" not in model and names and "c" in learner.get("feature_types", ()):
        raise ModelError(
            f"It splits on the codes of {names[learner['feature_types'].index('c')]!r}, and before "
            "3.1 XGBoost did not store the categories behind them. Train it with a later release."
        )
    for at, stored in enumerate(model.get("cats", {}).get("enc", ())):
        if "offsets" in stored:
            text = np.asarray(stored["values"], int).astype(np.uint8).tobytes()
            if version < (3, 4) and not text.isascii():
                raise ModelError(
                    f"The categories of {names[at] if names else at!r} cannot be recovered: before "
                    "3.4, XGBoost cuts short those that are not ASCII, and mixes them up itself. "
                    "Train it with a later release, or with ASCII names or an OrdinalEncoder."
                )
            categories = [text[a:b].decode() for a, b in itertools.pairwise(stored["offsets"])]
        else:
            categories = (
                np.asarray(stored["values"]).astype(_INTEGER_TYPES[stored["type"]]).tolist()
            )
        if categories:
            codes = {category: float(code) for code, category in enumerate(categories)}
            if len(codes) < len(categories):
                raise ModelError("It is damaged: a feature has one category twice.")
            kind = _INTEGER_TYPES.get(stored.get("type"), "object")
            encoders[at] = Encode.of(codes, math.nan, None, pandas_type=kind)
    return encoders
