import itertools

import numpy as np
import pytest

import tensorwright as tw
from tensorwright import dtypes
from tensorwright.dtypes._lookup import ALL_TYPES
from tests.support.oracle import (
    ELEMENTS,
    FLOATS,
    INTEGERS,
    ORDERED,
    Plain,
    assert_same,
    cases,
    check,
    edges,
    members,
)

NUMERIC = members(dtypes.NumericDataType)
VALUES = [tw.Boolean, *NUMERIC]
STORAGE = [t for t in ALL_TYPES if t._bits and t not in ELEMENTS]
pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")


def defined(x, target):
    """`x` without the floats whose cast to an integer type is unspecified."""
    if target._kind != "int" or x.dtype.kind in "biu":
        return x
    with np.errstate(invalid="ignore"):
        real = x.real.astype(float) if x.dtype.kind == "c" else x.astype(float)
        fits = (real > int(target.min) - 1) & (real < int(target.max))
    return np.where(fits, x, np.zeros_like(x))


@pytest.mark.parametrize(("name", "source"), cases({"cast": (VALUES,)}))
def test_casts_agree_with_numpy_and_with_data_type_cast(name, source):
    for target in VALUES:
        check(
            lambda x, target=target: x.cast(target),
            lambda x, target=target: x.astype(target.numpy),
            (source, ["all"]),
            valid=lambda x, target=target: defined(x, target),
            wide=False,
        )
        x = defined(edges(source), target)
        [result] = Plain(traced_cast(source, target))(x)
        assert_same(np.array([target.cast(value) for value in x], target.numpy), result)


def traced_cast(*types, **options):
    y = tw.placeholder(types[0], ["n"])
    for dtype in types[1:]:
        y = y.cast(dtype, **options)
    return tw.Model.from_outputs({"y": y})


@pytest.mark.parametrize("source", [tw.Boolean, *INTEGERS, tw.Float32, tw.Float64])
def test_no_chain_of_casts_is_optimised_into_another(source):
    pairs = list(itertools.product([tw.Boolean, *INTEGERS, tw.Float32, tw.Float64], repeat=2))
    x, values = tw.placeholder(source, ["n"]), edges(source)
    values = values[(values >= 0) & (values < 100)] if source.is_floating_point else values
    chains = {f"{a}, {b}": x.cast(a).cast(b) for a, b in pairs}
    for (a, b), result in zip(pairs, Plain(tw.Model.from_outputs(chains))(values), strict=True):
        middle = values.astype(a.numpy)
        known = defined(middle, b) == middle
        assert_same(result[known], middle[known].astype(b.numpy))


@pytest.mark.parametrize("dtype", [tw.Boolean, *ORDERED])
def test_numbers_and_strings_convert_both_ways(dtype):
    values = edges(dtype)
    x = tw.placeholder(dtype, ["n"])
    texts = tw.evaluate(x.to_string(), {x: values}).tolist()
    assert texts == [tw.String.cast(value) for value in values]
    assert texts == tw.evaluate(tw.constant(values, dtype).to_string()).tolist()
    text = tw.placeholder(tw.String, ["n"])
    expected = np.array([dtype.cast(word) for word in texts], dtype.numpy)
    assert_same(tw.evaluate(text.cast(dtype), {text: texts}).numpy(), expected)
    assert_same(tw.evaluate(tw.constant(texts).cast(dtype)).numpy(), expected)
    if dtype is not tw.Float64:  # ONNX writes 8 digits.
        assert_same(expected, values, ulps=1)


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("12abc", tw.Int32),
        ("1.5", tw.Int64),
        ("", tw.Float32),
        ("1_0", tw.Int8),
        ("0x10", tw.Float64),
        ("9" * 30, tw.Int64),
        (str(2**63), tw.Int64),
        ("true", tw.Boolean),
    ],
)
def test_text_that_is_not_a_number_is_refused(text, dtype):
    with pytest.raises(tw.InputError):
        dtype.cast(text)
    with pytest.raises(tw.InputError):
        tw.constant(text).cast(dtype)
    with pytest.raises(Exception, match="Non-zero status"):
        Plain(traced_cast(tw.String, dtype))([text])


@pytest.mark.parametrize("dtype", STORAGE)
def test_storage_types(dtype):
    every = np.arange(2**dtype._bits, dtype=np.uint8).view(dtype.numpy).astype(np.float32)
    finite = np.sort(every[np.isfinite(every)])
    between = np.concatenate([finite[1:] * w + finite[:-1] * (1 - w) for w in (0.25, 0.75)])
    # Before 0.7, ml_dtypes rounds every subnormal float32 up to a power of two.
    values = np.concatenate([finite, between[np.abs(between) >= np.finfo(np.float32).tiny]])
    expected = (values.astype(np.int8) if dtype._kind == "int" else values).astype(dtype.numpy)
    x, stored = tw.placeholder(tw.Float32, ["n"], "x"), tw.placeholder(dtype, ["n"], "stored")
    results = tw.evaluate([x.cast(dtype), stored.to_float64()], {x: values, stored: expected})
    folded = tw.evaluate([tw.constant(values).cast(dtype), tw.constant(expected).to_float64()])
    assert results == folded == [tw.tensor(expected), tw.tensor(expected.astype(float))]
    assert [dtype.cast(value) for value in values] == list(expected)


def test_truncate_drops_bits_instead_of_rounding():
    values = [1.005859375, 65535, 1e6, -1.005859375, np.nan, np.inf]
    expected = {
        tw.BFloat16: [1, 65280, 999424, -1, np.nan, np.inf],
        tw.Float16: [1.005859375, 65504, np.inf, -1.005859375, np.nan, np.inf],
    }
    for source, (target, wanted) in itertools.product([tw.Float32, tw.Float64], expected.items()):
        [result] = Plain(traced_cast(source, target, truncate=True))(values)
        assert_same(result, np.array(wanted, target.numpy))
        assert_same(tw.evaluate(tw.constant(values, source).cast(target, True)).numpy(), result)
    z = tw.placeholder(tw.Complex128, [])
    assert tw.evaluate(z.cast(tw.Complex64, True), {z: 1j - 1e-9j}).item() == 1j - 2**-24 * 1j


@pytest.mark.parametrize(("name", "source"), cases({"bitcast": (NUMERIC,)}))
def test_bitcast_between_any_widths(name, source):
    for target in NUMERIC:
        ratio = target.byte_size // source.byte_size

        def viewed(x, target=target, ratio=ratio):
            flat = x.reshape(-1).view(target.numpy)
            return flat if ratio else flat.reshape(len(x), source.byte_size // target.byte_size)

        shape = ["n", ratio] if ratio > 1 else ["n"]
        check(lambda x, target=target: x.bitcast(target), viewed, (source, shape), wide=False)


def test_bitcast_checks_the_last_axis():
    with pytest.raises(tw.ShapeError, match="last axis must be 4"):
        tw.placeholder(tw.UInt8, [3]).bitcast(tw.Int32)
    x = tw.placeholder(tw.UInt8, ["n"])
    assert tw.evaluate(x.bitcast(tw.Float32), {x: [0, 0, 128, 63]}).item() == 1
    with pytest.raises(tw.RunError, match="last axis must be 4"):
        tw.evaluate(x.bitcast(tw.Int32), {x: [1, 2, 3, 4, 5]})


def test_every_type_has_its_to_method():
    for dtype in (*ELEMENTS, tw.Resource, tw.Variant):
        x = tw.placeholder(dtype if dtype._kind == "object" else tw.Int8)
        assert getattr(x, f"to_{dtype.__name__.lower()}")().dtype is dtype
        assert x.cast(x.dtype) is x


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (tw.Float32, tw.Resource),
        (tw.Variant, tw.Int8),
        (tw.Complex64, tw.String),
        (tw.Int8, tw.Map),
    ],
)
def test_a_cast_that_means_nothing_is_refused(source, target):
    with pytest.raises(tw.DTypeError):
        tw.placeholder(source).cast(target)


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("target", members(dtypes.QuantizedDataType))
def test_quantize_and_dequantize(source, target):
    def ours(x):
        quantized = tw.quantize(x, 0.25, 3, dtype=target)
        return quantized, tw.dequantize(quantized, tw.constant(0.25, source), 3)

    def reference(x):
        steps = np.clip(np.round(x.astype(float) * 4) + 3, int(target.min), int(target.max))
        return steps.astype(target.numpy), ((steps - 3) / 4).astype(x.dtype)

    check(ours, reference, (source, ["all"]), valid=lambda x: np.where(x == x, x, x.dtype.type(0)))
