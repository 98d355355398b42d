"""Sums of products, and norms."""

from __future__ import annotations

import math
import re
import string
from collections.abc import Iterable, Sequence
from typing import Any

from tensorwright._base.errors import InputError, ShapeError
from tensorwright._graph.kinds import FloatT, NumberT, NumPyData
from tensorwright._graph.output import Output, Same, apply, as_operands
from tensorwright._ops import statistics
from tensorwright._ops.arguments import (
    Axes,
    arguments_of,
    axis_tuple,
    combine,
    dims_of,
    equal_sizes,
    length,
)
from tensorwright._ops.creation import arange
from tensorwright._ops.manipulation import moveaxis, permute_dims, reshape
from tensorwright._ops.unary import conj
from tensorwright._primitives.layers import Einsum, MatMul
from tensorwright._primitives.reductions import Reduce
from tensorwright._primitives.spec import FLOATS, NUMBERS, agree, axes_of, broadcast

_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"


def matmul(x1: Output[NumberT], x2: Same[NumberT] | NumPyData, /) -> Output[NumberT]:
    """`x1 @ x2`. Integers wrap."""
    return combine(MatMul(), x1, x2)


def vecdot(
    x1: Output[NumberT], x2: Same[NumberT] | NumPyData, /, *, axis: int = -1
) -> Output[NumberT]:
    """The dot products of the vectors along an axis. Those of `x1` are conjugated."""
    a, b = as_operands("vecdot", [x1, x2])
    with arguments_of("vecdot", a, b, accepts=NUMBERS):
        a, b = moveaxis(conj(a), axis, -1), moveaxis(b, axis, -1)
        return matmul(a[..., None, :], b[..., None])[..., 0, 0]


def tensordot(
    x1: Output[NumberT],
    x2: Same[NumberT] | NumPyData,
    /,
    *,
    axes: int | tuple[Sequence[int], Sequence[int]] = 2,
) -> Output[NumberT]:
    """The sum of products over pairs of axes, or over the last of `x1` and first of `x2`."""
    a, b = as_operands("tensordot", [x1, x2])
    with arguments_of("tensordot", a, b, accepts=NUMBERS):
        left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
        left, right = axes_of(left, dims_of(a)), axes_of(right, dims_of(b))
        agree([len(left), len(right)], "the numbers of axes")
        inner = [
            equal_sizes(length(a, one), length(b, other), "the sizes of two paired axes")
            for one, other in zip(left, right, strict=True)
        ]
        rows, columns = (
            {axis: length(x, axis) for axis in range(len(dims_of(x))) if axis not in summed}
            for x, summed in ((a, left), (b, right))
        )
        a = _matrix(permute_dims(a, [*rows, *left]), rows.values(), inner)
        b = _matrix(permute_dims(b, [*right, *columns]), inner, columns.values())
        return reshape(a @ b, [*rows.values(), *columns.values()])


def _matrix(x: Output[Any], rows: Iterable[Any], columns: Iterable[Any]) -> Output[Any]:
    return reshape(x, [math.prod(rows), math.prod(columns)])


def einsum(equation: str, /, *operands: Output[NumberT]) -> Output[NumberT]:
    """The sum of products that `equation` spells, as in `np.einsum`. Integers wrap."""
    factors = as_operands("einsum", operands)
    with arguments_of("einsum", *factors, accepts=NUMBERS):
        terms, result = _parse(equation, [len(dims_of(x)) for x in factors])
        for at, term in enumerate(terms):
            factors[at], terms[at] = _diagonal(factors[at], term)
        labels = result + "".join(sorted(set("".join(terms)) - set(result)))
        sizes = broadcast(
            *(
                tuple(dims_of(x)[term.index(label)] if label in term else 1 for label in labels)
                for x, term in zip(factors, terms, strict=True)
            )
        )
        if factors[0].dtype.is_floating_point and all(terms):
            dims = (sizes or ())[: len(result)]
            return apply(Einsum(f"{','.join(terms)}->{result}", dims), *factors)
        return _multiplied_out(factors, terms, labels, len(result))


def _parse(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The operands' terms and the result's, with lower-case letters for every axis."""
    text = equation.replace(" ", "") if isinstance(equation, str) else ""
    if not re.fullmatch(rf"{_TERM}(,{_TERM})*(->{_TERM})?", text):
        raise InputError(f"expected an equation such as 'ij,jk->ik'; got {equation!r}.")
    inputs, arrow, result = text.partition("->")
    terms = inputs.split(",")
    agree([len(terms), len(ranks)], "the numbers of terms and operands")
    spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    for term, count in zip(terms, spare, strict=True):
        if count < 0 or (count and "..." not in term):
            raise ShapeError(f"the term {term!r} does not have one letter for each axis.")
    hidden = "".join(map(chr, range(0x100, 0x100 + max(spare))))
    terms = [t.replace("...", hidden[len(hidden) - n :]) for t, n in zip(terms, spare, strict=True)]
    once = sorted(label for label in inputs if label.isalpha() and inputs.count(label) == 1)
    result = result.replace("...", hidden) if arrow else hidden + "".join(once)
    used = list(dict.fromkeys("".join(terms)))
    if len(set(result)) < len(result) or not set(hidden) <= set(result) <= set(used):
        raise InputError("the result must keep any ..., and name only the operands' axes, once.")
    if len(used) > len(string.ascii_lowercase):
        raise InputError("an equation may name 26 axes at most.")
    letters = str.maketrans(dict(zip(used, string.ascii_lowercase, strict=False)))
    return [term.translate(letters) for term in terms], result.translate(letters)


def _diagonal(x: Output[Any], term: str) -> tuple[Output[Any], str]:
    """The operand with one axis for each letter that its term repeats."""
    for label in sorted({label for label in term if term.count(label) > 1}):
        axes = [axis for axis, other in enumerate(term) if other == label]
        size = length(x, axes[0])
        sizes = (equal_sizes(size, length(x, at), "the sizes of a repeated letter") for at in axes)
        x = moveaxis(x, axes, range(len(axes)))[tuple(map(arange, sizes))]
        term = label + term.replace(label, "")
    return x, term


def _multiplied_out(
    factors: list[Output[Any]], terms: list[str], labels: str, kept: int
) -> Output[Any]:
    """An einsum as products and sums, since ONNX Runtime's own is not exact for integers."""
    total: Any = None
    for at, (x, term) in enumerate(zip(factors, terms, strict=True)):
        x = permute_dims(x, [term.index(label) for label in labels if label in term])
        x = x[tuple(slice(None) if label in term else None for label in labels)]
        total = x if total is None else total * x
        later = labels[:kept] + "".join(terms[at + 1 :])
        done = tuple(labels.index(label) for label in term if label not in later)
        total = apply(Reduce("Sum", done, True), total)
    result: Output[Any] = total[(..., *[0] * (len(labels) - kept))]
    return result


def vector_norm(
    x: Output[FloatT], /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2
) -> Output[FloatT]:
    """The norm of order `ord` over the given axes, or over all. The default is Euclidean."""
    with arguments_of("vector_norm", x, accepts=FLOATS):
        if ord == 2:
            return apply(Reduce("Norm", axis_tuple(axis), bool(keepdims)), x)
        size: Output[Any] = abs(statistics.widened(x))
        if math.isinf(ord):
            extreme = statistics.max if ord > 0 else statistics.min
            return extreme(size, axis=axis, keepdims=keepdims).cast(x.dtype)
        terms = (size != 0).cast(size.dtype) if ord == 0 else size if ord == 1 else size**ord
        total = statistics.sum(terms, axis=axis, keepdims=keepdims)
        norm: Output[FloatT] = (total if ord in (0, 1) else total ** (1 / ord)).cast(x.dtype)
        return norm
