"""CatBoost's JSON, which its objects write, and its binary files through the library."""

from __future__ import annotations

import importlib
import math
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tensorwright._base.errors import ModelError
from tensorwright._base.json_text import parse_json
from tensorwright._sources.trees import links
from tensorwright._sources.trees.columns import Encode, Step
from tensorwright._sources.trees.trained import (
    Sets,
    Trained,
    Trees,
    before_rounding,
    checked_targets,
    joined,
    linked,
    plain_columns,
)
from tensorwright._tensor.incoming import Array

_CLASSIFYING: dict[str, tuple[Step, ...]] = {
    **dict.fromkeys(["Logloss", "CrossEntropy", "Focal", "MultiClassOneVsAll"], (links.sigmoid,)),
    **dict.fromkeys(["MultiLogloss", "MultiCrossEntropy"], (links.sigmoid,)),
    "MultiClass": (links.softmax,),
}
_LINKS = _CLASSIFYING | {
    **dict.fromkeys(["Poisson", "Tweedie"], (links.exp,)),
    "RMSEWithUncertainty": (links.mean_and_variance,),
}
_UNSUPPORTED = {
    "ctrs": "statistics of categories. Train with a one_hot_max_size of at least their number",
    "text_features": "text features",
    "embedding_features": "embedding features",
}


def read_object(estimator: Any) -> Trained:
    """The plain `CatBoost` class predicts raw scores, whatever its loss."""
    trained = read_document(_document(estimator))
    is_plain = type(estimator).__name__ == "CatBoost" and trained.classes is None
    return replace(trained, link=()) if is_plain else trained


def answers(estimator: Any, rows: Any) -> dict[str, Any]:
    """The plain `CatBoost` class's own scores."""
    is_classifier = estimator.get_all_params()["loss_function"].split(":")[0] in _CLASSIFYING
    return {"scores": estimator.predict(rows, "Probability" if is_classifier else "RawFormulaVal")}


def read_binary(content: bytes) -> Trained:
    try:
        catboost = importlib.import_module("catboost")
    except ImportError as error:
        raise ModelError(
            "Reading CatBoost's binary format needs CatBoost: pip install catboost. A file saved "
            "with format='json' needs nothing."
        ) from error
    try:
        return read_document(_document(catboost.CatBoost().load_model(blob=content)))
    except catboost.CatBoostError as error:
        raise ModelError(f"CatBoost cannot read it: {error}") from error


def _document(estimator: Any) -> Any:
    catboost = importlib.import_module("catboost")
    with tempfile.TemporaryDirectory(prefix="tensorwright-") as folder:
        path = Path(folder, "model.json")
        try:
            estimator.save_model(str(path), format="json")
        except catboost.CatBoostError as error:  # Such as for text features.
            raise ModelError(f"CatBoost cannot export it: {error}") from error
        return parse_json(path.read_bytes(), unique_keys=False)


def read_document(document: Mapping[str, Any]) -> Trained:
    info, about = document["features_info"], document.get("model_info", {})
    for key, what in _UNSUPPORTED.items():
        if info.get(key):
            raise ModelError(f"It uses CatBoost's {what}.")
    numbers, categories = info.get("float_features", []), info.get("categorical_features", [])
    described = sorted([*numbers, *categories], key=lambda x: x["flat_feature_index"])
    if [x["flat_feature_index"] for x in described] != list(range(len(described))):
        raise ModelError("It is damaged: its features are not numbered in order.")
    names = [str(x.get("feature_id") or at) for at, x in enumerate(described)]
    columns = plain_columns(len(names))
    spellings = {_signed(x["hash"]): x["value"] for x in info.get("cat_features_hash", ())}
    for feature in categories:
        at = feature["flat_feature_index"]
        columns[at] = columns[at].then(_encoder(names[at], feature.get("values", ()), spellings))
    scale, bias = document.get("scale_and_bias", (1, 0))
    base = np.array(bias, float, ndmin=1)
    if "oblivious_trees" in document:
        trees = [_oblivious(tree) for tree in document["oblivious_trees"]]
    else:
        trees = [_nested(tree) for tree in document["trees"]]
    body = _joined_trees(trees, numbers, categories, float(scale))
    targets = checked_targets(body.values.shape[1])
    loss = _loss(about)
    is_multilabel = loss in ("MultiLogloss", "MultiCrossEntropy")
    return Trained(
        len(names) if names == [*map(str, range(len(names)))] else names,
        columns,
        body.checked(len(names), targets),
        np.broadcast_to(base if len(base) else 0.0, targets),
        _LINKS.get(loss, ()),
        _classes(about, targets, is_multilabel) if loss in _CLASSIFYING else None,
        cut=_cut(about),
        is_multilabel=is_multilabel and targets > 1,
        tolerance=1e-7,
    )


def _parsed(value: Any) -> Any:
    """Some releases hold these parts as text."""
    return parse_json(value) if isinstance(value, str) else value


def _loss(about: Mapping[str, Any]) -> str:
    loss = _parsed(about.get("params", {})).get("loss_function", {}).get("type")
    if loss is None or "UserDefined" in loss:
        raise ModelError("Its loss is custom or not stated, so what its scores mean is not known.")
    return str(loss)


def _cut(about: Mapping[str, Any]) -> float:
    """`set_probability_threshold` moves the border between two classes."""
    border = float(about.get("binclass_probability_threshold", 0.5))
    return float(-np.log(1 / np.float64(border) - 1))


def _classes(about: Mapping[str, Any], targets: int, is_multilabel: bool) -> Sequence[Any]:
    """Older models keep them in `multiclass_params` or, if there are two, among the options."""
    options = _parsed(about["params"]).get("data_processing_options", {})
    stated = _parsed(about.get("class_params", about.get("multiclass_params", options)))
    names, count = stated.get("class_names"), max(targets, 2)
    labels = stated.get("class_to_label") or range(count)
    if is_multilabel:
        return range(count)
    if len(labels) != count or max(len(names or ()), stated.get("classes_count", 0)) > count:
        raise ModelError("Some of its class_names or classes_count never came up in training.")
    if not names:
        return [int(label) for label in labels]
    chosen, kind = [names[int(label)] for label in labels], stated.get("class_label_type")
    if kind == "Boolean":
        return [str(name).lower() in ("true", "1") for name in chosen]
    return [*map(float, chosen)] if kind == "Float" else chosen


def _signed(number: int) -> int:
    return (number + (1 << 31)) % (1 << 32) - (1 << 31)


def _encoder(name: str, hashes: Sequence[int], spellings: Mapping[int, str]) -> Encode:
    """A category's code is its hash. CatBoost hashes a whole number as its digits."""
    if not spellings or not spellings.keys() >= {*map(_signed, hashes)}:
        raise ModelError(
            f"CatBoost keeps only hashes of the categories of {name!r}. Save it with their "
            "values, by save_model('model.json', format='json', pool=training_pool), and load that."
        )
    table: dict[Any, float] = {spellings[_signed(x)]: float(_signed(x)) for x in hashes}
    if table and all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in table):
        return Encode.of({int(text): code for text, code in table.items()}, None, math.inf)
    # It refuses NaN, so its users spell a missing category as text of their own, or as none.
    missing = table.pop("", math.inf)
    return replace(Encode.of(table, missing, math.inf), is_text=True)


_Tree = tuple[Array, Array, list[Mapping[str, Any]], Array, Array, Array]
"""Each node's children, the splits, each node's split, and each node's cover and values."""


def _oblivious(tree: Mapping[str, Any]) -> _Tree:
    """Every node of a level has the same split. The last split gives a leaf's highest bit."""
    splits = (tree["splits"] or [])[::-1]
    leaves = 1 << len(splits)
    if not tree["leaf_values"] or len(tree["leaf_values"]) % leaves:
        raise ModelError("It is damaged: a tree's leaves do not match its depth.")
    values = np.array(tree["leaf_values"], float).reshape(leaves, -1)
    covers = np.array(tree.get("leaf_weights") or [1] * leaves, float).reshape(leaves)
    nodes = np.arange(2 * leaves - 1)
    left = np.where(nodes < leaves - 1, 2 * nodes + 1, -1)
    levels = [covers.reshape(1 << depth, -1).sum(axis=1) for depth in range(len(splits) + 1)]
    values = np.pad(values, [(leaves - 1, 0), (0, 0)])
    return left, left + 1, splits, np.log2(nodes + 1).astype(int), np.concatenate(levels), values


def _nested(root: Mapping[str, Any]) -> _Tree:
    nodes, left = [root], []
    for node in nodes:
        left.append(len(nodes) if "split" in node else -1)
        nodes += [node["left"], node["right"]] if "split" in node else []
    leaves = np.array([node["value"] for node in nodes if "split" not in node], float)
    is_branch, covers = np.array(left) >= 0, np.array([x.get("weight", 1) for x in nodes], float)
    values = np.zeros((len(nodes), leaves[0].size))
    values[~is_branch] = leaves.reshape(len(leaves), -1)
    for at in np.flatnonzero(is_branch)[::-1]:
        covers[at] = covers[left[at]] + covers[left[at] + 1]
    splits = [node["split"] for node in nodes if "split" in node]
    return np.array(left), np.add(left, 1), splits, np.cumsum(is_branch) - 1, covers, values


def _joined_trees(
    trees: Sequence[_Tree], numbers: Sequence[Any], categories: Sequence[Any], scale: float
) -> Trees:
    """A row goes right if its float32 is above the border, or if it has the category."""
    if not trees:
        raise ModelError("It has no trees. Train it for at least one round.")
    tests = []
    for split in (split for tree in trees for split in tree[2]):
        if split["split_type"] == "OneHotFeature":
            feature = categories[split["cat_feature_index"]]
            tests.append((feature["flat_feature_index"], _signed(split["value"]), True, True))
        else:
            feature = numbers[split["float_feature_index"]]
            missing_goes_left = feature.get("nan_value_treatment") != "AsTrue"
            tests.append((feature["flat_feature_index"], split["border"], missing_goes_left, False))
    lefts, rights, splits, places, covers, values = zip(*trees, strict=True)
    sizes = np.array([*map(len, lefts)])
    roots, left, right = linked(sizes, joined(lefts, int), joined(rights, int))
    firsts = np.repeat(np.cumsum([0, *map(len, splits[:-1])]), sizes)
    table = np.array([*tests, (0, 0, False, False)], float)
    columns, borders, missing, is_set = table[
        np.where(left < 0, -1, firsts + joined(places, int))
    ].T
    branches = np.flatnonzero(is_set)
    return Trees(
        roots,
        left,
        right,
        columns.astype(int),
        before_rounding(borders.astype(np.float32).astype(float)),
        missing != 0,
        joined(covers, float),
        np.concatenate(values) * scale,
        np.zeros(len(left), int),
        Sets(branches, np.ones(len(branches), int), borders[branches]),
    ).mirrored(branches)
