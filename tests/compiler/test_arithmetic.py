"""Each operator on each type gives NumPy's bits, on every pair of edge values."""

import numpy as np
import onnx_ir as ir
import pytest

import tensorwright as tw
from tests.support.fused import (
    BOOL,
    FLOATS,
    INTEGERS,
    TYPES,
    Sketch,
    assert_same,
    edge_values,
    results_of,
    sample,
)

pytestmark = pytest.mark.usefixtures("every_processor")

NUMERIC = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Neg": np.negative,
    "Abs": np.abs,
}
INTEGER = {
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "BitwiseNot": np.invert,
    "Min": np.minimum,
    "Max": np.maximum,
    "Sign": np.sign,
}
FLOATING = {
    "Div": np.divide,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "IsNaN": np.isnan,
    "IsInf": np.isinf,
    "Mod": np.mod,
}
LOGICAL = {
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Not": np.logical_not,
    "Equal": np.equal,
}


def pairs(dtype):
    edges, random = edge_values(dtype), np.random.default_rng(0)
    return [
        np.concatenate([grid.ravel(), sample(random, dtype, 2001)])
        for grid in np.meshgrid(edges, edges)
    ]


def check_whole_and_partial_vectors(sketch, outputs):
    with sketch.session(outputs) as session:
        for part in [slice(None), *(slice(start, start + 15) for start in range(0, 900, 15))]:
            feeds = {name: feed[part] for name, feed in sketch.feeds.items()}
            for known, result in zip(outputs, results_of(session, feeds, outputs), strict=True):
                assert_same(result, known.array[part], str(known.value.producer()))


def truncated(x, y):
    return (x - np.fmod(x, y)) // y


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_operators_match_numpy(dtype):
    sketch = Sketch()
    operands = [sketch.feed(array) for array in pairs(dtype)]
    x, y = (known.array for known in operands)
    table = LOGICAL if dtype == BOOL else NUMERIC | (INTEGER if dtype in INTEGERS else FLOATING)
    outputs = [
        sketch.op(name, operands[: function.nin], function(*(x, y)[: function.nin]))
        for name, function in table.items()
    ]
    if dtype in INTEGERS:
        outputs.append(sketch.op("BitShift", operands, x << y, direction="LEFT"))
        outputs.append(sketch.op("BitShift", operands, x >> y, direction="RIGHT"))
    if dtype in FLOATS:
        outputs.append(sketch.op("Mod", operands, np.fmod(x, y), fmod=1))
    mask = sketch.feed(np.arange(x.size) % 3 == 0)
    outputs.append(sketch.op("Where", [mask, *operands], np.where(mask.array, x, y)))
    check_whole_and_partial_vectors(sketch, outputs)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_extremes_and_sign_keep_nan(dtype):
    sketch = Sketch()
    x, y = operands = [sketch.feed(array) for array in pairs(dtype)]
    outputs = [
        sketch.op("Min", operands, np.minimum(x.array, y.array)),
        sketch.op("Max", operands, np.maximum(x.array, y.array)),
        sketch.op("Relu", [x], np.maximum(x.array, dtype.type(0))),
        sketch.op("Sign", [x], np.sign(x.array)),
    ]
    # NumPy's own choice between 0.0 and -0.0 depends on the processor.
    for known, result in zip(outputs, sketch.run(outputs), strict=True):
        np.testing.assert_array_equal(result.astype(float), known.array.astype(float))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_division_is_exact_and_wraps(dtype):
    x, y = pairs(dtype)
    y[y == 0] = 5
    sketch = Sketch()
    dividend = sketch.feed(x)
    info = np.iinfo(dtype)
    constants = [1, 7, 64, info.max, info.max // 2 + 2, *([-1, -7, info.min] if info.min else [])]
    outputs = []
    for divisor in [sketch.feed(y), *(sketch.constant(c, dtype) for c in constants)]:
        operands = [dividend, divisor]
        outputs.append(sketch.op("Div", operands, truncated(x, divisor.array)))
        outputs.append(sketch.op("Mod", operands, x % divisor.array))
        outputs.append(sketch.op("Mod", operands, np.fmod(x, divisor.array), fmod=1))
    check_whole_and_partial_vectors(sketch, outputs)


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_integer_division_by_zero_raises_and_names_the_node(op, dtype):
    for length in (1, 3, 100, 1_000_003):
        sketch = Sketch()
        divisor = np.ones(length, dtype)
        divisor[-1] = 0
        result = sketch.op(op, [sketch.feed(np.ones(length, dtype)), sketch.feed(divisor)], divisor)
        result.value.producer().name = "culprit"
        with pytest.raises(tw.RunError, match=r"'culprit'.*division by zero"):
            sketch.run([result], threads=2)


def test_a_zero_divisor_raises_even_if_constant_or_sliced_away():
    sketch = Sketch()
    x = sketch.feed(np.arange(9))
    by_constant = sketch.op("Div", [x, sketch.constant(0)], x.array)
    quotient = sketch.op("Div", [x, x], x.array)
    rest = sketch.op("Slice", [quotient, sketch.constant([1]), sketch.constant([9])], x.array[1:])
    for output, error in ((by_constant, tw.ModelError), (rest, tw.RunError)):
        with pytest.raises(error, match="division by zero"):
            sketch.run([output])


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_casts_match_numpy(source):
    x = pairs(source)[0]
    sketch = Sketch()
    anything = sketch.feed(x)
    outputs = []
    for target in TYPES:
        operand = anything
        if source in FLOATS and target in INTEGERS:
            wide, info = x.astype(float), np.iinfo(target)
            fits = (wide > info.min - 1) & (wide < info.max)
            operand = sketch.feed(np.where(fits, x, source.type(1)))
        to = int(ir.DataType.from_numpy(target))
        outputs.append(sketch.op("Cast", [operand], operand.array.astype(target), to=to))
        if BOOL not in (source, target) and source.itemsize == target.itemsize:
            outputs.append(sketch.op("BitCast", [anything], x.view(target), to=to))
    check_whole_and_partial_vectors(sketch, outputs)


def rounded_once(x, half):
    """Before 0.7, ml_dtypes rounds to float32 first. An odd last bit keeps that from showing."""
    single = x.astype(np.float32)
    exact, near = np.abs(x.astype(object)), np.abs(single.astype(object))
    toward_zero = single.view(np.uint32) - (near > exact)
    return (toward_zero | (near != exact)).view(np.float32).astype(half)


@pytest.mark.parametrize("half", FLOATS[:2], ids=str)
@pytest.mark.parametrize("wide", FLOATS[2:], ids=str)
def test_every_16_bit_float_and_every_tie_converts_as_in_numpy(half, wide):
    every = np.arange(1 << 16, dtype=np.uint16).view(half)
    exact = every.astype(wide)
    ties = exact[:-1] / 2 + exact[1:] / 2
    near = np.concatenate([exact, ties, *(np.nextafter(ties, way) for way in (np.inf, -np.inf))])
    sketch = Sketch()
    to_wide, to_half = (int(ir.DataType.from_numpy(dtype)) for dtype in (wide, half))
    widened = sketch.op("Cast", [sketch.feed(every)], exact, to=to_wide)
    narrowed = sketch.op("Cast", [sketch.feed(near)], rounded_once(near, half), to=to_half)
    sketch.check([widened, narrowed])


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_integers_beside_a_tie_round_once_to_bfloat16(dtype):
    ties = [
        (1 << k) + (odd << (k - 8)) for k in range(9, np.iinfo(dtype).bits - 1) for odd in (1, 3)
    ]
    signs = (1, -1) if dtype.startswith("i") else (1,)
    x = np.array(
        [sign * tie + step for tie in ties for step in (-1, 0, 1) for sign in signs], dtype
    )
    sketch = Sketch()
    to = int(ir.DataType.BFLOAT16)
    sketch.check([sketch.op("Cast", [sketch.feed(x)], rounded_once(x, FLOATS[1]), to=to)])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_multiply_and_an_add_round_separately(dtype):
    random = np.random.default_rng(1)
    sketch = Sketch()
    x, y, z = (sketch.feed(random.normal(size=999).astype(dtype)) for _ in range(3))
    product = sketch.op("Mul", [x, y], x.array * y.array)
    sketch.check([sketch.op("Add", [product, z], product.array + z.array)])
