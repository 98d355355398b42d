"""Kinds of fault that people have reported in ONNX runtimes and converters."""

import math

import numpy as np
import onnx
import pytest

import tensorwright as tw
from tests.support.engines import NATIVE_ENGINES
from tests.support.models import parse, run, with_weights, wrapped

f32, i64, NAN = np.float32, np.int64, math.nan
GRID, HOLES = np.arange(12, dtype=f32).reshape(3, 4) - 5, f32([2, NAN, -30, 40])
WIDE = i64([2**31, -(2**31) - 1, 2**32, 2**32 - 1, 3 * 2**30, 1, -(2**40), 0] * 2)
LINE, SQUARE = f32([[[1, 2, 3, 4]]]), GRID[:, :3]
CUBE = GRID.reshape(2, 3, 2) / 4
SHARES = np.exp(CUBE) / np.exp(CUBE).sum((1, 2), keepdims=True)
CASES = {
    "Clip of NaN": ("y = Clip(x, a, b)", HOLES, [f32(-9), f32(9)], [2, NAN, -9, 9]),
    "Relu of NaN": ("y = Relu(x)", HOLES, [], [2, NAN, 0, 40]),
    "Sign of NaN": ("y = Sign(x)", HOLES, [], [1, NAN, -1, 1]),
    "ReduceMax of a late NaN": ("y = ReduceMax(x)", HOLES, [], [NAN]),
    "Min of NaN and one number": ("y = Min(x, a)", HOLES, [f32([9])], [2, NAN, -30, 9]),
    "Sign of wide integers": ("y = Sign(x)", WIDE, [], np.sign(WIDE)),
    "Clip of wide integers": ("y = Clip(x, a, b)", WIDE, [i64(0), i64(5)], WIDE.clip(0, 5)),
    "Max of wide integers": ("y = Max(x, a)", WIDE, [WIDE * 0 + 1], np.maximum(WIDE, 1)),
    "Softplus far below zero": ("y = Softplus(x)", f32([-12.3392]), [], [4.37676e-6]),
    "ScatterND on a vector": (
        "y = ScatterND(x, a, b)",
        HOLES,
        [i64([[1]]), f32([5])],
        [2, 5, -30, 40],
    ),
    "ScatterND from the end": (
        "y = ScatterND(x, a, b)",
        HOLES,
        [i64([[-3]]), f32([5])],
        [2, 5, -30, 40],
    ),
    "Gather from the end": ("y = Gather(x, a)", GRID, [i64([-1])], GRID[-1:]),
    "Gather by a scalar": ("y = Gather<axis=1>(x, a)", GRID, [i64(2)], GRID[:, 2]),
    "GatherElements from the end": (
        "y = GatherElements<axis=1>(x, a)",
        GRID,
        [i64([[-1]] * 3)],
        GRID[:, 3:],
    ),
    "GatherND from the end": ("y = GatherND(x, a)", GRID, [i64([[-1, -1], [0, -2]])], [6, -3]),
    "OneHot from the end": (
        "y = OneHot(x, a, b)",
        i64([0, -1]),
        [i64(3), f32([0, 1])],
        np.eye(3)[::2],
    ),
    "An empty backward Slice": (
        "y = Slice(x, a, b, a, c)",
        HOLES,
        [i64([0]), i64([3]), i64([-1])],
        [],
    ),
    "Slice to the largest integer": (
        "y = Slice(x, a, b)",
        GRID,
        [i64([1]), i64([2**63 - 1])],
        GRID[1:],
    ),
    "Gather by a Range": (
        "r = Range(a, b, c) y = Gather<axis=1>(x, r)",
        GRID,
        [i64(0), i64(3), i64(1)],
        SQUARE,
    ),
    "Relu and Clip in float64": (
        "r = Relu(x) y = Clip(r, a, b)",
        GRID.astype(float),
        [-1.0, 1.0],
        GRID.clip(0, 1),
    ),
    "Gemm with a transposed bias": (
        "t = Transpose(x) y = Gemm(x, x, t)",
        SQUARE,
        [],
        SQUARE @ SQUARE + SQUARE.T,
    ),
    "Gemm and LeakyRelu": (
        "g = Gemm(x, a) y = LeakyRelu<alpha=0.5>(g)",
        SQUARE,
        [np.eye(3, dtype=f32)],
        np.maximum(SQUARE, SQUARE / 2),
    ),
    "Pad and AveragePool": (
        "p = Pad(x, a) y = AveragePool<kernel_shape=[2], strides=[2]>(p)",
        LINE,
        [i64([0, 0, 1] * 2)],
        [[[0.5, 2.5, 2]]],
    ),
    "Pad and MaxPool below zero": (
        "p = Pad(x, a) y = MaxPool<kernel_shape=[2], strides=[2]>(p)",
        -LINE,
        [i64([0, 0, 1] * 2)],
        [[[0, -2, 0]]],
    ),
    "Conv with no attributes": ("y = Conv(x, a)", LINE, [f32([[[1, 10]]])], [[[21, 32, 43]]]),
    "BatchNormalization outside training": (
        "y = BatchNormalization<epsilon=0.0, training_mode=0>(x, a, a, a, b)",
        LINE,
        [f32([1]), f32([4])],
        (LINE + 1) / 2,
    ),
    "An exclusive CumSum": ("y = CumSum<exclusive=1>(x, a)", LINE, [i64(2)], [[[0, 1, 3, 6]]]),
    "A reversed CumSum": ("y = CumSum<reverse=1>(x, a)", LINE, [i64(2)], [[[10, 9, 7, 4]]]),
    "An exclusive CumSum of one element": (
        "y = CumSum<exclusive=1>(x, a)",
        LINE,
        [i64(-2)],
        LINE * 0,
    ),
    "Flatten from the end": ("y = Flatten<axis=-1>(x)", CUBE, [], CUBE.reshape(6, 2)),
    "Softmax across a lone row": ("y = Softmax<axis=-2>(x)", LINE, [], LINE * 0 + 1),
    "The old Softmax": ("y = Softmax<axis=1>(x)", CUBE, [], SHARES),
    "The old LogSoftmax": ("y = LogSoftmax(x)", CUBE, [], np.log(SHARES)),
    "The old Hardmax": ("y = Hardmax(x)", CUBE, [], SHARES.max((1, 2), keepdims=True) == SHARES),
    "Two equal nodes": ("s = Sigmoid(x) t = Sigmoid(x) y = Sub(s, t)", GRID, [], GRID * 0),
    "A Transpose that undoes another": (
        "t = Transpose(x) y = Transpose<perm=[1,0]>(t)",
        GRID,
        [],
        GRID,
    ),
}


def model_for(name):
    nodes, x, weights, _ = CASES[name]
    kind = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    result = "float" if "OneHot" in nodes else kind
    shape = ",".join(f"n{axis}" for axis in range(x.ndim))
    model = parse(
        f"({kind}[{shape}] x) => ({result}[] y) {{ {nodes} }}", 11 if "The old" in name else 17
    )
    return with_weights(model, **dict(zip("abc", weights, strict=False)))


def assert_right(name, found, rounding=1e-7):
    expected = np.asarray(CASES[name][3])
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, 1e-5, rounding)


@pytest.mark.parametrize("name", CASES)
def test_it_is_right_and_stays_so_when_wrapped(name):
    for model in (model_for(name), wrapped(model_for(name))):
        assert_right(name, run(model, {"x": CASES[name][1]})["y"])


@pytest.mark.parametrize("engine", NATIVE_ENGINES)
def test_a_named_engine_is_right_or_raises(engine):
    answered = 0
    for name, (_, x, *_) in CASES.items():
        try:
            found = run(model_for(name), {"x": x}, engine)["y"]
        except (tw.ModelError, tw.RunError):
            continue
        assert_right(name, found, 1e-6 if engine == "openvino" else 1e-7)
        answered += 1
    assert answered > len(CASES) / 2


@pytest.mark.parametrize("engine", ["auto", "onnxruntime"])
@pytest.mark.parametrize(
    ("kind", "dtype", "tolerance"),
    [("float", "float32", 1e-6), ("double", "float64", 1e-14), ("float16", "float16", 1e-2)],
)
@pytest.mark.parametrize("opset", [9, 21])
def test_a_small_probability_is_not_rounded_to_zero(engine, kind, dtype, tolerance, opset):
    model = parse(f"({kind}[n] x) => ({kind}[n] y) {{ y = Sigmoid(x) }}", opset)
    x = np.array([-np.inf, -80, -20, -16, -11, 0, 20, 200, np.inf, np.nan], dtype)
    expected = (1 / (1 + np.exp(-x.astype(float)))).astype(dtype)
    np.testing.assert_allclose(run(model, {"x": x}, engine)["y"], expected, tolerance)


@pytest.mark.parametrize("gate", ["s = Sigmoid(x)", "t = Mul(x, k)  s = Sigmoid(t)"])
def test_a_sigmoid_in_an_activation_is_left_for_the_engine_to_fuse(gate):
    graph = f"(float[n] x) => (float[n] y) <float k = {{1.702}}> {{ {gate}  y = Mul(x, s) }}"
    assert "mended" not in tw.Session(parse(graph), "onnxruntime").explain()
