import subprocess
import sys

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest

import tensorwright as tw
from tests.support.batch import SUM, TOKENS, identity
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
        ([{"a": 1}], "got a list"),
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
