"""Products and norms. ONNX has no operators for factorisations, so those are left out."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorwright._base.errors import InputError, ShapeError
from tensorwright._ops import products
from tensorwright.array_api._array import Array, array_of
from tensorwright.array_api._assignment import View
from tensorwright.array_api._creation import arange, eye
from tensorwright.array_api._dispatch import implements
from tensorwright.array_api._elementwise import matmul
from tensorwright.array_api._manipulation import broadcast_to, matrix_transpose, moveaxis, stack
from tensorwright.array_api._types import inexact, promoted

__all__ = [
    "cross",
    "diagonal",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_transpose",
    "outer",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

implements(np.linalg.matmul)(matmul)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(x1: Array, x2: Array, /, axes: Any = 2) -> Array:
    """The sum of products over pairs of axes."""
    a, b = promoted(x1, x2)
    return Array(products.tensordot(a, b, axes=axes))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The dot products of the vectors along an axis. Those of `x1` are conjugated."""
    a, b = promoted(x1, x2)
    return Array(products.vecdot(a, b, axis=axis))


@implements(np.outer, np.linalg.outer)
def outer(x1: Array, x2: Array, /) -> Array:
    """Every element of `x1` times every element of `x2`."""
    return array_of(x1).ravel()[:, None] * array_of(x2).ravel()


@implements(np.cross, np.linalg.cross)
def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The cross products of the vectors of three elements along an axis."""
    a, b = (list(moveaxis(array_of(x), axis, 0)) for x in (x1, x2))
    if (len(a), len(b)) != (3, 3):
        raise ShapeError(f"A cross product needs vectors of 3 elements; got {len(a)} and {len(b)}.")
    return stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)


@implements(np.linalg.diagonal)
def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """A diagonal of each matrix."""
    row, column = max(-offset, 0), max(offset, 0)
    steps = arange(np.minimum(x.shape[-2] - row, x.shape[-1] - column))
    key = ..., (steps + row).output, (steps + column).output
    return x._view(View(lambda v: v[key], refusal="a diagonal"))


@implements(np.linalg.trace)
def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """The sum of a diagonal of each matrix."""
    return diagonal(x, offset=offset).sum(-1, dtype)


@implements(np.linalg.matrix_power)
def matrix_power(x: Array, n: int, /) -> Array:
    """Each matrix multiplied by itself, for a power of 0 or more."""
    if n < 0:
        raise InputError("A negative power needs an inverse, which ONNX has no operator for.")
    if n < 2:
        return (x if n else broadcast_to(eye(x.shape[-1], dtype=x.dtype), x.shape)).copy()
    half = matrix_power(x, n // 2)
    return half @ half @ x if n % 2 else half @ half


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Array:
    """The norm of order `ord` over the given axes, or over all."""
    sizes = inexact(abs(x) if x.dtype.kind == "c" else x)
    return Array(products.vector_norm(sizes, axis=axis, keepdims=keepdims, ord=ord))


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """The Frobenius norm of each matrix, or its largest or smallest sum of a row or a column."""
    return _norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.norm)
def _norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis).tolist()
    if ord is None or len(axes) == 1 or (ord == "fro" and len(axes) == 2):
        order = ord if ord is not None and len(axes) == 1 else 2
        return vector_norm(x, axis=tuple(axes), keepdims=keepdims, ord=order)
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise InputError(f"In a graph, a matrix norm is 'fro', ±1 or ±inf; got {ord!r}.")
    sums = vector_norm(x, axis=axes[abs(ord) != 1], keepdims=True, ord=1)
    return (sums.max if ord > 0 else sums.min)(tuple(axes), keepdims=keepdims)


# The rest are NumPy's alone.


@implements(np.dot)
def _dot(a: Any, b: Any) -> Array:
    a, b = array_of(a), array_of(b)
    if not (a.ndim and b.ndim):
        return Array(a._value) * Array(b._value)
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, ([-1], [-2]))


@implements(np.inner)
def _inner(a: Any, b: Any) -> Array:
    a, b = array_of(a), array_of(b)
    return tensordot(a, b, ([-1], [-1])) if a.ndim and b.ndim else _dot(a, b)


@implements(np.einsum)
def _einsum(equation: str, /, *operands: Any, optimize: object = False) -> Array:
    if not isinstance(equation, str):
        raise InputError("In a graph, einsum takes its equation as a string.")
    terms, arrow, result = equation.replace(" ", "").replace(".", "").partition("->")
    sums = set(terms) != set(result) if arrow else len(set(terms)) < len(terms)
    if len(operands) == 1 and not sums:  # NumPy then gives a view.
        step = View(lambda x: products.einsum(equation, x), refusal="a view made by einsum")
        return array_of(operands[0])._view(step)
    return Array(products.einsum(equation, *promoted(*map(array_of, operands))))


@implements(np.diagonal)
def _diagonal(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return diagonal(moveaxis(x, (axis1, axis2), (-2, -1)), offset=offset)


@implements(np.trace)
def _trace(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return _diagonal(x, offset, axis1, axis2).sum(-1, dtype)
