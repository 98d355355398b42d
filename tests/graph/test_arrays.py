"""Every function that is not element-wise, on every type that it accepts, against NumPy."""

import math

import numpy as np
import pytest

import tensorwright as tw
from tests.support.oracle import (
    ELEMENTS,
    FLOATS,
    INEXACT,
    INTEGERS,
    NUMBERS,
    ORDERED,
    REALS,
    SORTABLE,
    TRUTHS,
    assert_refuses_the_rest,
    cases,
    check,
)

AB, ABC = ["a", "b"], ["a", "b", "c"]
AXES = [None, 0, -1, (0, 2), ()]
TOTALS = {"ulps": 32, "tame": True}
TABLE = {}


def case(accepted, *shapes, numpy=None, **options):
    """Register a function of (tw or np, *operands). `numpy` stands in where NumPy's differs."""

    def register(function):
        reference = numpy or (lambda *arrays: function(np, *arrays))
        ours = lambda *outputs: function(tw, *outputs)  # noqa: E731
        TABLE[function.__name__] = accepted, shapes, ours, reference, options

    return register


def zero_of(x):
    return "" if x.dtype == object else 0


def over_axes(function, x, axes=AXES, **options):
    return [function(x, axis=a, keepdims=k, **options) for a in axes for k in (False, True)]


@case(ELEMENTS, ABC)
def rearranging(xp, x):
    a, b, c = xp.shape(x)
    return [
        xp.reshape(x, [-1]),
        xp.reshape(x, [c, b * a]),
        xp.expand_dims(x, 1),
        xp.expand_dims(x, -1),
        xp.expand_dims(x, (0, -2)),
        xp.squeeze(x[None, :, None], (0, 2)),
        xp.permute_dims(x, (2, 0, 1)),
        xp.moveaxis(x, (0, 1), (-1, 0)),
        xp.matrix_transpose(x),
        x.mT,
        xp.flip(x),
        xp.flip(x, axis=1),
        xp.broadcast_to(x[:, None], [2, a, 3, b, c]),
    ]


@case(ELEMENTS, AB, AB, ["c", "b"])
def joining(xp, x, y, z):
    return [
        xp.concat([x, z, y]),
        xp.concat([x, y], axis=-1),
        xp.concat([x, z], axis=None),
        xp.stack([x, y], axis=1),
        *xp.unstack(xp.stack([x, y], axis=-1), axis=-1),
        *xp.broadcast_arrays(x[:, None], z),
        *xp.meshgrid(xp.reshape(x, [-1]), xp.reshape(z, [-1])),
    ]


@case(ELEMENTS, AB, [3])
def repeating(xp, x, y):
    return [
        xp.roll(x, 2),
        xp.roll(x, (-1, 7), axis=(0, 1)),
        xp.tile(x, (2, 1, 3)),
        xp.tile(x, (0,)),
        xp.repeat(x, 2),
        xp.repeat(x, 3, axis=1),
        xp.repeat(y, [2, 0, 1]),
        xp.repeat(x, 0, axis=0),
        xp.repeat(xp.stack([y, y]), xp.shape(x), axis=0),
    ]


WIDTHS = [(1, 0), (7, 2)]
MODES = ["edge", "reflect", "symmetric", "wrap"]


@case(ELEMENTS, AB, least=1, numpy=lambda x: [np.pad(x, WIDTHS, mode=mode) for mode in MODES])
def padding_from_inside(xp, x):
    return [xp.pad(x, WIDTHS, mode=mode) for mode in MODES]


def padded(x, value):
    result = np.full(np.add(x.shape, (1, 9)), value, x.dtype)
    result[1:, 7:-2] = x
    return result


@case(ELEMENTS, AB, [], numpy=lambda x, value: [padded(x, value), padded(x, zero_of(x))])
def padding_with_a_value(xp, x, value):
    return [xp.pad(x, WIDTHS, value=value), xp.pad(x, WIDTHS)]


def filled(x, value):
    zeros, above = np.full_like(x, zero_of(x)), ~np.tri(*x.shape, 1, dtype=bool)
    return [zeros, np.full_like(x, value), np.where(above, zeros, x), np.where(above, x, zeros)]


@case(ELEMENTS, AB, [], numpy=filled)
def filling(xp, x, value):
    return [xp.zeros_like(x), xp.full_like(x, value), xp.tril(x, k=1), xp.triu(x, k=2)]


@case(TRUTHS, AB)
def ones(xp, x):
    a, b = xp.shape(x)
    return [xp.ones_like(x), xp.eye(a, b, k=-1, dtype=x.dtype), xp.eye(b, dtype=x.dtype)]


@case(ELEMENTS, ABC, least=2)
def taking(xp, x):
    grid = xp.arange(xp.shape(x)[2])[None, None, ::-1]
    return [
        xp.take(x, [[1, -1]], axis=1),
        xp.take(x, [3, 0]),
        x[1, ..., ::-2],
        x[[0, 1], :, [1, -1]],
        xp.take_along_axis(x, grid, axis=2),
        xp.take_along_axis(x, grid % 2 - 1, axis=0),
        x[x == x[0]],
    ]


def assigned(x, updates, combine=None):
    results = []
    for key in ([1, -1, 1], ([0, 1, 0], [-1, 0, -1])):
        results.append(x.copy())
        values = updates if isinstance(key, list) else updates[:, 0]
        if combine:
            combine.at(results[-1], key, values)
        else:
            results[-1][key] = values
    return results


def scattered(x, updates, combine):
    return [
        tw.scatter(x, [1, -1, 1], updates, combine=combine),
        tw.scatter(x, ([0, 1, 0], [-1, 0, -1]), updates[:, 0], combine=combine),
    ]


@case(ELEMENTS, AB, [3, "b"], least=2, numpy=assigned)
def scatter_replace(xp, x, updates):
    return scattered(x, updates, "replace")


@case(NUMBERS, AB, [3, "b"], least=2, numpy=lambda *a: assigned(*a, np.add), **TOTALS)
def scatter_add(xp, x, updates):
    return scattered(x, updates, "add")


@case(
    REALS,
    AB,
    [3, "b"],
    least=2,
    numpy=lambda *a: assigned(*a, np.minimum) + assigned(*a, np.maximum),
)
def scatter_extremes(xp, x, updates):
    return scattered(x, updates, "min") + scattered(x, updates, "max")


def segment_sums(x):
    return np.stack(
        [x[at::3].sum(0, dtype=x.dtype) for at in range(3)] + [np.zeros(x.shape[1], x.dtype)]
    )


@case(NUMBERS, AB, numpy=segment_sums, **TOTALS)
def segment_sum(xp, x):
    return xp.segment_sum(x, xp.arange(xp.shape(x)[0]) % 3, 4)


@case(INTEGERS, AB, numpy=lambda x: (x[..., None] == np.arange(8, dtype=x.dtype)).astype("f"))
def one_hot(xp, x):
    return xp.one_hot(x, 8)


@case(NUMBERS, ABC, **TOTALS)
def sums(xp, x):
    running = [xp.cumulative_sum(x, axis=a, dtype=x.dtype, include_initial=a < 0) for a in (1, -1)]
    return [*over_axes(xp.sum, x, dtype=x.dtype), *running]


@case(NUMBERS, ["a", 2, 2], **TOTALS)
def products(xp, x):
    running = [xp.cumulative_prod(x, axis=a, dtype=x.dtype, include_initial=a < 0) for a in (0, -1)]
    return [*over_axes(xp.prod, x, AXES[1:], dtype=x.dtype), *running]


@case(NUMBERS, AB, ["a", 1], **TOTALS)
def differences(xp, x, y):
    return [xp.diff(x), xp.diff(x, axis=0), xp.diff(x, prepend=y, append=y), xp.diff(x, n=0)]


@case(ORDERED, ABC, least=1)
def extremes(xp, x):
    values = [*over_axes(xp.max, x), *over_axes(xp.min, x)]
    return [*values, *over_axes(xp.argmax, x, AXES[:3]), *over_axes(xp.argmin, x, AXES[:3])]


@case(ORDERED, ["a", 40])
def extremes_of_long_rows(xp, x):
    return [f(x, axis=1) for f in (xp.max, xp.min, xp.argmax, xp.argmin)]


@case(INEXACT, ABC, **TOTALS)
def mean(xp, x):
    return over_axes(xp.mean, x)


@case(FLOATS, ABC, floor=1e-6, **TOTALS)
def spread(xp, x):
    return [*over_axes(xp.var, x, AXES[:4]), *over_axes(xp.std, x, AXES[:4], correction=1)]


@case(FLOATS, ABC, least=1, **TOTALS)
def norms(xp, x):
    orders = [2, 1, 0, 3, -1, math.inf, -math.inf]
    return [y for order in orders for y in over_axes(xp.linalg.vector_norm, x, AXES[:4], ord=order)]


@case(TRUTHS, ABC)
def truths(xp, x):
    counts = [xp.count_nonzero(x, axis=axis, keepdims=True) for axis in AXES[:4]]
    return [*over_axes(xp.any, x), *over_axes(xp.all, x), *counts, *xp.nonzero(x)]


def descending(x, axis):
    """A stable order from largest to smallest: ascending on the mirrored axis, mirrored back."""
    return np.flip(x.shape[axis] - 1 - np.argsort(np.flip(x, axis), axis, stable=True), axis)


def sorted_ways(x):
    top = descending(x, 1)[:, :3]
    ascending = [np.sort(x, 0), np.argsort(x, stable=True), descending(x, 0)]
    return [*ascending, np.take_along_axis(x, top, 1), top, np.argsort(x, stable=True)[:, :1]]


@case(SORTABLE, ["a", 20], numpy=sorted_ways)
def sorting(xp, x):
    ways = [xp.sort(x, axis=0), xp.argsort(x), xp.argsort(x, axis=0, descending=True)]
    return [*ways, *xp.top_k(x, 3), xp.top_k(x, 1, largest=False).indices]


@case(SORTABLE, ["c"], AB)
def searching(xp, table, x):
    positions = [xp.searchsorted(xp.sort(table), x, side=side) for side in ("left", "right")]
    return [*positions, xp.searchsorted(table, x, sorter=xp.argsort(table)), xp.isin(x, table)]


def uniques(x):
    flat = x.ravel().tolist()
    order = np.argsort(x.ravel(), stable=True).tolist()
    first = [at for at in order if not any(other == flat[at] for other in flat[:at])]
    inverse = [
        next(n for n, f in enumerate(first) if f == at or flat[f] == v) for at, v in enumerate(flat)
    ]
    first, inverse = np.array(first, np.int64), np.array(inverse, np.int64)
    values, counts = x.ravel()[first], np.bincount(inverse)
    inverse = inverse.reshape(x.shape)
    return [values, first, inverse, counts, values, values, counts, values, inverse]


@case(SORTABLE, AB, numpy=uniques)
def sets(xp, x):
    return [*xp.unique_all(x), xp.unique_values(x), *xp.unique_counts(x), *xp.unique_inverse(x)]


@case(NUMBERS, ABC, ["c", "d"], ["c"], **TOTALS)
def matrix_products(xp, x, y, v):
    return [
        x @ y,
        xp.matmul(x, v),
        v @ y,
        v @ v,
        xp.vecdot(x, v),
        xp.tensordot(x, y, axes=1),
        xp.tensordot(x, x, axes=([0, 2], [0, 2])),
        xp.tensordot(v, y, axes=0),
    ]


@case(NUMBERS, ABC, ["c", "c"], **TOTALS)
def einsum(xp, x, y):
    return [
        xp.einsum("abc,cd->dab", x, y),
        xp.einsum("...c,cD", x, y),
        xp.einsum("ii", y),
        xp.einsum("ii->i", y),
        xp.einsum("abc->b", x),
        xp.einsum("abc,cd,de->ae", x, y, y),
        xp.einsum("abc,abc->a", x, x[:, :1]),
        xp.einsum(",ij->ji", xp.einsum("ii", y), y),
    ]


def softmaxes(x):
    shifted = [x - x.max(axis, keepdims=True, initial=-np.inf) for axis in (0, -1)]
    totals = [np.exp(y).sum(axis, keepdims=True) for y, axis in zip(shifted, (0, -1), strict=True)]
    return [np.exp(shifted[0]) / totals[0], shifted[1] - np.log(totals[1])]


@case(FLOATS, AB, numpy=softmaxes, ulps=32, floor=1e-6)
def softmax(xp, x):
    return [xp.nn.softmax(x, axis=0), xp.nn.log_softmax(x)]


def layer_norms(x, scale):
    def normal(axis):
        return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 0.125)

    return [normal(-1) * scale + scale, normal((1, 2))]


@case(FLOATS, ABC, ["c"], numpy=layer_norms, floor=1e-5, least=1, **TOTALS)
def layer_norm(xp, x, scale):
    norm = xp.nn.layer_norm
    return [norm(x, scale, scale, epsilon=0.125), norm(x, axis=1, epsilon=0.125)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "dtype"), cases(TABLE))
def test_agrees_with_numpy(name, dtype):
    _, shapes, ours, reference, options = TABLE[name]
    check(ours, reference, *[(dtype, shape) for shape in shapes], **options)


@pytest.mark.parametrize("name", TABLE)
def test_other_types_are_refused(name):
    accepted, shapes, ours, _, _ = TABLE[name]
    is_scalar = (tw.Resource, tw.Variant)  # These have no axes, which may be refused first.
    assert_refuses_the_rest(ours, [*accepted, *is_scalar], *shapes)
