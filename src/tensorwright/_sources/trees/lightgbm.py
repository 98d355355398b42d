"""LightGBM's text format, which its objects also write."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from tensorwright._base.errors import ModelError, listing
from tensorwright._base.json_text import parse_json
from tensorwright._sources.trees import links
from tensorwright._sources.trees.columns import Divide, Encode, Multiply, Ops, Step
from tensorwright._sources.trees.trained import (
    LinearLeaves,
    Sets,
    Trained,
    Trees,
    checked_targets,
    plain_columns,
    starts_of,
)
from tensorwright._tensor.incoming import Array

_ZERO = float(np.float32(1e-35))
"""LightGBM takes anything this close to zero for zero."""
_LONGEST_NAME, _LARGEST = 16, float(np.finfo(float).max)
_IS_CATEGORICAL, _DEFAULT_IS_LEFT = 1, 2
_NOTHING_IS_MISSING, _ZERO_IS_MISSING = 0, 1
_PLAIN = "regression regression_l1 huber fair quantile mape lambdarank rank_xendcg"
_LINKS: dict[str, tuple[Step, ...]] = {
    **dict.fromkeys(_PLAIN.split(), ()),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], (links.exp,)),
    **dict.fromkeys(["binary", "multiclassova", "cross_entropy"], (links.sigmoid,)),
    "multiclass": (links.softmax,),
    "cross_entropy_lambda": (links.softplus,),
}


def read_object(estimator: Any) -> Trained:
    """A `Booster`, or a scikit-learn wrapper. Both write, and predict with, the best iteration."""
    booster = getattr(estimator, "booster_", estimator)
    trained = read_text(booster.model_to_string().encode())
    if booster is estimator:
        return trained
    if not hasattr(estimator, "predict_proba"):
        return replace(trained, classes=None)
    # It takes the larger of 1 - p and p, even where the objective's p is no probability.
    is_margin = links.sigmoid in (trained.link or ())
    return replace(trained, classes=list(estimator.classes_), cut=0.0 if is_margin else 0.5)


def answers(booster: Any, rows: Any) -> dict[str, Any]:
    """A `Booster`'s own scores. For two classes it gives the second's probability."""
    return {"scores": booster.predict(rows)}


def read_text(text: bytes) -> Trained:
    if b"\r" in text[:100]:
        text = text.replace(b"\r\n", b"\n")
    start, end = text.find(b"\nTree="), text.rfind(b"\nend of trees")
    if end < 0:
        raise ModelError("It is cut short: the line 'end of trees' is missing.")
    if start < 0:
        raise ModelError("It has no trees. Train it for at least one round.")
    lines = (line.strip().partition("=") for line in text[:start].decode().split("\n"))
    header = {key: value for key, _, value in lines}
    names, targets = header["feature_names"].split(" "), int(header["num_tree_per_iteration"])
    columns, fields = plain_columns(len(names)), _Fields(text, start, end)
    if fields.trees % checked_targets(targets) or int(header["max_feature_idx"]) + 1 != len(names):
        raise ModelError("It is damaged: its header does not match its trees.")
    if "tree_sizes" in header and len(header["tree_sizes"].split()) != fields.trees:
        raise ModelError("It is damaged: some of its trees are missing.")
    trees, missing_types = _trees(fields, targets)
    special = _special_columns(trees, missing_types, names)
    body = trees.checked(len(names), targets)
    for at, categories in _categories(
        text[end:], header["feature_infos"].split(" "), names
    ).items():
        codes = {category: float(code) for code, category in enumerate(categories)}
        columns[at] = columns[at].then(Encode.of(codes, np.nan, np.nan, pandas_type="object"))
    for at, step in special.items():
        columns[at] = columns[at].then(step)
    objective, link = _link(header.get("objective", "custom"))
    if "average_output" in header:  # Its raw score, and so its contributions, are still sums.
        link.insert(0, Divide(float(fields.trees // targets)))
    is_classifier = objective in ("binary", "multiclass", "multiclassova")
    return Trained(
        len(names) if names == [f"Column_{at}" for at in range(len(names))] else names,
        columns,
        body,
        np.zeros(targets),
        link,
        range(max(targets, 2)) if is_classifier else None,
    )


def _link(line: str) -> tuple[str, list[Step]]:
    objective, *options = line.split()
    if objective not in _LINKS:
        raise ModelError(
            f"Its objective is {objective!r}, which is not one of LightGBM's built-in ones, so "
            "what its scores mean is not known."
        )
    link: list[Step] = [links.signed_square] if "sqrt" in options else list(_LINKS[objective])
    slope = next((float(x[8:]) for x in options if x.startswith("sigmoid:")), 1.0)
    return objective, [Multiply(slope), *link] if slope != 1 else link


class _Fields:
    """The lines of all the trees by name. Each kind is found, and parsed, for all trees at once."""

    def __init__(self, text: bytes, start: int, end: int) -> None:
        """`start` and `end` are at line breaks."""
        self._text, data = text, np.frombuffer(text.ljust(end + 1 + _LONGEST_NAME), np.uint8)
        breaks = start + np.flatnonzero(data[start : end + 1] == ord("\n"))
        self._starts, self._ends = breaks[:-1] + 1, breaks[1:]
        heads = np.lib.stride_tricks.sliding_window_view(data, _LONGEST_NAME)[self._starts]
        self._heads = heads.view(np.uint64).T.copy()
        self.trees = len(self._lines("Tree"))

    def _lines(self, name: str) -> Array:
        head = f"{name}=".encode()
        wanted, mask = (
            np.frombuffer(x.ljust(_LONGEST_NAME, b"\0"), np.uint64)[:, None]
            for x in (head, b"\xff" * len(head))
        )
        first, second = self._heads & mask == wanted
        return np.flatnonzero(first & second)

    def __contains__(self, name: str) -> bool:
        return bool(len(self._lines(name)))

    def read(self, name: str, dtype: type, count: int, trees: Array | None = None) -> Array:
        """`trees` marks those to read, since one that is a single leaf may omit its counts."""
        lines = self._lines(name)
        lines = lines[trees] if trees is not None and len(lines) == self.trees else lines
        spans = (self._starts[lines] + len(name) + 1).tolist(), self._ends[lines].tolist()
        numbers = _numbers(
            b" ".join(filter(None, map(self._text.__getitem__, map(slice, *spans)))), dtype
        )
        if len(numbers) != count:
            raise ModelError(f"It is damaged: {name} has {len(numbers):,} numbers for {count:,}.")
        return numbers


def _numbers(text: bytes, dtype: type) -> Array:
    """As JSON, which parses several times as fast. The largest float stands in for `inf`."""
    listed = b"[%b]" % text.replace(b" ", b",").replace(b"inf", repr(_LARGEST).encode())
    try:
        parsed = orjson.loads(listed)
        packed = struct.Struct(f"{len(parsed)}{'d' if dtype is float else 'q'}").pack(*parsed)
    except (orjson.JSONDecodeError, struct.error):  # Linear leaves are set apart by more spaces.
        return np.array(text.split(), bytes).astype(dtype)
    numbers: Array = np.frombuffer(packed, dtype).copy()
    if dtype is float:
        numbers[np.abs(numbers) == _LARGEST] *= np.inf
    return numbers


def _trees(fields: _Fields, targets: int) -> tuple[Trees, Array]:
    """All the branches and then all the leaves, and each branch's kind of missing value."""
    leaf_counts = fields.read("num_leaves", int, fields.trees)
    sizes, leaves = leaf_counts - 1, int(leaf_counts.sum())
    values, branches = fields.read("leaf_value", float, leaves), leaves - fields.trees
    first_branches, first_leaves = starts_of(sizes), branches + starts_of(leaf_counts)
    if sizes.min() < 0:
        raise ModelError("It is damaged: a tree has no leaves.")
    numbers = np.arange(fields.trees)
    owners, limits, branch_offsets, leaf_offsets = (
        x.repeat(sizes) for x in (numbers, sizes, first_branches, first_leaves)
    )

    def with_leaves(values: Array, filler: Any) -> Array:
        return np.append(values, np.full(leaves, filler, values.dtype))

    def children(name: str) -> Array:
        """A leaf is written as the complement of its number."""
        own = fields.read(name, int, branches)
        if (own >= limits).any() or (~own > limits).any():
            raise ModelError("It is damaged: a branch leads out of its tree.")
        return np.maximum(own, ~own) + branch_offsets + (own < 0) * (leaf_offsets - branch_offsets)

    kinds = fields.read("decision_type", int, branches)
    thresholds = fields.read("threshold", float, branches)
    is_set, missing_types = kinds & _IS_CATEGORICAL != 0, kinds >> 2 & 3
    sets = _sets(fields, np.flatnonzero(is_set), owners[is_set], thresholds[is_set].astype(int))
    missing_goes_left = ~is_set & np.where(
        missing_types == _NOTHING_IS_MISSING, thresholds >= 0, kinds & _DEFAULT_IS_LEFT != 0
    )
    is_tiny = np.abs(thresholds) <= _ZERO
    thresholds[is_tiny] = np.where(thresholds[is_tiny] < 0, np.nextafter(-_ZERO, -1), _ZERO)
    covers, is_split = np.ones(leaves), np.repeat(sizes > 0, leaf_counts)
    covers[is_split] = fields.read("leaf_count", int, int(is_split.sum()), sizes > 0)
    trees = Trees(
        np.where(sizes > 0, first_branches, first_leaves),
        with_leaves(children("left_child"), -1),
        with_leaves(children("right_child"), -1),
        with_leaves(fields.read("split_feature", int, branches), 0),
        with_leaves(thresholds, 0),
        with_leaves(missing_goes_left, False),
        np.append(fields.read("internal_count", int, branches, sizes > 0), covers),
        np.append(np.zeros(branches), values)[:, None],
        np.tile(numbers % targets, 2).repeat(np.append(sizes, leaf_counts)),
        sets,
        _linear_leaves(fields, leaf_counts, values) if "leaf_const" in fields else None,
    )
    return trees, np.where(is_set, -1, missing_types)


def _sets(fields: _Fields, branches: Array, owners: Array, numbers: Array) -> Sets:
    """A tree's sets are runs of 32-bit words, and a branch's threshold says which is its own."""
    if not len(branches):
        return Sets()
    counts = fields.read("num_cat", int, fields.trees)
    if (counts != np.bincount(owners, minlength=fields.trees)).any():
        raise ModelError("It is damaged: num_cat does not count a tree's categorical splits.")
    entries = counts + (counts > 0)
    bounds = fields.read("cat_boundaries", int, int(entries.sum()))
    lengths = np.delete(np.diff(bounds), np.cumsum(entries)[counts > 0][:-1] - 1)
    words = fields.read("cat_threshold", int, int(lengths.sum()))
    order = starts_of(counts)[owners] + numbers
    if not np.array_equal(np.sort(order), np.arange(len(branches))):
        raise ModelError("It is damaged: two branches share one set of categories.")
    filled = np.flatnonzero(words)
    kept, sets = words[filled].astype("<u4"), np.arange(len(lengths)).repeat(lengths)[filled]
    bits = np.flatnonzero(np.unpackbits(kept.view(np.uint8), bitorder="little").view(bool))
    in_word, moves = (
        np.bitwise_count(kept),
        filled - starts_of(lengths)[sets] - np.arange(len(kept)),
    )
    sizes = np.bincount(sets, in_word, len(lengths)).astype(int)
    found = Sets(branches, sizes, bits + (32 * moves).repeat(in_word)).picked(order)
    return found._replace(branches=branches)


def _linear_leaves(fields: _Fields, leaf_counts: Array, values: Array) -> LinearLeaves:
    is_linear = np.repeat(fields.read("is_linear", int, fields.trees) != 0, leaf_counts)
    constants, sizes = values.copy(), np.zeros(len(values), int)
    constants[is_linear] = fields.read("leaf_const", float, int(is_linear.sum()))
    sizes[is_linear] = fields.read("num_features", int, int(is_linear.sum()))
    terms = fields.read("leaf_features", int, int(sizes.sum()))
    if sizes.min() < 0 or sizes.max() >= leaf_counts.max():  # Terms come from a leaf's path.
        raise ModelError("It is damaged: a leaf has an impossible number of terms.")
    is_term = np.arange(sizes.max()) < sizes[:, None]
    columns, slopes = np.full(is_term.shape, -1), np.zeros(is_term.shape)
    columns[is_term], slopes[is_term] = terms, fields.read("leaf_coeff", float, len(terms))
    branches = len(values) - fields.trees
    return LinearLeaves(
        np.pad(constants, (branches, 0)),
        np.pad(columns, [(branches, 0), (0, 0)], constant_values=-1),
        np.pad(slopes, [(branches, 0), (0, 0)]),
    )


def _truncated(ops: Ops, x: Any) -> Any:
    return ops("Where", ops("Less", x, 0.0), ops("Ceil", x), ops("Floor", x))


def _zero_as_missing(ops: Ops, x: Any) -> Any:
    return ops("Where", ops("Greater", ops("Abs", x), _ZERO), x, np.nan)


def _special_columns(trees: Trees, missing_types: Array, names: Sequence[str]) -> dict[int, Step]:
    """A categorical split reads a number's whole part, and some splits take zero for missing."""
    columns = trees.columns[: len(missing_types)]
    is_set, blanks_zero = missing_types < 0, missing_types == _ZERO_IS_MISSING
    steps: dict[int, Step] = {}
    for step, needs in ((_truncated, is_set), (_zero_as_missing, blanks_zero)):
        special = np.unique(columns[needs])
        if len(special) and len(mixed := columns[~needs & np.isin(columns, special)]):
            raise ModelError(
                f"Its trees read {names[mixed[0]]!r} in two ways, as they do when training goes on "
                "with another categorical_feature or zero_as_missing."
            )
        if step is _zero_as_missing and len(special) and trees.linear:
            raise ModelError("It has both linear_tree and zero_as_missing.")
        steps |= dict.fromkeys(special.tolist(), step)
    return steps


def _categories(footer: bytes, infos: Sequence[str], names: Sequence[str]) -> dict[int, list[Any]]:
    """The values behind the codes of each feature that was a pandas category.

    The file lists them in the columns' order, but does not say which columns they were. Those that
    LightGBM treats as categorical are the likeliest. An ordered category counts as a number, and
    is known only by its range. Unless one way to match them all is best, the model is refused.
    """
    line = re.search(rb"^pandas_categorical:(.*)", footer, re.MULTILINE)
    if line is None and not footer.rstrip().endswith((b"end of parameters", b"end of parser")):
        raise ModelError("It is cut short: it ends before its list of categories.")
    lists = (line and parse_json(line[1])) or []
    stated = re.search(rb"^\[categorical_feature: ([\d,]+)\]", footer, re.MULTILINE)
    declared = set(map(int, stated[1].split(b","))) if stated else set()
    if len(infos) != len(names):
        raise ModelError("It is damaged: feature_infos does not match feature_names.")
    # For each number of lists matched so far: the least doubt, and up to two ways to have it.
    best: dict[int, tuple[int, list[tuple[int, ...]]]] = {0: (0, [()])}
    for at, info in enumerate(infos if lists else ()):
        for count in sorted(best, reverse=True):
            if not len(lists) - (len(infos) - at) <= count < len(lists):
                continue
            if (doubt := _doubt(info, lists[count], at in declared)) is None:
                continue
            total, ways = best[count][0] + doubt, [(*way, at) for way in best[count][1]]
            least, others = best.get(count + 1, (total, []))
            if total <= least:
                best[count + 1] = total, [*others * (total == least), *ways][:2]
    if len(lists) not in best:
        raise ModelError("It is damaged: pandas_categorical does not match its features.")
    first, *others = best[len(lists)][1]
    if others:
        unclear = sorted({*first} ^ {*others[0]})
        raise ModelError(
            f"It does not record which of {listing(names[at] for at in unclear)} was a pandas "
            "category, as happens with an ordered one. Train with that column unordered, or with "
            "its .cat.codes."
        )
    return dict(zip(first, lists, strict=True))


def _doubt(info: str, categories: Sequence[Any], is_declared: bool) -> int | None:
    """How unlikely it is that a feature held these categories' codes, or `None` if it did not."""
    is_range = info.startswith("[")
    seen = [] if info == "none" else [float(x) for x in info.strip("[]").split(":")]
    if not all(x % 1 == 0 and -(not is_range) <= x < len(categories) for x in seen):
        return None
    fills_range = max(seen, default=-1) == len(categories) - 1
    if is_declared or (seen and not is_range):
        return 0 if fills_range else 1
    # A wrong guess about text cannot go unnoticed, since the input then has another type. With
    # numbers, a column that fills the range is as likely as a categorical one that does not.
    is_text = any(isinstance(x, str) for x in categories)
    return 4 if not fills_range else 2 if is_text else 1
