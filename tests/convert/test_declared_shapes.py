"""A declared shape is a hint, which never decides a value."""

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._runtime.session import core_of
from tests.support.models import parse, run, wrapped

ENGINES = ["auto", "onnxruntime", "openvino", "reference"]
X = np.float32([[3, -1], [2, 5], [0, 4]])


def test_a_lightgbm_label_has_as_many_rows_as_its_input():
    import lightgbm
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    rows = np.random.default_rng(0).standard_normal((200, 2), np.float32)
    fitted = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1, n_estimators=5).fit(
        rows, (rows[:, 0] > 0) * 1
    )
    proto = onnxmltools.convert_lightgbm(fitted, initial_types=[("x", FloatTensorType([None, 2]))])
    model = tw.load(proto)
    assert model.signature.outputs["label"].shape.dims == (1,)
    label = model((tw.placeholder(tw.Float32, ["n", 2], "x"),))["label"]
    got = run(tw.Model.from_outputs({"y": tw.sort(label)}), {"x": rows[:8]})["y"]
    assert got.tolist() == sorted(fitted.predict(rows[:8]))
    with tw.Session(model) as session:
        assert len(list(session.map({"x": row} for row in rows[:8]))) == 8
        assert "singly" not in session.explain()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "graph",
    [
        "(float[n,2] x) => (int64[2] y) <float[1,2] t> { t = Neg(x) y = Shape(t) }",
        "(float[n,2] x) => (float[1,2] t, int64[2] y) { t = Neg(x) y = Shape(t) }",
        """(float[n,2] x) => (int64[2] y) { c = Constant<value = bool {1}>() t = If(c) <
            then_branch = a () => (float[1,2] p) { p = Neg(x) },
            else_branch = b () => (float[1,2] q) { q = Abs(x) }> y = Shape(t) }""",
    ],
    ids=["value_info", "output", "branch"],
)
def test_a_stale_shape_is_not_folded(graph, engine):
    for model in (parse(graph), wrapped(parse(graph))):
        assert run(model, {"x": X}, engine)["y"].tolist() == [3, 2]


def test_a_scalar_that_is_declared_a_vector_maps():
    model = parse("(float[1,3] x) => (float[1] y) { y = ReduceL1<keepdims=0>(x) }")
    with tw.Session(model) as session:
        assert [row["y"].item() for row in session.map([{"x": [1.0, -2, 3]}])] == [6]


@pytest.mark.parametrize("engine", ["auto", "onnxruntime"])
def test_branches_may_reuse_a_name(engine):
    model = parse("""(bool c, float[3,2] x, int64[2] n) => (int64[2] y) { y = If(c) <
        then_branch = a () => (int64[2] p) { s = Shape(x) p = Identity(s) },
        else_branch = b () => (int64[2] q) { s = Abs(n) z = ConstantOfShape(s) q = Shape(z) }> }""")
    for form in (model, wrapped(model)):
        assert run(form, {"c": False, "x": X, "n": [4, 5]}, engine)["y"].tolist() == [4, 5]
        assert run(form, {"c": True, "x": X, "n": [4, 5]}, engine)["y"].tolist() == [3, 2]


def test_sizes_that_only_share_a_name_may_differ():
    model = parse(
        "(float[n] a, float[n] b) => (int64[1] y) { c = Concat<axis=0>(a, b) y = Shape(c) }"
    )
    assert run(model, {"a": [1.0], "b": [1.0, 2, 3]})["y"].tolist() == [4]


def test_sizes_that_the_graph_ties_must_agree():
    model = parse("(float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    with pytest.raises(tw.ShapeError, match="'n'"):
        run(model, {"a": [1.0], "b": [1.0, 2, 3]})


def test_a_text_pipeline_has_a_row_axis():
    import skl2onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    texts = ["good film", "bad film", "good plot", "bad plot"]
    fitted = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, [1, 0, 1, 0])
    proto = skl2onnx.convert_sklearn(fitted, initial_types=[("x", StringTensorType([None, 1]))])
    with tw.Session(proto) as session:
        labels = [row["output_label"].item() for row in session.map({"x": [t]} for t in texts)]
        assert labels == [1, 0, 1, 0]
        assert core_of(session).batcher().obstacle is None
