"""Random expressions, in which ONNX Runtime's optimisers meet our lowerings."""

import random

import numpy as np
import pytest

import tensorwright as tw
from tests.support.oracle import INTEGERS, check

STEPS = [
    lambda xp, a, b, c: a + c,
    lambda xp, a, b, c: c - a,
    lambda xp, a, b, c: a * c,
    lambda xp, a, b, c: a * b,
    lambda xp, a, b, c: a // xp.where(b == 0, 1, b),
    lambda xp, a, b, c: c // xp.where(a == 0, 1, a) * b,
    lambda xp, a, b, c: (a @ b) // np.where(c == 0, 2, c),
    lambda xp, a, b, c: (a // np.where(c == 0, 2, c)) @ b.mT,
    lambda xp, a, b, c: (a @ b) * c + b[0],
    lambda xp, a, b, c: a % np.where(c == 0, 5, c),
    lambda xp, a, b, c: xp.where(a != b, c, b),
    lambda xp, a, b, c: xp.clip(xp.maximum(a, c), 0, 6),
    lambda xp, a, b, c: xp.sum(a, axis=0, dtype=a.dtype, keepdims=True) - b,
    lambda xp, a, b, c: xp.max(a.mT, axis=1) + b.mT,
    lambda xp, a, b, c: xp.concat([a[..., 1:], b[..., :1]], axis=-1),
    lambda xp, a, b, c: xp.stack([a[0], b[1]])[1] - xp.reshape(b.mT, [-1, xp.shape(a)[0]]),
    lambda xp, a, b, c: xp.pad(a, [(1, 0), (0, 0)])[::-1][1:],
    lambda xp, a, b, c: -abs(a),
]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [*INTEGERS, tw.Float32, tw.Float64])
@pytest.mark.parametrize("seed", range(6))
def test_a_random_expression_agrees_with_numpy(dtype, seed):
    def expression(xp, *values):
        rng, values = random.Random(f"{dtype} {seed}"), list(values)
        for _ in range(8 if dtype.is_integer else 3):
            constant = np.full(
                rng.choice([(), (1,), (1, 1)]), rng.choice([0, 1, 1, 2, 3]), dtype.numpy
            )
            values.append(rng.choice(STEPS)(xp, values[-1], rng.choice(values), constant))
        return values[-1]

    # Small whole floats keep every step exact, whatever the order of a sum.
    whole = None if dtype.is_integer else lambda *arrays: [np.round(a * 2) - 3 for a in arrays]
    operands = [(dtype, ["n", "n"] if seed % 2 else [3, 3])] * 2
    check(
        lambda *a: expression(tw, *a),
        lambda *a: expression(np, *a),
        *operands,
        least=3,
        tame=True,
        valid=whole,
    )
