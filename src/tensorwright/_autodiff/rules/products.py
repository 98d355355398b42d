"""Gradients of sums of products, which are sums of products."""

import math
from collections.abc import Callable
from typing import Any

from tensorwright._autodiff.cotangents import summed_to, unbroadcast
from tensorwright._graph.output import apply
from tensorwright._ops.arguments import dims_of
from tensorwright._ops.creation import shape
from tensorwright._ops.manipulation import reshape
from tensorwright._ops.products import einsum
from tensorwright._primitives.layers import Einsum, MatMul
from tensorwright._primitives.movement import Expand


def _matmul(primitive: MatMul, at: int, g: Any, y: Any, a: Any, b: Any) -> Any:
    if len(dims_of(b)) == 1:
        share = _matmul(primitive, at, g[..., None], y, a, b[:, None])
        return share[:, 0] if at else share
    if len(dims_of(a)) == 1:
        share = _matmul(primitive, at, g[..., None, :], y, a[None], b)
        return share if at else share[0]
    if at and b.rank == 2:  # One product of all the rows, and no gradient for each of a stack.
        return _as_matrix(a).mT @ _as_matrix(g)
    x, other, share = (b, a, a.mT @ g) if at else (a, b, g @ b.mT)
    return unbroadcast(share, dims_of(x)[:-2], [dims_of(other)[:-2]], x)


def _as_matrix(x: Any) -> Any:
    *stack, columns = shape(x)
    return x if x.rank == 2 else reshape(x, [math.prod(stack), columns])


def _einsum(primitive: Einsum, at: int, g: Any, y: Any, *operands: Any) -> Any:
    inputs, result = primitive.equation.split("->")
    terms, factors = inputs.split(","), list(operands)
    own, x = terms[at], factors[at]
    terms[at], factors[at] = result, g
    shared = "".join(letter for letter in own if letter in "".join(terms))
    share = einsum(f"{','.join(terms)}->{shared}", *factors)
    share = share[tuple(slice(None) if letter in shared else None for letter in own)]
    if dims_of(share) != dims_of(x) or None in dims_of(x):
        share = apply(Expand(), share, shape(x))
    return summed_to(share, x, share)


RULES: dict[object, Callable[..., Any]] = {MatMul: _matmul, Einsum: _einsum}
