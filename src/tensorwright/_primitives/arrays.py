"""The NumPy meaning of the primitives that NumPy has no function for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorwright._tensor.incoming import Array


def widened(x: Array) -> Array:
    """16-bit floats as float32, and anything else as it is."""
    is_half = x.itemsize == 2 and x.dtype.name in ("float16", "bfloat16")
    return x.astype(np.float32) if is_half else x


def _each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), float, x.size).reshape(x.shape)


erf, erfc = _each(math.erf), _each(math.erfc)


def windows(
    x: Array,
    window: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    fill: float,
) -> Array:
    """Each window of `x` [batch, channels, *space], as [batch, channels, *positions, *window]."""
    count = len(window)
    if any(pads):
        widths = [(0, 0), (0, 0), *zip(pads[:count], pads[count:], strict=True)]
        x = np.pad(x, widths, constant_values=fill)
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True)]
    axes: Any = tuple(range(2, x.ndim))
    every: Array = sliding_window_view(x, reach, axes)
    index: Any = (..., *(slice(None, None, step) for step in (*strides, *dilations)))
    chosen: Array = every[index]
    return chosen


def correlate(taps: Array, weights: Array, groups: int) -> Array:
    """The result of `windows`, times weights of shape [filters, channels / groups, *window]."""
    count = weights.ndim - 2
    batch, positions = len(taps), taps.shape[2 : 2 + count]
    order = [0, 1, *range(2 + count, taps.ndim), *range(2, 2 + count)]
    depth = math.prod(weights.shape[1:])
    columns = taps.transpose(order).reshape(batch, groups, depth, math.prod(positions))
    result: Array = weights.reshape(groups, len(weights) // groups, depth) @ columns
    return result.reshape(batch, len(weights), *positions)


def _triangle(distance: Array) -> Any:
    return np.maximum(1 - distance, 0)


def _catmull_rom(distance: Array) -> Any:
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def resample(x: Array, axis: int, length: int, method: str, antialias: bool) -> Any:
    """One axis at another length, by Pillow's linear or cubic filter."""
    size = x.shape[axis]
    radius, weigh = (1, _triangle) if method == "linear" else (2, _catmull_rom)
    stretch = max(size / length, 1) if antialias else 1
    centres = (np.arange(length)[:, None] + 0.5) * size / length - 0.5
    reach = math.ceil(radius * stretch)
    taps = np.floor(centres).astype(np.int64) + np.arange(1 - reach, reach + 1)
    weights = weigh(np.abs(taps - centres) / stretch) * ((taps >= 0) & (taps < size))
    picked = np.moveaxis(widened(x), axis, -1)[..., taps.clip(0, size - 1)]
    return np.moveaxis((picked * weights).sum(-1) / weights.sum(-1), -1, axis)


def best_boxes(
    boxes: Array, scores: Array, count: int, most_overlap: float, least_score: float = -math.inf
) -> Array:
    """Greedy non-maximum suppression of boxes given by two opposite corners."""
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(1)
    order = np.argsort(-widened(scores), stable=True)
    pending, kept = order[scores[order] > least_score], list[int]()
    while len(pending) and len(kept) < count:
        best, pending = pending[0], pending[1:]
        kept.append(best)
        sides = np.minimum(high[best], high[pending]) - np.maximum(low[best], low[pending])
        shared = np.maximum(sides, 0).prod(1)
        pending = pending[~(shared / (areas[best] + areas[pending] - shared) > most_overlap)]
    return np.array(kept, np.int64)
