import math

import numpy as np
import pytest

import tensorwright as tw
from tests.support.oracle import (
    BITS,
    ELEMENTS,
    FLOATS,
    INEXACT,
    INTEGERS,
    NUMBERS,
    ORDERED,
    REALS,
    SHORT_FLOATS,
    assert_refuses_the_rest,
    cases,
    check,
    edges,
)

BOOLEANS = [tw.Boolean]


def nonzero_divisor(a, b):
    return a, (b if b.dtype.kind in "fV" else np.where(b == 0, 3, b).astype(b.dtype))


def defined_power(a, b):
    if b.dtype.kind in "fV":  # NumPy itself has two answers for -inf ** 0.5.
        return np.where(a == -np.inf, -3, a).astype(a.dtype), b
    return a, (np.where(b < 0, ~b, b) if b.dtype.kind == "i" else b)


def truncate_divide(a, b):
    if a.dtype.kind == "f":
        return np.trunc(a / b)
    exact = [
        abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)
        for x, y in zip(a.tolist(), b.tolist(), strict=True)
    ]
    return np.array([q % 2**64 for q in exact], np.uint64).astype(a.dtype)


def gelu(x):
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)).astype(x.dtype) / 2


def gelu_tanh(x):
    return x * ((1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2)


def moderate(x):
    return np.clip(x.astype(np.float32), -100, 100).astype(x.dtype)


ROUNDED = {"ulps": 8}
NEAR_ZERO = {"ulps": 8, "floor": 1e-6}
# name: (accepted types, operands, options for the oracle)
TABLE = {
    "add": (NUMBERS, 2, {}),
    "subtract": (NUMBERS, 2, {}),
    "multiply": (NUMBERS, 2, {"ulps": 2}),
    "divide": (INEXACT, 2, {"ulps": 4}),
    "pow": (NUMBERS, 2, {"ulps": 64, "valid": defined_power}),
    "floor_divide": (REALS, 2, {"valid": nonzero_divisor}),
    "truncate_divide": (REALS, 2, {"valid": nonzero_divisor}),
    "remainder": (REALS, 2, {"valid": nonzero_divisor}),
    "fmod": (REALS, 2, {"valid": nonzero_divisor}),
    **dict.fromkeys(["maximum", "minimum"], (ORDERED, 2, {})),
    **dict.fromkeys(["less", "less_equal", "greater", "greater_equal"], (ORDERED, 2, {})),
    **dict.fromkeys(["equal", "not_equal"], (ELEMENTS, 2, {})),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], (BITS, 2, {})),
    **dict.fromkeys(["bitwise_left_shift", "bitwise_right_shift"], (INTEGERS, 2, {})),
    **dict.fromkeys(["logical_and", "logical_or", "logical_xor"], (BOOLEANS, 2, {})),
    **dict.fromkeys(["atan2", "hypot"], (FLOATS, 2, ROUNDED)),
    "logaddexp": (FLOATS, 2, {"ulps": 8, "floor": 2e-7}),
    "copysign": (FLOATS, 2, {}),
    "nextafter": (FLOATS, 2, {"wide": False}),
    "clip": (ORDERED, 3, {}),
    "bitwise_invert": (BITS, 1, {}),
    "logical_not": (BOOLEANS, 1, {}),
    **dict.fromkeys(["negative", "positive", "conj", "real", "imag", "round"], (NUMBERS, 1, {})),
    **dict.fromkeys(["abs", "sign", "square"], (NUMBERS, 1, {"ulps": 2})),
    **dict.fromkeys(["isnan", "isinf", "isfinite"], (NUMBERS, 1, {})),
    **dict.fromkeys(["ceil", "floor", "trunc"], (REALS, 1, {})),
    "signbit": (FLOATS, 1, {}),
    **dict.fromkeys(["reciprocal", "sqrt", "exp", "log", "sin", "cos"], (INEXACT, 1, ROUNDED)),
    **dict.fromkeys(["expm1", "log1p", "log2", "log10", "tan", "tanh"], (FLOATS, 1, ROUNDED)),
    **dict.fromkeys(["asin", "acos", "atan", "sinh", "cosh"], (FLOATS, 1, ROUNDED)),
    **dict.fromkeys(["asinh", "acosh", "atanh"], (FLOATS, 1, ROUNDED)),
    "relu": (FLOATS, 1, {}),
    "sigmoid": (FLOATS, 1, {"ulps": 8, "floor": 2e-7}),
    "gelu": (SHORT_FLOATS, 1, {**NEAR_ZERO, "valid": moderate}),
    "gelu_tanh": (SHORT_FLOATS, 1, {**NEAR_ZERO, "valid": moderate}),
}
OWN = {
    "truncate_divide": (tw.truncate_divide, truncate_divide),
    "relu": (tw.nn.relu, lambda x: np.maximum(x, 0)),
    "sigmoid": (tw.nn.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    "gelu": (tw.nn.gelu, gelu),
    "gelu_tanh": (lambda x: tw.nn.gelu(x, approximate="tanh"), gelu_tanh),
}


def functions(name):
    return OWN.get(name) or (getattr(tw, name), getattr(np, name))


@pytest.mark.parametrize(("name", "dtype"), cases(TABLE))
def test_agrees_with_numpy(name, dtype):
    _, count, options = TABLE[name]
    check(*functions(name), *[(dtype, ["all"])] * count, **options)


@pytest.mark.parametrize("name", TABLE)
def test_other_types_are_refused(name):
    accepted, count, _ = TABLE[name]
    assert_refuses_the_rest(functions(name)[0], accepted, *[[2]] * count)


WITH_CONSTANTS = {
    name: TABLE[name]
    for name in (
        *("add", "multiply", "divide", "pow", "floor_divide", "truncate_divide", "remainder"),
        *("bitwise_left_shift", "bitwise_right_shift", "maximum"),
    )
}


@pytest.mark.parametrize(("name", "dtype"), cases(WITH_CONSTANTS))
def test_a_constant_on_either_side(name, dtype):
    """Constants take shorter lowerings, and invite ONNX Runtime's optimisers."""
    ours, numpy = functions(name)
    options = dict(TABLE[name][2])
    valid = options.pop("valid", lambda a, b: (a, b))
    lefts, rights = valid(edges(dtype), edges(dtype))

    def both_sides(function, constant):
        def results(x, y):
            first = [function(x, constant(value, x)) for value in rights]
            # The product is there to meet the rule that rewrites (1 / y) * y.
            second = [function(constant(value, y), y) for value in lefts]
            return first + second + ([r * y for r in second] if dtype.is_integer else [])

        return results

    check(
        both_sides(ours, lambda value, like: np.asarray(value)),
        both_sides(numpy, lambda value, like: np.full_like(like, value)),
        *[(dtype, ["all"])] * 2,
        valid=valid,
        **options,
    )


@pytest.mark.parametrize(("name", "dtype"), cases({"where": (ELEMENTS,)}))
def test_where(name, dtype):
    check(tw.where, np.where, (tw.Boolean, ["a", 1]), (dtype, ["b"]), (dtype, ["a", "b"]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_clip_to_constants(dtype):
    bounds = [(-1, 2.5), (None, 1), (0, None), (3, 1), (-math.inf, math.inf), (math.nan, 1)]
    check(
        lambda x: [tw.clip(x, *pair) for pair in bounds],
        lambda x: [np.clip(x, *pair) for pair in bounds],
        (dtype, ["all"]),
    )


def test_operators_are_the_functions():
    def arithmetic(a, b):
        return [a + b, a - b, a * b, a // b, a % b, a << b, a >> b, a & b, a | b, a ^ b, a**3]

    def reflected(a, b):
        return [*arithmetic(5, b)[:-1], 3 ** (b & 7), -a, +a, ~a, abs(a)]

    def comparisons(a, b):
        return [a < b, a <= b, a > b, a >= b, a == b, a != b, 3 < a, 3 == a]  # noqa: SIM300

    for function in (arithmetic, reflected, comparisons):
        check(function, function, *[(tw.Int8, ["all"])] * 2, valid=nonzero_divisor)
    check(lambda a, b: (a / b, 2 / b), lambda a, b: (a / b, 2 / b), *[(tw.Float32, ["all"])] * 2)
