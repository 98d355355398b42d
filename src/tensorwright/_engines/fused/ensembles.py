"""Tree ensembles on the fused engine, with the conventions that converters rely on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from tensorwright._base.errors import ModelError, RunError
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.llvm.types import FLOAT32, FLOAT64
from tensorwright._compiler.trees import reading
from tensorwright._compiler.trees.contributions import Explainer
from tensorwright._compiler.trees.finishing import TRANSFORMS
from tensorwright._compiler.trees.forest import NEUTRAL, Aggregate, plant, with_leaf_vectors
from tensorwright._compiler.trees.launching import Rows, Workers
from tensorwright._compiler.trees.reading import Array, Ensemble
from tensorwright._compiler.trees.scoring import Scorer
from tensorwright._onnx.nodes import attribute, describe, dims

if TYPE_CHECKING:
    import onnx_ir as ir

_AGGREGATES: dict[str, Aggregate] = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}
"""In the order of TreeEnsemble's numbers."""


class UnclearEnsemble(ModelError):
    """The ensemble is well formed, but only an engine's habit could say what it means."""


@contextmanager
def _reading(node: ir.Node) -> Iterator[None]:
    try:
        yield
    except UnclearEnsemble:
        raise
    except (ModelError, TypeError, ValueError, OverflowError, IndexError, AttributeError) as error:
        raise ModelError(f"{describe(node)} is malformed: {error}.") from None


def _merged(ensemble: Ensemble, same: Sequence[int]) -> Ensemble:
    """Read the first of the columns that hold one value, as a one-hot encoder's do."""
    if not same or not 0 <= ensemble.features.min() <= ensemble.features.max() < len(same):
        return ensemble
    return ensemble._replace(features=np.array(same)[ensemble.features])


def _checked_rows(name: str, x: Rows, least: int) -> Rows:
    shape = (len(x[0]), len(x)) if isinstance(x, list) else x.shape
    if len(shape) not in (1, 2) or shape[-1] < least:
        raise RunError(f"{name} needs rows of at least {least} features; got the shape {[*shape]}.")
    return x if isinstance(x, list) or x.ndim == 2 else x[None]


class CompiledEnsemble:
    """One node's trees, which all of a session's programs share.

    `same` gives, for each column, the first that holds the same value. `vectors` is the table that
    the leaves' numbers index, and `has_vectors` says whether the results are then its sums.
    """

    def __init__(self, node: ir.Node, same: Sequence[int], vectors: Array | None) -> None:
        self.name, self.has_vectors = describe(node), False
        with _reading(node):
            self._read(node, _merged(reading.read(node), same), vectors)

    def _read(self, node: ir.Node, ensemble: Ensemble, vectors: Array | None) -> None:
        [x] = node.inputs
        assert x is not None and x.dtype is not None
        self._result_type = x.dtype.numpy() if node.op_type == "TreeEnsemble" else FLOAT32
        self._transform_name = _named(node, "post_transform", [*TRANSFORMS], "NONE")
        function = _named(node, "aggregate_function", [*_AGGREGATES], "SUM")
        self._aggregate, bases = _AGGREGATES[function], reading.values(node, "base_values", float)
        self._labels, self._is_binary = _labels(node), False
        targets = attribute(node, "n_targets", 1) if self._labels is None else len(self._labels)
        if self._labels is not None and (
            targets < 2 or (targets == 2 and len({*ensemble.targets.tolist()}) < 2)
        ):
            self._read_binary(ensemble, len(bases), targets)
            ensemble, targets = ensemble._replace(targets=ensemble.targets * 0), 1
        if not 0 < targets < 1 << 20:
            raise ModelError(f"it has {targets} targets")
        if len(bases) not in (0, targets):
            raise UnclearEnsemble(f"it has {len(bases)} base values for {targets} targets")
        if function == "AVERAGE":
            ensemble = ensemble._replace(weights=ensemble.weights / len(ensemble.roots))
        dtype = FLOAT32 if x.dtype.bitwidth <= 32 and x.dtype.is_floating_point() else FLOAT64
        forest = plant(ensemble, dtype, targets, self._aggregate)
        is_plain = function == "SUM" and self._transform_name == "NONE" and dtype == FLOAT64
        if (
            vectors is not None
            and is_plain
            and (wide := with_leaf_vectors(forest, targets, vectors))
        ):
            forest, targets, self.has_vectors = wide, wide.width, True
        self._bases = bases if len(bases) else np.zeros(targets)
        self.scorer = Scorer(forest, self._bases, self._aggregate, jit.host())
        if (width := (dims(x) or [None])[-1]) is not None and width < self.scorer.least_features:
            raise ModelError(f"it reads feature {self.scorer.least_features - 1} of only {width}")
        trees = f"{len(forest.roots):,} trees of {len(ensemble.modes):,} nodes in all"
        how = "across the vector lanes" if self.scorer.has_small_trees else "by interleaved walks"
        self.summary = f"machine code scores its {trees}, {how}"

    def _read_binary(self, ensemble: Ensemble, bases: int, classes: int) -> None:
        """Converters give two classes one score. Whichever it names, it is the second's."""
        if classes != 2 or bases > 1 or self._transform_name not in ("NONE", "LOGISTIC"):
            raise UnclearEnsemble("its one score is neither a margin nor a probability")
        if not np.isin(ensemble.targets, (0, 1)).all():
            raise ModelError("a vote is for neither of its classes")
        # Shares of a forest's vote are never negative. Anything else is a margin around 0.
        is_share = self._transform_name == "NONE" and bool((ensemble.weights >= 0).all())
        self._is_binary, self._is_share = True, is_share
        self._middle = np.array([0.5 * is_share], np.float32)
        self._signs, self._offsets = np.array([[-1, 1], [1, 0]], np.float32)

    def results(self, x: Rows, workers: Workers) -> list[Array]:
        scores = self.scorer.sums(_checked_rows(self.name, x, self.scorer.least_features), workers)
        if self._aggregate != "add":  # A target for which no tree voted has only its base value.
            scores = np.where(scores == NEUTRAL[self._aggregate], self._bases, scores)
        is_final = self._transform_name == "NONE" and scores.dtype == self._result_type
        return [scores] if is_final and self._labels is None else self._finished(scores)

    @np.errstate(all="ignore")
    def _finished(self, scores: Array) -> list[Array]:
        """Any labels, and the transformed scores."""
        results = []
        if self._labels is not None and self._is_binary:
            results.append(self._labels.take(self._middle.searchsorted(scores.ravel())))
            scores = (
                scores * self._signs + self._offsets if self._is_share else scores * self._signs
            )
        elif self._labels is not None:
            results.append(self._labels.take(scores.argmax(axis=1)))
        results.append(
            TRANSFORMS[self._transform_name](scores).astype(self._result_type, copy=False)
        )
        return results


def _named(node: ir.Node, name: str, choices: list[str], default: str) -> str:
    """The older operators name a choice, and the newer one numbers it."""
    given = attribute(node, name, default)
    found = dict(enumerate(choices)).get(given, given)
    if found not in choices:
        raise ModelError(f"{given!r} is no {name}")
    return str(found)


def _labels(node: ir.Node) -> Array | None:
    if node.op_type != "TreeEnsembleClassifier":
        return None
    texts = attribute(node, "classlabels_strings")
    return (
        np.array(texts, object) if texts else reading.values(node, "classlabels_int64s", np.int64)
    )


class CompiledContributions:
    """A node of our own operator, which has TreeEnsemble's attributes and a few more."""

    summary = "machine code computes each feature's exact TreeSHAP value"

    def __init__(self, node: ir.Node, same: Sequence[int]) -> None:
        from tensorwright._onnx import ensembles

        self.name = describe(node)
        assert node.graph is not None
        if (version := node.graph.opset_imports.get(node.domain, 1)) > ensembles.VERSION:
            raise ModelError(
                f"The model uses version {version} of the {node.domain!r} operators, and this "
                f"release reads up to {ensembles.VERSION}. Upgrade Tensorwright."
            )
        with _reading(node):
            self._read(node, reading.read(node), same)

    def _read(self, node: ir.Node, ensemble: Ensemble, same: Sequence[int]) -> None:
        bases, slots = (
            reading.values(node, *x) for x in (("base_values", float), ("feature_of_column", int))
        )
        features, targets = attribute(node, "n_features"), attribute(node, "n_targets", 1)
        forest = plant(_merged(ensemble, same), FLOAT64, targets, "add")
        if (vectors := attribute(node, "leaf_vectors")) is not None:
            if not (wide := with_leaf_vectors(forest, targets, vectors.numpy().astype(float))):
                raise ModelError("its leaves do not index leaf_vectors")
            forest, targets = wide, wide.width
        if not (0 <= slots.min() <= slots.max() < features < 1 << 24) or len(bases) != targets:
            raise ModelError("its features or targets do not match their numbers")
        branches = int(np.count_nonzero(ensemble.modes != reading.LEAF))
        shares = reading.values(node, "true_shares", float, branches)
        self._explainer = Explainer(
            forest._replace(values=forest.values / reading.values(node, "divisor", float, 1)),
            ensemble,
            np.pad(shares, (0, len(ensemble.modes) - branches)),
            slots,
            bases,
            features,
            jit.host(),
        )

    def results(self, x: Rows, workers: Workers) -> list[Array]:
        rows = _checked_rows(self.name, x, self._explainer.least_features)
        values = self._explainer.values(rows, workers)
        return [values[:, 0] if values.shape[1] == 1 else values]
