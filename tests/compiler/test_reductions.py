import numpy as np
import pytest
import scipy.special

import tensorwright as tw
from tensorwright._compiler.llvm import jit
from tests.support.fused import FLOATS, Sketch, awkward, steps

pytestmark = pytest.mark.usefixtures("every_processor")

SHAPES = [(3, 1), (5, 3), (9, 7), (2, 16), (4, 17), (3000, 10), (2, 70, 130), (0, 9)]
TOLERANCES = dict(zip(FLOATS, (2e-3, 2e-2, 1e-5, 1e-13), strict=True))
REDUCTIONS = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceL1": lambda x, **how: np.linalg.norm(x, 1, **how),
    "ReduceL2": np.linalg.norm,
    "ReduceSumSquare": lambda x, **how: np.sum(x * x, **how),
}
NORMALISATIONS = {
    "Softmax": scipy.special.softmax,
    "LogSoftmax": scipy.special.log_softmax,
    "LpNormalization": lambda x, axis: x / np.linalg.norm(x, axis=axis, keepdims=True),
}


def assert_close(sketch, outputs, exact, tolerance):
    for result, wanted in zip(sketch.run(outputs, threads=2), exact, strict=True):
        assert result.shape == wanted.shape
        np.testing.assert_allclose(result.astype(float), wanted, tolerance, tolerance)


@pytest.mark.parametrize(
    "dtype",
    [pytest.param(t, marks=[pytest.mark.slow] * (t != np.float32)) for t in FLOATS],
    ids=str,
)
@pytest.mark.parametrize("axis", [-1, 1])
def test_reductions_agree_with_numpy(dtype, axis):
    random = np.random.default_rng(0)
    for shape in SHAPES:
        sketch = Sketch()
        x = sketch.feed(awkward(random, random.normal(size=shape).astype(dtype)))
        wide = x.array.astype(float)
        exact = [function(wide, axis=axis, keepdims=True) for function in REDUCTIONS.values()]
        exact += [function(wide, axis=axis) for function in NORMALISATIONS.values()]
        outputs = [sketch.op(op, [x, sketch.constant([axis])], x.array) for op in REDUCTIONS]
        outputs += [sketch.op(op, [x], x.array, axis=axis) for op in NORMALISATIONS]
        assert_close(sketch, outputs, exact, TOLERANCES[dtype])


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "ReduceSum"])
def test_a_nan_anywhere_in_a_row_reaches_the_result(op):
    rows = np.where(np.eye(37, dtype=bool), np.nan, 1).astype(np.float32)
    sketch = Sketch()
    x = sketch.feed(rows)
    nans = np.full((37, 1), np.nan, np.float32)
    sketch.check(
        [
            sketch.op(op, [x, sketch.constant([1])], nans),
            sketch.op(op, [x, sketch.constant([0])], nans.T),
        ]
    )


def test_onnx_reduces_an_empty_axis_to_the_identity():
    sketch = Sketch()
    x, axes = sketch.feed(np.empty((2, 0), np.float32)), sketch.constant([1])
    results = {"ReduceSum": 0, "ReduceMax": -np.inf, "ReduceMin": np.inf, "ReduceMean": np.nan}
    sketch.check(
        [sketch.op(op, [x, axes], np.full((2, 1), y, np.float32)) for op, y in results.items()]
    )


@pytest.mark.parametrize("function", [tw.max, tw.min, tw.argmax])
@pytest.mark.parametrize("engine", ["fused", "auto"])
def test_the_largest_of_nothing_is_an_error(function, engine):
    x = tw.placeholder(tw.Float32, ["rows", "tokens", 512], "x")
    y = function(x @ np.eye(512, dtype="float32"), axis=1)
    with tw.Session(tw.Model.from_outputs({"y": y}), engine) as session:
        assert steps(session) or not (jit.host().has("avx2") or jit.host().is_arm)
        with pytest.raises(tw.RunError):
            session.run({"x": np.ones((2, 0, 512), "float32")})


def test_a_long_float32_sum_loses_no_digits():
    sketch = Sketch()
    x = sketch.feed(np.full(3_000_001, 0.1, np.float32))
    sketch.check([sketch.op("ReduceSum", [x], np.float32(x.array.sum(dtype=float)), keepdims=0)])


def test_a_masked_softmax_is_one_loop_and_gives_exact_zeros():
    random = np.random.default_rng(0)
    sketch = Sketch()
    x = sketch.feed(random.normal(size=(50, 99)).astype(np.float32) * 100)
    mask, hidden = sketch.feed(random.random(99) < 0.5), sketch.constant(-np.inf, np.float32)
    masked = sketch.op("Where", [mask, x, hidden], np.where(mask.array, x.array, hidden.array))
    outputs = [sketch.op("Softmax", [masked], x.array)]
    assert_close(sketch, outputs, [scipy.special.softmax(masked.array.astype(float), -1)], 1e-5)
    assert not sketch.run(outputs)[0][:, ~mask.array].any()
    with sketch.session(outputs) as session:
        assert steps(session) == [1]
