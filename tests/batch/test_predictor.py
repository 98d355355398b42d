import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest

import tensorwright as tw
from tests.support.batch import SUM, TOKENS, identity, write
from tests.support.cli import tensorwright
from tests.support.models import parse
from tests.support.pipelines import iris_classifier


@pytest.mark.parametrize("make", [dict, pa.table, pa.record_batch])
def test_batches_of_each_kind(make):
    predictor = tw.batch.Predictor(parse(SUM), inputs={"b": "other"}, keep=["id"])
    batch = make({"id": np.array(["x", "y"]), "a": np.array([1.0, 2]), "other": np.array([3, 4])})
    assert predictor(batch).to_pydict() == {"id": ["x", "y"], "total": [4, 6]}


def test_arrays_with_more_axes_and_ragged_ones():
    predictor = tw.batch.Predictor(parse(identity("int64[n, t, 2]")))
    cube = np.arange(8).reshape(2, 2, 2)
    assert predictor({"x": cube})["y"].to_pylist() == cube.tolist()
    assert predictor({"x": [cube[0], cube[1, :1]]})["y"].to_pylist() == [[[0, 1], [2, 3]], [[4, 5]]]


def test_an_empty_batch_has_the_same_schema():
    predictor = tw.batch.Predictor(parse(TOKENS), pad={"ids": 0, "mask": 0}, outputs=["kept"])
    rows = pa.table({"ids": [[1, 2], [3]], "mask": [[1, 1], [1]]})
    assert predictor(rows).to_pydict() == {"kept": [[1, 2], [3]]}
    assert predictor(rows[:0]).schema == predictor(rows).schema


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"a": ["1", "x"], "b": [1, 2]}, "Row 1, column 'a': Expected float32, got 'x'"),
        ({"a": [1.0]}, "inputs={'b': "),
        ({"a": [1.0], "b": [1.0, 2.0]}, "different lengths"),
        ({"a": [1, "x"], "b": [1, 2]}, "values of one type"),
        ([[1, 2]], "got a list"),
        ({"a": "12", "b": "34"}, "a list of one dict"),
        ({"a": 1.0, "b": 2.0}, "a list of one dict"),
        ([{"a": 1, "b": 2}, {"a": 1, "bb": 2}], "Record 1: There is no column 'b'"),
        ([{"a": 1, "b": 2}, {"a": 1, "b": "x"}], "Row 1, column 'b'"),
        ([{"a": 1, "b": np.datetime64("2024-01-01")}], "got a date"),
        (np.zeros((2, 3)), "a matrix of 2 columns"),
    ],
)
def test_bad_batches(batch, message):
    with pytest.raises(tw.Error, match=message):
        tw.batch.Predictor(parse(SUM))(batch)


def test_floats_for_an_integer_input_point_at_empty_cells():
    with pytest.raises(tw.DTypeError, match="if a cell is empty"):
        tw.batch.Predictor(parse(identity("int64[n]")))({"x": np.array([1, np.nan])})


def test_keep_is_a_list_that_may_rename():
    with tw.batch.Predictor(parse(SUM), keep=["first=a"]) as predictor:
        assert predictor({"a": [1.0], "b": [2.0]}).to_pydict() == {"first": [1], "total": [3]}
    with pytest.raises(tw.ClosedError):
        predictor({"a": [1.0], "b": [2.0]})
    for keep in ("a", {"first": "a"}):
        with pytest.raises(tw.InputError, match="keep to be a list"):
            tw.batch.Predictor(parse(SUM), keep=keep)


def test_nothing_heavy_is_imported_until_it_is_used():
    code = "import sys, tensorwright as tw; tw.batch.Predictor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pyarrow", "ray", "onnx"} & set(loaded)


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow", "batch", "mapping"])
def test_predict_returns_the_kind_of_frame_that_it_was_given(kind):
    fitted, proto, rows = iris_classifier()
    ids = pd.array([2**62 + 1, None, 3], "Int64")
    frame = pd.DataFrame(rows[::50], index=[9, 9, 4], columns=[*"abcd"]).assign(id=ids)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    given = {
        "pandas": frame,
        "polars": polars.from_arrow(table),
        "arrow": table,
        "batch": table.to_batches()[0],
        "mapping": table.to_pydict(),
    }[kind]
    with tw.batch.Predictor(proto, inputs={"X": [*"abcd"]}, keep=["key=id"]) as predictor:
        result = predictor.predict(given)
        assert predictor(given).column_names == ["key", "output_label", "output_probability"]
    assert type(result) is type(given)
    if kind == "pandas":
        assert result.index.equals(frame.index)
        result = result.reset_index(drop=True)
    found = pa.table(result).to_pydict()
    assert found.pop("key") == [2**62 + 1, None, 3]
    assert found.pop("output_label") == fitted.classes_.tolist()
    assert list(found) == [f"output_probability_{name}" for name in fitted.classes_]
    np.testing.assert_allclose([*found.values()], fitted.predict_proba(rows[::50]).T, atol=1e-5)


def test_a_lazy_frame_is_told_to_collect():
    with pytest.raises(tw.InputError, match="collect"):
        tw.batch.Predictor(parse(SUM)).predict(polars.LazyFrame({"a": [1], "b": [1]}))


def weighted(*weights):
    x = tw.placeholder(tw.Float32, ["n", len(weights)], "x")
    return tw.Model.from_outputs({"y": tw.sum(x * np.float32(weights), axis=1)})


def test_a_pattern_binds_once_and_a_pickle_remembers_it():
    with tw.batch.Predictor(weighted(1, 100), inputs={"x": "*"}) as predictor:
        assert predictor({"a": [1.0], "b": [2.0]})["y"].to_pylist() == [201]
        for each in (predictor, pickle.loads(pickle.dumps(predictor))):
            assert each({"b": [2.0], "c": [9.0], "a": [1.0]})["y"].to_pylist() == [201]
            assert each.predict([{"b": 2, "a": 1}]) == [{"y": 201}]
            with pytest.raises(tw.InputError, match="no column 'b'"):
                each({"a": [1.0], "c": [2.0]})


def test_a_predictor_of_a_session_is_pickled_with_its_engine():
    with tw.Session(weighted(2), "reference") as session:
        copy = pickle.loads(pickle.dumps(tw.batch.Predictor(session)))
    assert copy.predict({"x": [3.0]})["y"].tolist() == [6]
    assert "reference" in copy._scorer.session.explain()


def test_one_column_never_feeds_two_names():
    predictor = tw.batch.Predictor(weighted(1, 100), inputs={"x": ["a b", "A_B"]})
    for batch in ({"a_b": [1.0]}, [{"a_b": 1}]):
        with pytest.raises(tw.InputError, match="Both 'a b' and 'A_B'"):
            predictor(batch)


def test_a_matrix_has_the_columns_in_order():
    matrix = np.array([[1, 2], [3, 4]])
    subtracting = parse("(float[n] a, float[n] b) => (float[n] y) { y = Sub(b, a) }")
    assert tw.batch.Predictor(subtracting).predict(matrix)["y"].tolist() == [1, 1]
    for inputs in (None, {"x": ["p", "q"]}):
        found = tw.batch.Predictor(weighted(1, 10), inputs=inputs).predict(matrix)
        assert found["y"].tolist() == [21, 43]
    named = np.array([(1, 5)], [("b", "f4"), ("a", "i8")])
    assert tw.batch.Predictor(subtracting).predict(named)["y"].tolist() == [-4]


def test_records_are_judged_alike_alone_and_in_a_list():
    predictor = tw.batch.Predictor(parse(identity("float[n, t]")), keep=["id"])
    values = [1, [2], np.float32([3, 4]), (np.int64(5), True), "[6, 7]", Decimal(8), "9"]
    records = [{"X" if at % 2 else "x": value, "id": at} for at, value in enumerate(values)]
    expected = [[1], [2], [3, 4], [5, 1], [6, 7], [8], [9]]
    assert predictor.predict(records) == [{"id": at, "y": y} for at, y in enumerate(expected)]
    assert [predictor.predict([record])[0]["y"] for record in records] == expected
    assert predictor.predict([]) == []


def test_a_pattern_over_records_is_only_for_numbered_names():
    numbered = tw.batch.Predictor(weighted(1, 10, 100), inputs={"x": "f*"})
    assert numbered.predict([{"f10": 3, "f1": 1, "f2": 2}]) == [{"y": 321}]
    with pytest.raises(tw.InputError, match="keys have no order"):
        tw.batch.Predictor(weighted(1, 10), inputs={"x": "*"})([{"b": 1, "a": 2}])


def test_the_types_of_pandas():
    frame = pd.DataFrame(
        {
            "dummy": [True, False],
            "nullable": pd.array([None, True], "boolean"),
            "count": pd.array([2, None], "Int32"),
            "mixed": [np.nan, False],
            "words": ["yes", "no"],
            "level": pd.Categorical([5, None]),
        }
    )
    found = tw.batch.Predictor(parse(identity("float[n, 6]")), inputs={"x": "*"}).predict(frame)
    expected = [[1, np.nan, 2, np.nan, 1, 5], [0, 1, np.nan, 0, 0, np.nan]]
    np.testing.assert_array_equal(found.y.tolist(), expected)
    texts = tw.batch.Predictor(parse(identity("string[n]")))
    for kind in ("category", "string", object):
        column = pd.Series(["b", None, "a", "b"], dtype=kind)
        assert texts.predict(pd.DataFrame({"x": column})).y.tolist() == ["b", "", "a", "b"]
    assert texts.predict(pd.DataFrame({"x": [np.nan]})).y.tolist() == [""]


def test_a_result_shares_nothing_with_its_frame():
    frame = pd.DataFrame({"x": np.float32([1, 2])})
    result = tw.batch.Predictor(parse(identity("float[n]")), keep=["x"]).predict(frame)
    result.loc[0] = 7
    assert (frame.x.tolist(), result.y.tolist()) == ([1, 2], [7, 2])


def test_an_index_can_be_kept_by_name():
    frame = pd.DataFrame({"x": [1.0, 2.0]}, pd.RangeIndex(7, 9, name="id"))
    predictor = tw.batch.Predictor(weighted(1), inputs={"x": "x"}, keep=["id"])
    for batch in (frame, pa.Table.from_pandas(frame)):
        assert predictor(batch).to_pydict() == {"id": [7, 8], "y": [1, 2]}


def converted(kind, rows, classes):
    import lightgbm
    import onnxmltools
    import skl2onnx
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn import linear_model, naive_bayes

    types = [("x", FloatTensorType([None, rows.shape[1]]))]
    if kind == "xgboost":
        fitted = xgboost.XGBClassifier(n_estimators=3, n_jobs=1).fit(rows, classes)
        return fitted, onnxmltools.convert_xgboost(fitted, initial_types=types)
    if kind == "lightgbm":
        fitted = lightgbm.LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1).fit(rows, classes)
        return fitted, onnxmltools.convert_lightgbm(fitted, initial_types=types, zipmap=False)
    fitted = {"linear": linear_model.LogisticRegression, "bayes": naive_bayes.GaussianNB}[kind]()
    proto = skl2onnx.to_onnx(fitted.fit(rows, classes), rows[:1], options={"zipmap": False})
    return fitted, proto


@pytest.mark.parametrize("kind", ["xgboost", "lightgbm", "linear", "bayes"])
def test_every_classifier_has_a_column_for_each_class(kind):
    rows = np.random.default_rng(0).normal(size=(90, 2)).astype(np.float32)
    classes = [0, 1, 2] if kind == "xgboost" else ["bug", "idea", "sale"]
    fitted, proto = converted(kind, rows, classes * 30)
    found = pd.DataFrame(tw.batch.Predictor(proto).predict(rows))
    assert [*found] == ["label", *(f"probabilities_{name}" for name in classes)]
    np.testing.assert_allclose(found.iloc[:, 1:], fitted.predict_proba(rows), atol=1e-5)
    assert found.label.tolist() == fitted.predict(rows).tolist()


def test_a_category_of_numbers_is_ambiguous_for_a_converters_trees():
    stores = pd.DataFrame({"store": pd.Categorical([10, 20, 30, 40] * 25)})
    fitted, proto = converted("lightgbm", stores, [0, 1] * 50)
    predictor = tw.batch.Predictor(proto, inputs={"x": "store"})
    with pytest.raises(tw.DTypeError, match=r"tw\.load\(trained\)"):
        predictor.predict(stores)
    stores.to_parquet("in.parquet")
    with pytest.raises(tw.DTypeError, match="category of numbers"):
        tw.batch.run(proto, "in.parquet", "out.csv", inputs={"x": "store"})
    codes = stores.assign(store=stores.store.cat.codes)
    assert predictor.predict(codes).label.tolist() == fitted.predict(stores).tolist()


def test_a_model_that_mixes_rows_is_refused_at_once():
    x = tw.placeholder(tw.Float32, ["n"], "x")
    model = tw.Model.from_outputs({"y": x / tw.max(x, axis=0)})
    with pytest.raises(tw.ModelError, match="batchable=False"):
        tw.batch.Predictor(model)
    assert tw.batch.Predictor(model, batchable=False)({"x": [1, 2]})["y"].to_pylist() == [1, 1]
    model.save("model.onnx")
    job = "batch", "model.onnx", write("in.csv", "x\n1\n2\n"), "-o", "out.csv"
    assert "--no-batchable" in tensorwright(*job, "--errors", "bad.csv").err
    assert tensorwright(*job, "--no-batchable").status == 0
    assert pd.read_csv("out.csv").y.tolist() == [1, 1]


def test_numbered_columns_masked_cells_and_times_of_numpy():
    model = tw.Model.from_outputs({"y": tw.placeholder(tw.Float64, ["n", 2], "x") * 2})
    with tw.batch.Predictor(model, inputs={"x": [1, 0]}, keep=[2]) as predictor:
        assert predictor(pd.DataFrame([[1, 2, 3]])).to_pylist() == [{"2": 3, "y": [4, 2]}]
    for inputs in (None, {"x": ["a", "b"]}):
        with tw.batch.Predictor(model, inputs=inputs) as predictor:
            masked = np.ma.masked_array([[1.0, 2.0]], [[False, True]])
            np.testing.assert_equal(predictor.predict(masked)["y"], [[2, np.nan]])
    with tw.batch.Predictor(model) as predictor, pytest.raises(tw.DTypeError, match="a datetime"):
        predictor.predict([{"x": [1, np.datetime64("2024-05-06", "ns")]}])
