"""From sums of leaves to an operator's results."""

from __future__ import annotations

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from tensorwright._compiler.trees.reading import Array
from tensorwright._onnx.row_operators import ordered_sum, softmax


def _logistic(scores: Array) -> Array:
    """As `exp(-log(1 + exp(-x)))`, which neither overflows nor loses a small probability."""
    return np.asarray(np.exp(-np.logaddexp(-scores, 0)))


def _softmax_of_nonzero(scores: Array) -> Array:
    powers = np.exp(scores - scores.max(axis=1, keepdims=True)) * (np.abs(scores) > 1e-7)
    return np.asarray(powers / ordered_sum(powers, 1)[:, None])


def _probit(scores: Array) -> Array:
    inside = (scores > 0) & (scores < 1)
    results = np.select([scores == 0, scores == 1], [-np.inf, np.inf], np.nan).astype(scores.dtype)
    results[inside] = list(map(NormalDist().inv_cdf, scores[inside].tolist()))
    return results


TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": softmax,
    "LOGISTIC": _logistic,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}
"""In the order of TreeEnsemble's numbers."""
