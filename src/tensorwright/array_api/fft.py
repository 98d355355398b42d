"""Discrete Fourier transforms."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorwright._graph.output import apply
from tensorwright._primitives.layers import Fourier
from tensorwright._primitives.spec import one_of
from tensorwright.array_api._array import Array, array_of
from tensorwright.array_api._creation import arange, asarray, zeros
from tensorwright.array_api._dispatch import IMPLEMENTATIONS
from tensorwright.array_api._elementwise import where
from tensorwright.array_api._manipulation import concat, moveaxis, roll
from tensorwright.array_api._operands import converted
from tensorwright.array_api._types import inexact

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

_Axes = Sequence[int] | None
_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def _resized(x: Array, n: Any) -> Array:
    """The last axis cut, or filled with zeros, to `n`."""
    if n is None:
        return x
    missing = np.maximum(n - x.shape[-1], 0)
    if isinstance(missing, np.integer) and not missing:
        return x[..., :n]
    return concat([x[..., :n], zeros([*x.shape[:-1], missing], x.dtype)], -1)


def _transform(x: Array, n: Any, axis: int, norm: str | None, is_inverse: bool) -> Array:
    one_of(norm or "backward", "norm", "backward", "ortho", "forward")
    x = _resized(moveaxis(Array(inexact(x)), axis, -1), n)
    result = Array(apply(Fourier(is_inverse), converted(x, np.result_type(x.dtype, 1j))))
    if power := {"ortho": 0.5, "forward": 1.0}.get(norm or ""):
        result = result * x.shape[-1] ** (power if is_inverse else -power)
    return moveaxis(result, -1, axis)


def fft(x: Array, /, n: Any = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The transform along one axis."""
    return _transform(x, n, axis, norm, is_inverse=False)


def ifft(x: Array, /, n: Any = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The inverse of `fft`."""
    return _transform(x, n, axis, norm, is_inverse=True)


def rfft(x: Array, /, n: Any = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The transform of real numbers, without the half that mirrors the other."""
    whole = moveaxis(fft(x, n, axis, norm), axis, -1)
    return moveaxis(whole[..., : whole.shape[-1] // 2 + 1], -1, axis)


def irfft(x: Array, /, n: Any = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The inverse of `rfft`, with `n` elements."""
    x = moveaxis(array_of(x), axis, -1)
    n = 2 * (x.shape[-1] - 1) if n is None else n
    half = _resized(x, n // 2 + 1)
    whole = concat([half, half[..., 1 : (n + 1) // 2][..., ::-1].conj()], -1)
    return moveaxis(ifft(whole, norm=norm).real.copy(), -1, axis)


def hfft(x: Array, /, n: Any = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The transform of a signal whose second half mirrors the first."""
    return irfft(x.conj(), n, axis, _OPPOSITE.get(norm, norm))


def ihfft(x: Array, /, n: Any = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The inverse of `hfft`."""
    return rfft(x, n, axis, _OPPOSITE.get(norm, norm)).conj()


def _steps(x: Array, s: Sequence[Any] | None, axes: _Axes) -> list[tuple[Any, int]]:
    """The length and the axis of each transform."""
    axes = range(-len(s) if s else -x.ndim, 0) if axes is None else axes
    pairs = zip(s or [None] * len(axes), axes, strict=True)
    return [(x.shape[axis] if isinstance(n, int) and n == -1 else n, axis) for n, axis in pairs]


def fftn(x: Array, /, s: Any = None, axes: _Axes = None, norm: str | None = "backward") -> Array:
    """The transform along several axes, or along all."""
    for step in _steps(x, s, axes):
        x = fft(x, *step, norm)
    return x


def ifftn(x: Array, /, s: Any = None, axes: _Axes = None, norm: str | None = "backward") -> Array:
    """The inverse of `fftn`."""
    for step in _steps(x, s, axes):
        x = ifft(x, *step, norm)
    return x


def rfftn(x: Array, /, s: Any = None, axes: _Axes = None, norm: str | None = "backward") -> Array:
    """`fftn` of real numbers, with half of the last axis."""
    *others, last = _steps(x, s, axes)
    return fftn(rfft(x, *last, norm), [n for n, _ in others], [axis for _, axis in others], norm)


def irfftn(x: Array, /, s: Any = None, axes: _Axes = None, norm: str | None = "backward") -> Array:
    """The inverse of `rfftn`."""
    *others, last = _steps(x, s, axes)
    return irfft(ifftn(x, [n for n, _ in others], [axis for _, axis in others], norm), *last, norm)


def fftfreq(n: Any, /, d: Any = 1.0, *, dtype: Any = None, device: object = None) -> Array:
    """The frequency of each of `fft`'s results, for samples that are `d` apart."""
    steps = arange(n, device=device)
    return asarray(where(steps < (n + 1) // 2, steps, steps - n) / (n * d), dtype)


def rfftfreq(n: Any, /, d: Any = 1.0, *, dtype: Any = None, device: object = None) -> Array:
    """The frequency of each of `rfft`'s results."""
    return asarray(arange(n // 2 + 1, device=device) / (n * d), dtype)


def _shifted(x: Array, axes: Any, sign: int) -> Array:
    chosen = range(x.ndim) if axes is None else np.atleast_1d(axes).tolist()
    return roll(x, [sign * (x.shape[axis] // 2) for axis in chosen], chosen)


def fftshift(x: Array, /, axes: Any = None) -> Array:
    """`x` with the frequency 0 in the middle."""
    return _shifted(x, axes, 1)


def ifftshift(x: Array, /, axes: Any = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)


IMPLEMENTATIONS.update({getattr(np.fft, name): globals()[name] for name in __all__})
IMPLEMENTATIONS.update(
    {
        getattr(np.fft, f"{name}2"): functools.partial(globals()[f"{name}n"], axes=(-2, -1))
        for name in ("fft", "ifft", "rfft", "irfft")
    }
)
