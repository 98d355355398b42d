"""Whether two computations of one result differ by more than rounding."""

import math
from collections.abc import Sequence

import numpy as np

from tensorwright._runtime.tolerance import Metric
from tensorwright._tensor.incoming import Array
from tensorwright._tensor.tensor import wrap
from tensorwright.dtypes import Variant
from tensorwright.dtypes._lookup import from_numpy

# What rounding can add up to in a deep model, by the width of the float in bytes.
_ROUNDING = {1: 0.25, 2: 2e-2, 4: 1e-4, 8: 1e-9}


def deviation(expected: Array, actual: Array) -> float:
    """How far `actual` is from `expected`; infinite if their shapes, NaNs or infinities differ.

    For floats it is the largest difference over the largest expected magnitude, and for anything
    else the share of elements that differ.
    """
    if expected.shape != actual.shape or expected.dtype != actual.dtype:
        return math.inf
    if expected.size == 0:
        return 0.0
    if expected.dtype.hasobject:
        if isinstance(expected.flat[0], bytes | str):
            return float(np.mean(expected != actual))
        return float(wrap(Variant, expected) != wrap(Variant, actual))
    if not _is_inexact(expected):
        return float(np.mean(expected != actual))
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    left, right = expected.astype(wide), actual.astype(wide)
    finite = np.isfinite(left) & np.isfinite(right)
    if not np.array_equal(left[~finite], right[~finite], equal_nan=True):
        return math.inf
    left, right = left[finite], right[finite]
    difference = float(np.abs(left - right).max(initial=0))
    scale = float(np.abs(left).max(initial=0))
    return difference / scale if scale else difference


def error_by(metric: Metric, expected: Sequence[Array], actual: Sequence[Array]) -> float:
    """The error of one output over many examples."""
    pairs = list(zip(expected, actual, strict=True))
    worst = max((deviation(*pair) for pair in pairs), default=0.0)
    is_real = all(_is_inexact(x) and x.dtype.kind != "c" for x in expected)
    if metric == "max" or math.isinf(worst):
        return worst
    if not is_real:
        differing = sum(deviation(*pair) * pair[0].size for pair in pairs)
        return differing / max(sum(x.size for x in expected), 1)
    vectors = [(_vectors(left), _vectors(right)) for left, right in pairs if left.size]
    if metric == "cosine":
        return max((_angle(left, right) for left, right in vectors), default=0.0)
    moved = [_top(left) != _top(right) for left, right in vectors]
    return float(np.concatenate(moved).mean()) if moved else 0.0


def _vectors(array: Array) -> Array:
    """The vectors along the last axis, with 0 for what is not finite."""
    rows = np.atleast_1d(array).astype(np.float64)
    return np.nan_to_num(rows.reshape(-1, rows.shape[-1]), posinf=0, neginf=0)


def _top(vectors: Array) -> Array:
    """A lone score is a logit, whose sign is the label."""
    return np.asarray(vectors.argmax(axis=1) if vectors.shape[1] > 1 else vectors[:, 0] > 0)


def _angle(left: Array, right: Array) -> float:
    """The largest `1 - cos`, as half the squared distance between unit vectors."""
    first, second = (
        x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-300) for x in (left, right)
    )
    return float(np.square(first - second).sum(axis=1).max() / 2)


def first_disagreement(
    names: Sequence[str], expected: Sequence[Array], actual: Sequence[Array], tolerance: float = 0.0
) -> str | None:
    """Describe the first result that differs by more than rounding and `tolerance`."""
    for name, left, right in zip(names, expected, actual, strict=True):
        if left.shape != right.shape:
            return f"{name!r} has shape {list(right.shape)} instead of {list(left.shape)}"
        allowed = _ROUNDING[left.real.itemsize] if _is_inexact(left) else 0.0
        if (found := deviation(left, right)) > max(allowed, tolerance):
            return f"{name!r} is off by {found:.2g} (relative)"
    return None


def _is_inexact(array: Array) -> bool:
    return not array.dtype.hasobject and from_numpy(array.dtype)._kind in ("float", "complex")
