"""Tree ensembles on the fused engine, with the conventions that converters rely on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import ModelError, RunError
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.llvm.types import FLOAT32, FLOAT64
from tensorwright._compiler.runtime.thread_pool import ThreadPool
from tensorwright._compiler.trees import reading
from tensorwright._compiler.trees.finishing import TRANSFORMS
from tensorwright._compiler.trees.forest import NEUTRAL, Aggregate, plant
from tensorwright._compiler.trees.reading import Array
from tensorwright._compiler.trees.scoring import Scorer
from tensorwright._engines.protocol import Feeds, Settings
from tensorwright._onnx.ensembles import copies_of
from tensorwright._onnx.nodes import attribute, describe, dims

_AGGREGATES: dict[str, Aggregate] = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}
"""In the order of TreeEnsemble's numbers."""


class UnclearEnsemble(ModelError):
    """The ensemble is well formed, but only an engine's habit could say what it means."""


class CompiledEnsemble:
    """One node's trees, which all of a session's programs share."""

    def __init__(self, node: ir.Node) -> None:
        self.name = describe(node)
        try:
            self._read(node)
        except UnclearEnsemble:
            raise
        except (ModelError, TypeError, ValueError, OverflowError) as error:
            raise ModelError(f"{self.name} is malformed: {error}.") from None

    def _read(self, node: ir.Node) -> None:
        [x], ensemble = node.inputs, reading.read(node)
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
        self._bases = bases if len(bases) else np.zeros(targets)
        self.scorer = Scorer(forest, self._bases, self._aggregate, jit.host())
        if (width := (dims(x) or [None])[-1]) is not None and width < self.scorer.least_features:
            raise ModelError(f"it reads feature {self.scorer.least_features - 1} of only {width}")
        self.summary = f"{len(forest.roots):,} trees of {len(ensemble.modes):,} nodes in all"

    def _read_binary(self, ensemble: reading.Ensemble, bases: int, classes: int) -> None:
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

    def results(
        self, x: Array, pool: ThreadPool, threads: int, cancellation: Cancellation | None
    ) -> list[Array]:
        scorer = self.scorer
        if x.ndim not in (1, 2) or x.shape[-1] < scorer.least_features:
            raise RunError(
                f"{self.name} needs rows of at least {scorer.least_features} features; "
                f"got the shape {list(x.shape)}."
            )
        scores = scorer.sums(x if x.ndim == 2 else x[None], pool, threads, cancellation)
        if self._aggregate != "add":  # A target for which no tree voted has only its base value.
            scores = np.where(scores == NEUTRAL[self._aggregate], self._bases, scores)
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


class EnsembleExecutable:
    """An ensemble's node, and the nodes after it that only copy its results."""

    def __init__(self, compiled: CompiledEnsemble, node: ir.Node, settings: Settings) -> None:
        assert node.inputs[0] is not None
        self._compiled, self._input = compiled, node.inputs[0].name or ""
        self._sources = {value.name: position for value, position in copies_of(node).items()}
        self._pool = ThreadPool(settings.threads, settings.streams)
        self._threads = max(settings.threads // settings.streams, 1)

    @property
    def native(self) -> EnsembleExecutable:
        """There is no other library's object behind this one."""
        return self

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        results = self._compiled.results(
            feeds[self._input], self._pool, self._threads, cancellation
        )
        return [results[self._sources[name]] for name in outputs]

    def close(self) -> None:
        self._pool.close()
