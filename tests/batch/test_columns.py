"""How the columns of typed tables bind to inputs."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tensorwright as tw
from tests.support.batch import (
    DIGITS,
    LOOKUP,
    SUM,
    TOKENS,
    batch,
    identity,
    refusal,
    score,
    score_with_errors,
    write,
)


def table(**columns):
    return write("in.parquet", pa.table(columns))


@pytest.mark.parametrize("shape", ["n", "n, 1", "1", "4, 1"])
def test_one_column_fills_a_vector_or_a_matrix_of_one_column(shape):
    assert score(identity(f"float[{shape}]"), table(x=[1.0, 2.0, 3.0])) == {"y": [1, 2, 3]}


def test_a_model_without_a_row_axis_runs_singly_and_says_so():
    finished = batch(identity("float"), table(x=[1.0, 2.0]), "-o", "out.csv")
    assert "Rows ran singly" in finished.out
    assert Path("out.csv").read_text() == '"y"\n1\n2\n'


def test_columns_are_gathered_in_the_order_given():
    source = table(pb=[2, 6], pa=[1.0, 5.0], q=["3", "7"], **{"r,s": [[4.0], [8.0]]})
    columns = score(identity("float[n, 2, 2]"), source, "--input", 'x=p*, q,"r,s"')
    assert columns == {"y": [[[2, 1], [3, 4]], [[6, 5], [7, 8]]]}


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[[1, 2], [3, 4]], [[5, 6], [7, 8]]]),
        pa.array([[1, 2, 3, 4], [5, 6, 7, 8]], pa.large_list(pa.int8())),
        pa.array([[1, 2, 3, 4], [5, 6, 7, 8]], pa.list_(pa.float32(), 4)),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(1.0, 9).reshape(2, 2, 2)),
    ],
)
def test_lists_become_tensors(column):
    columns = score(identity("float[n, 2, 2]"), table(x=column), "--chunk-rows", 1)
    assert columns == {"y": [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]}


@pytest.mark.parametrize("flags", [[], ["--pad", "ids=0", "--pad", "mask=0"]])
def test_ragged_rows_come_out_in_order_without_padding(flags):
    random = np.random.default_rng(0)
    ids = [random.integers(1, 99, size).tolist() for size in random.integers(1, 9, 200)]
    source = table(ids=ids, mask=[[1] * len(row) for row in ids], n=range(200))
    columns = score(TOKENS, source, "--keep", "n", "--chunk-rows", 70, *flags)
    assert columns == {"n": [*range(200)], "total": [*map(sum, ids)], "kept": ids}


def test_short_lists_are_padded_up_to_a_fixed_length():
    columns, bad = score_with_errors(
        identity("int64[n, 2]"), table(x=[[1], [1, 2, 3]]), "--pad", "x=9"
    )
    assert (columns, list(bad)) == ({"y": [[1, 9]]}, [2])


def test_bad_lists():
    source = table(ids=[[1, 2], [1, None], None, [1], [3]], mask=[[1, 1]] * 4 + [[1]])
    columns, bad = score_with_errors(TOKENS, source)
    assert columns["total"] == [3, 3]
    assert {row: column for row, (column, _) in bad.items()} == {2: "ids", 3: "ids", 4: "mask"}
    assert "Dimension 't'" in bad[4][1]
    source = table(x=[[[1], [2, 3]], [[1, 2], [3, 4]], [[1, 2]], [[], []]])
    columns, bad = score_with_errors(identity("int64[n, 2, 2]"), source)
    assert (columns, list(bad)) == ({"y": [[[1, 2], [3, 4]]]}, [1, 3, 4])


@pytest.mark.parametrize("rows", [1, 3])
def test_nulls_are_nan_for_floats_and_empty_for_strings(rows):
    columns = score(
        identity("float[n, 2]"), table(x=[[1, None], None, [3, 4]]), "--chunk-rows", rows
    )
    np.testing.assert_array_equal(columns["y"], [[1, np.nan], [np.nan, np.nan], [3, 4]])
    assert score(identity("string[n]"), table(x=["a", None])) == {"y": ["a", ""]}


def test_a_row_that_the_model_fails_on_is_a_bad_row():
    columns, bad = score_with_errors(LOOKUP, table(key=[0, 7, 2]), "--keep", "key")
    assert (columns, list(bad)) == ({"key": [0, 2], "value": [10, 30]}, [2])
    assert "in.parquet, row 2: " in refusal(LOOKUP, "in.parquet")


def test_keeping_renaming_and_selecting():
    source = table(ids=[[1]], mask=[[1]], total=["old"])
    assert "as input_total=total" in refusal(TOKENS, source, "--keep", "*")
    columns = score(TOKENS, source, "--keep", "*,was=total", "--outputs", "total")
    assert columns == {"ids": [[1]], "mask": [[1]], "was": ["old"], "total": [1]}


@pytest.mark.parametrize(
    ("graph", "flags", "message"),
    [
        (identity("float[n, 9]"), [], "--input x=a,b,c."),
        (identity("float[n]"), [], "--input x=COLUMN"),
        (identity("float[n, 3]"), ["--input", "x=a,b"], "has 3 values, but 2 columns"),
        (identity("int64[n]"), ["--input", "x=a"], "Column 'a' cannot feed input 'x'"),
        (SUM, ["--input", "aa=a"], "Did you mean 'a'?"),
        (SUM, ["--keep", "nope"], "no column 'nope'"),
        (SUM, ["--outputs", "nope"], "no output called 'nope'"),
        (SUM, ["--actors", 2], "needs --ray"),
        (SUM, ["--ray", "local"], "running cluster"),
        (SUM, ["--ray", ""], "running cluster"),
        ("(float[n] a) => (seq(float[n]) y) { y = SequenceConstruct(a) }", [], "cannot hold"),
    ],
)
def test_mistakes_are_refused_and_leave_nothing(graph, flags, message):
    assert message in refusal(graph, table(a=[1.0], b=[2.0]), *flags)
    assert sorted(path.name for path in Path().iterdir()) == ["in.parquet", "model.onnx"]


def test_results_are_those_of_the_session():
    pixels = np.random.default_rng(0).random((3000, 64), np.float32) * 16
    source = table(pixels=pa.FixedSizeListArray.from_arrays(pixels.ravel(), 64))
    with tw.Session(DIGITS) as session:
        expected = session.run({"pixels": pixels})["probabilities"].numpy()
    actual = score(onnx.load(DIGITS), source, "--chunk-rows", 1000)["probabilities"]
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert pq.read_metadata("out.parquet").num_row_groups == 3


def test_equal_shapes_need_no_python_for_each_row():
    predictor = tw.batch.Predictor(DIGITS, keep=["id"], threads=1)

    def calls(rows):
        pixels = pa.array([[1.0] * 64] * rows)
        rows, events = pa.table({"id": ["x"] * rows, "pixels": pixels}), []
        sys.setprofile(lambda *event: events.append(None))
        try:
            predictor(rows)
        finally:
            sys.setprofile(None)
        return len(events)

    calls(10)
    assert calls(2000) < calls(10) + 200
