"""From sums of leaves to an operator's results."""

from __future__ import annotations

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from tensorwright._compiler.trees.reading import Array


def _logistic(scores: Array) -> Array:
    """As `exp(-log(1 + exp(-x)))`, which neither overflows nor loses a small probability."""
    return np.asarray(np.exp(-np.logaddexp(-scores, 0)))


def _softmax(scores: Array, *, skips_zeros: bool = False) -> Array:
    columns = np.ascontiguousarray(scores.T)  # NumPy is slow along a short last axis.
    with np.errstate(invalid="ignore"):
        powers = np.exp(columns - columns.max(axis=0))
        if skips_zeros:
            powers[np.abs(columns) <= 1e-7] = 0
        return np.ascontiguousarray((powers / powers.sum(axis=0)).T)


def _probit(scores: Array) -> Array:
    inside = (scores > 0) & (scores < 1)
    results = np.select([scores == 0, scores == 1], [-np.inf, np.inf], np.nan).astype(scores.dtype)
    results[inside] = list(map(NormalDist().inv_cdf, scores[inside].tolist()))
    return results


TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": _softmax,
    "LOGISTIC": _logistic,
    "SOFTMAX_ZERO": lambda scores: _softmax(scores, skips_zeros=True),
    "PROBIT": _probit,
}
"""In the order of TreeEnsemble's numbers."""
