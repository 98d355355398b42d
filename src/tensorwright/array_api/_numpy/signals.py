"""Curves, windows and running extremes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensorwright._base.errors import InputError, ShapeError
from tensorwright._graph import Output
from tensorwright._ops.control import while_loop
from tensorwright._primitives.spec import one_of
from tensorwright.array_api._array import Array, array_of
from tensorwright.array_api._assignment import View
from tensorwright.array_api._creation import arange, asarray
from tensorwright.array_api._dispatch import IMPLEMENTATIONS, implements
from tensorwright.array_api._elementwise import where
from tensorwright.array_api._manipulation import (
    at_least,
    concat,
    moveaxis,
    take,
)
from tensorwright.array_api._numpy.checks import refusing
from tensorwright.array_api._operands import converted, holds_lazy
from tensorwright.array_api._types import inexact, result_type


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = asarray(x, float), asarray(xp, float), asarray(fp, result_type(fp, float))
    after = refusing(
        np.searchsorted(xp, x, "right"),
        xp.shape[0] != fp.shape[0],
        "xp and fp must have one length",
    )
    at = np.maximum(after - 1, 0)
    slopes = concat([np.diff(fp) / np.diff(xp), [0.0]])
    start, gap = fp[at], x - xp[at]
    inner = where(gap == 0, start, slopes[at] * gap + start)
    if holds_lazy(xp.shape) or xp.shape[0] == 1:  # With one point, NumPy gives it even for NaN.
        inner = where(xp.shape[0] == 1, fp[0], inner)
    inner = where(x < xp[0], fp[0] if left is None else left, inner)
    return where(x > xp[-1], fp[-1] if right is None else right, inner)


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    x = array_of(x)
    total: Any = np.zeros_like(x)
    for term in array_of(p):
        total = total * x + term
    return total


@implements(np.sinc)
def _sinc(x: Any) -> Any:
    angle = math.pi * x
    return where(angle == 0, 1, np.sin(angle) / angle)


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    one_of(mode, "convolve's mode", "full", "same", "valid")
    a, v = at_least(1, a), at_least(1, v)
    if (a.ndim, v.ndim) != (1, 1):
        raise ShapeError(f"A convolution is of two vectors; got {a!r} and {v!r}.")
    [n], [k] = a.shape, v.shape
    short, long = np.minimum(n, k), np.maximum(n, k)
    start, count = {
        "full": (0, n + k - 1),
        "same": ((short - 1) // 2, long),
        "valid": (short - 1, long - short + 1),
    }[mode]
    padded = concat([np.zeros_like(a, shape=k - 1), a, np.zeros_like(a, shape=k - 1)])
    places = (arange(count) + start)[:, None] + arange(k)
    if v.dtype.kind in "biu" or (not holds_lazy(v) and np.isfinite(v).all()):
        return padded[places] @ v[::-1]
    # A zero of the padding times an infinite weight would be NaN.
    return where((places >= k - 1) & (places < n + k - 1), padded[places] * v[::-1], 0).sum(1)


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = array_of(a), array_of(v)
    found = _convolve(a, v[::-1].conj(), mode)
    if mode != "same":
        return found
    # NumPy swaps the operands if the first is shorter, which moves an even window by one.
    return where(a.size < v.size, _convolve(a[::-1], v.conj(), mode)[::-1], found)


@implements(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    widths = window_shape if isinstance(window_shape, list | tuple) else [window_shape]
    axes = normalize_axis_tuple(
        range(x.ndim) if axis is None else axis, x.ndim, allow_duplicate=True
    )
    if len(widths) != len(axes):
        raise ShapeError(f"Expected a window size for each of {len(axes)} axes; got {widths}.")

    def windows(base: Output[Any]) -> Output[Any]:
        found = Array(base)
        for at, width in zip(axes, widths, strict=True):
            size = found.shape[at]
            count = refusing(size - width + 1, size < width, "a window is larger than its axis")
            found = moveaxis(take(found, arange(count)[:, None] + arange(width), at), at + 1, -1)
        return found.output

    return x._view(View(windows, refusal="sliding windows"))


@implements(np.gradient)
def _gradient(f: Any, *spacing: Any, axis: Any = None) -> Any:
    f = Array(inexact(f))
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    steps = spacing if spacing[1:] else (spacing or (1.0,)) * len(axes)
    if len(steps) != len(axes) or any(array_of(step).ndim for step in steps):
        raise InputError("In a graph, gradient takes one spacing, or one number for each axis.")
    slopes = []
    for at, step in zip(axes, steps, strict=True):
        y = moveaxis(f, at, 0)
        rises = concat([y[[1]] - y[:1], (y[2:] - y[:-2]) / 2, y[-1:] - y[[-2]]])
        slopes.append(moveaxis(rises / step, 0, at).astype(f.dtype))
    return tuple(slopes) if slopes[1:] else slopes[0]


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = moveaxis(array_of(y), axis, -1)
    if x is not None:
        x = array_of(x)
        dx = np.diff(x if x.ndim == 1 else moveaxis(x, axis, -1))
    return (dx * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1)


def _running(ufunc: np.ufunc) -> Callable[..., Array]:
    """`accumulate` for a ufunc that may see an element twice. Each round looks twice as far."""

    def function(x: Array, axis: int = 0) -> Array:
        size = x.shape[normalize_axis_index(axis, x.ndim)]

        def further(state: tuple[Output[Any], Output[Any]]) -> tuple[Output[Any], Output[Any]]:
            reach, found = map(Array, state)
            behind = take(found, (arange(size) - reach).clip(0), axis)
            return (reach * 2).output, ufunc(behind, found).output

        state = converted(1, int), converted(x, ufunc.resolve_dtypes((x.dtype, x.dtype, None))[-1])
        if holds_lazy(size):
            state = while_loop(lambda state: state[0] < size.output, further, state)
        else:
            for _ in range((size - 1).bit_length()):
                state = further(state)
        return Array(state[1])

    return function


for _ufunc in (np.maximum, np.minimum, np.fmax, np.fmin, np.logical_and, np.logical_or):
    IMPLEMENTATIONS[_ufunc.accumulate] = _running(_ufunc)
