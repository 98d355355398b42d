"""Forms that other people's files take, and that an engine alone gets wrong or refuses."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
from onnxruntime.quantization import quantize_dynamic
from skl2onnx.common.data_types import StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, Normalizer, StandardScaler
from sklearn.svm import SVR

import tensorwright as tw
from tests.support.models import parse, run, with_weights, wrapped

X = np.float32([[1, -2, 4], [3, 5, -6]])
CENTRED = X - X.mean(-1, keepdims=True)
ODD_FILES = {
    "unsorted nodes": (13, "y = Relu(t) t = Neg(x)", {}, np.maximum(-X, 0)),
    "broadcasting by axis": (
        6,
        "y = Mul<broadcast=1, axis=0>(x, w)",
        {"w": np.float32([2, 3])},
        X * [[2], [3]],
    ),
    "a domain that is not imported": (
        15,
        "y = com.microsoft.QuickGelu<alpha=1.0>(x)",
        {},
        X / (1 + np.exp(-X)),
    ),
    "LayerNormalization before its time": (
        12,
        "y = LayerNormalization<epsilon=0.0>(x, w)",
        {"w": np.float32([1, 2, 3])},
        CENTRED / X.std(-1, keepdims=True) * [1, 2, 3],
    ),
    "a shared zero point": (
        13,
        "a = DequantizeLinear(p, s, z) b = DequantizeLinear(q, s, z) t = Sub(x, a) y = Mul(t, b)",
        {"p": np.int8([-8, 2, 4]), "q": np.int8([4, -4, 8]), "s": np.float32(2), "z": np.int8(0)},
        (X - [-16, 4, 8]) * [8, -8, 16],
    ),
    "a transposed matrix by a vector": (
        17,
        "t = Transpose(x) y = MatMul(t, v)",
        {"v": np.float32([10, 1])},
        X.T @ [10, 1],
    ),
    "int8 values that are moved": (
        13,
        "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = Transpose(d)",
        {"s": np.float32(0.25), "z": np.int8(0)},
        X.T,
    ),
}

BARE_ENGINE_FAILS = {"broadcasting by axis", "a transposed matrix by a vector"}


def odd_file(name):
    opset, nodes, weights, expected = ODD_FILES[name]
    result = f"float[{','.join(map(str, expected.shape))}] y"
    model = parse(f"(float[2,3] x) => ({result}) {{ {nodes} }}", opset)
    return with_weights(model, **weights), expected


@pytest.mark.parametrize("name", ODD_FILES)
def test_an_odd_file_runs(name):
    model, expected = odd_file(name)
    np.testing.assert_allclose(run(model, {"x": X})["y"], expected, 1e-5)


@pytest.mark.parametrize("name", sorted(ODD_FILES.keys() - BARE_ENGINE_FAILS))
def test_an_odd_file_wraps_into_one_that_the_bare_engine_runs(name):
    model, expected = odd_file(name)
    [actual] = onnxruntime.InferenceSession(wrapped(model).to_bytes()).run(None, {"x": X})
    np.testing.assert_allclose(actual, expected, 1e-5)


def test_a_wrapped_int8_model_stays_native(tmp_path):
    model = parse("(float[n,3] x) => (float[n,3] y) { h = MatMul(x, a) y = MatMul(h, b) }", 17)
    weights = np.random.default_rng(0).normal(size=(2, 3, 3)).astype("float32")
    onnx.save(with_weights(model, a=weights[0], b=weights[1]), tmp_path / "float.onnx")
    quantize_dynamic(tmp_path / "float.onnx", tmp_path / "int8.onnx")
    with tw.Session(wrapped(tmp_path / "int8.onnx")) as session:
        assert {part.engine for part in session.backend} == {"onnxruntime"}


@pytest.mark.parametrize("engine", ["auto", "onnxruntime", "openvino"])
def test_a_long_sum_does_not_drift(engine):
    model = parse("(float[n] x) => (float[1] y) { y = ReduceSum(x) }", 18)
    total = run(model, {"x": np.full(17_000_001, 0.3, "float32")}, engine)["y"]
    np.testing.assert_allclose(total, 17_000_001 * 0.3, 1e-4)


def test_an_empty_document_keeps_its_row():
    texts = ["Süß und GUT", "schlecht", "gut gemacht", "Öde und schlecht"]
    fitted = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, [1, 0, 1, 0])
    model = skl2onnx.convert_sklearn(fitted, initial_types=[("x", StringTensorType([None, 1]))])
    documents = ["", "GUT", "", "schlecht"]
    with tw.Session(model) as session:
        assert {part.engine for part in session.backend} == {"onnxruntime"}
        found = session.run({"x": [[text] for text in documents]})["output_probability"]
    np.testing.assert_allclose(found.numpy(), fitted.predict_proba(documents), atol=1e-5)


def test_a_pipeline_over_float64_columns_runs():
    frame = pd.DataFrame({"age": [20.0, np.nan, 61, 45], "debt": [1.5, 0, 2, 9]})
    columns = make_column_transformer((SimpleImputer(), ["age", "debt"]))
    fitted = make_pipeline(columns, LogisticRegression()).fit(frame, [0, 1, 0, 1])
    feeds = {name: frame[[name]].to_numpy() for name in frame}
    found = run(skl2onnx.to_onnx(fitted, frame[:1]), feeds)["output_probability"]
    np.testing.assert_allclose(found, fitted.predict_proba(frame), atol=1e-5)


@pytest.mark.parametrize(
    "step", [StandardScaler(), Normalizer("l1"), Binarizer(threshold=0.2), SimpleImputer()], ids=str
)
@pytest.mark.parametrize("last", [LinearRegression(), SVR()], ids=str)
def test_the_reference_engine_agrees_with_scikit_learn(step, last):
    x = np.random.default_rng(1).normal(size=(30, 4)).astype("float32")
    fitted = make_pipeline(step, last).fit(x, x[:, 0] - x[:, 1])
    model = skl2onnx.to_onnx(fitted, x[:1])
    [found] = run(model, {"X": x}, "reference").values()
    np.testing.assert_allclose(found.ravel(), fitted.predict(x), atol=1e-4)


@pytest.mark.parametrize("equation", ["i.j->i", "ij->i->j", "i1->i", "ij,jk->ik"])
def test_a_malformed_einsum_is_refused(equation):
    model = parse(f'(float[2,3] x) => (float[2] y) {{ y = Einsum<equation="{equation}">(x) }}')
    with pytest.raises(tw.ModelError, match="Expected one like"):
        tw.Session(model)


def test_the_hint_for_a_fraction_casts_the_integers():
    with pytest.raises(tw.Error, match=r"cast\(.*Float32\)|to_float32"):
        tw.placeholder(tw.Int64, [2], "x") * 0.5


def test_our_own_product_with_a_vector_is_right_on_the_bare_engine():
    x, v = tw.placeholder(tw.Float32, ["n", 3], "x"), tw.placeholder(tw.Float32, ["n"], "v")
    saved = tw.Model.from_outputs({"y": tw.matrix_transpose(x) @ v}).to_bytes()
    [y] = onnxruntime.InferenceSession(saved).run(None, {"x": X, "v": np.float32([10, 1])})
    assert y.tolist() == [13, -15, 34]
