"""The stated error of each function, against answers with more digits."""

import ml_dtypes
import mpmath
import numpy as np
import pytest
import scipy.special

from tests.support.fused import FLOATS, Sketch, assert_same, edge_values

pytestmark = pytest.mark.usefixtures("every_processor")

MOST_ULP = {"Exp": 1.5, "Log": 1, "Tanh": 3, "Sigmoid": 3, "Erf": 1.5}
IN_FLOAT64 = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "Erf": scipy.special.erf,
}
EXACT = {
    "Exp": mpmath.exp,
    "Log": mpmath.log,
    "Tanh": mpmath.tanh,
    "Sigmoid": mpmath.sigmoid,
    "Erf": mpmath.erf,
}


def fused(op, x):
    sketch = Sketch()
    return sketch.run([sketch.op(op, [sketch.feed(x)], x)])[0]


def worst_ulp(op, x):
    result, exact = fused(op, x), IN_FLOAT64[op](x.astype(float))
    rounded = exact.astype(x.dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    assert_same(result[special], rounded[special])
    info = ml_dtypes.finfo(x.dtype)
    exponent = np.maximum(np.frexp(exact[~special])[1] - 1, info.minexp)
    return np.max(abs(result.astype(float) - exact)[~special] / 2.0 ** (exponent - info.nmant))


@pytest.mark.parametrize("op", MOST_ULP)
def test_float32_is_within_the_stated_error_over_its_whole_range(op):
    spread = np.arange(0, 1 << 32, 4099, dtype=np.uint32).view(np.float32)
    assert worst_ulp(op, np.concatenate([spread, edge_values(spread.dtype)])) <= MOST_ULP[op]


@pytest.mark.parametrize("op", MOST_ULP)
@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_every_16_bit_float_is_all_but_correctly_rounded(op, dtype):
    assert worst_ulp(op, np.arange(1 << 16, dtype=np.uint16).view(dtype)) <= 0.501


@pytest.mark.parametrize("op", MOST_ULP)
def test_float64_is_within_the_stated_error(op):
    random = np.random.default_rng(0)
    spans = [(-1.5, 1.5), (-7, 7), (-745, 709.7), (-745.2, -707)]
    x = np.concatenate([random.uniform(*span, 400) for span in spans])
    x = np.concatenate([x, 2.0 ** random.uniform(-1074, 1023 if op == "Log" else 0, 400)])
    x = abs(x) if op == "Log" else x
    with mpmath.workprec(100):
        exact = [EXACT[op](mpmath.mpf(value)) for value in x]
        errors = [
            abs(mpmath.mpf(got) - right) / np.spacing(abs(float(right)))
            for got, right in zip(fused(op, x), exact, strict=True)
        ]
    assert max(errors) <= MOST_ULP[op]


@pytest.mark.parametrize("op", MOST_ULP)
def test_float64_special_values(op):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -1e308, 5e-324, -5e-324, -746, -1e30])
    for length in (1, 40):
        assert_same(fused(op, np.tile(x, length)), np.tile(IN_FLOAT64[op](x), length))
