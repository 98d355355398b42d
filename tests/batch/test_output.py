import csv
import datetime
import decimal
import io
import json
import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorwright._tables.spelling import to_json
from tests.support.batch import batch, identity, json_lines, score, write
from tests.support.pipelines import iris_classifier

KEPT = {
    "text": ['a"\\\n\x01é', None],
    "big": pa.array([2**64 - 1, None], pa.uint64()),
    "real": [1.0, -math.inf],
    "day": [datetime.date(2024, 2, 1), None],
    "money": [decimal.Decimal("1.10"), None],
    "blob": [b"\xff", b""],
    "lists": [[[1], [], None], None],
    "record": [{"k": [True]}, None],
    "pairs": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
}


def csv_rows(path):
    return list(csv.DictReader(io.StringIO(Path(path).read_bytes().decode(), newline="")))


def test_kept_columns_of_every_type():
    source = write("in.parquet", pa.table({"x": [1, 2], **KEPT}))
    arguments = identity("int64[n]"), source, "--keep", ",".join(KEPT), "--chunk-rows", 1
    assert score(*arguments) == pa.table({**KEPT, "y": [1, 2]}).to_pydict()
    for name in ("out.jsonl", "out.csv"):
        assert batch(*arguments, "-o", name).status == 0
    first = {"text": KEPT["text"][0], "big": 2**64 - 1, "real": 1.0, "day": "2024-02-01"}
    first |= {"money": 1.1, "blob": "/w==", "lists": [[1], [], None], "record": {"k": [True]}}
    assert json_lines("out.jsonl") == [
        first | {"pairs": [{"key": "k", "value": 1}], "y": 1},
        dict.fromkeys(KEPT) | {"real": "-Infinity", "blob": "", "y": 2},
    ]
    row = csv_rows("out.csv")[0]
    assert (row["text"], row["big"], row["money"]) == (first["text"], str(2**64 - 1), "1.10")
    assert json.loads(row["lists"]) == first["lists"]


@given(st.lists(st.none() | st.lists(st.text()), min_size=1), st.lists(st.floats(-1e300, 1e300)))
def test_json_is_read_back_exactly(texts, numbers):
    for values, kind in ((texts, pa.list_(pa.string())), (numbers, pa.float64())):
        spelt = to_json(pa.array(values, kind)).fill_null("null").to_pylist()
        assert repr([*map(json.loads, spelt)]) == repr(values)


def test_text_cannot_become_a_formula():
    risky, safe = ["=1+1", "@SUM(A1)", "+1+cmd", "-x", "\t=1", " =1"], ["-5", "+1.5e3", "a=b", ""]
    source = write("in.parquet", pa.table({"x": risky + safe, "=h": risky + safe}))
    arguments = identity("string[n]"), source, "--keep", "=h", "--errors"
    assert batch(*arguments, "bad.csv", "-o", "out.csv").status == 0
    guarded = [f"'{text}" for text in risky] + safe
    assert csv_rows("out.csv") == [{"'=h": text, "y": text} for text in guarded]
    assert batch(*arguments, "bad2.csv", "-o", "raw.csv", "--raw-text").status == 0
    assert csv_rows("raw.csv") == [{"=h": text, "y": text} for text in risky + safe]


def test_csv_spreads_fixed_shapes_and_spells_open_ones():
    source = write("in.parquet", pa.table({"x": [[[1, 2]]], "y_0_1": [0]}))
    batch(identity("int8[n, 1, 2]"), source, "-o", "fixed.csv")
    assert csv_rows("fixed.csv") == [{"y_0_0": "1", "y_0_1": "2"}]
    batch(identity("int8[n, a, 2]"), source, "-o", "open.csv")
    assert csv_rows("open.csv") == [{"y": "[[1,2]]"}]
    clash = batch(identity("int8[n, 1, 2]"), source, "-o", "clash.csv", "--keep", "y_0_1")
    assert "Two columns" in clash.err


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "double", "uint8"])
def test_types_that_arrow_lacks_are_widened(kind):
    assert score(identity(f"{kind}[n]"), write("in.csv", "x\n3\n")) == {"y": [3]}


def test_probabilities_spread_into_labelled_columns():
    fitted, model, rows = iris_classifier()
    source = write("in.parquet", pa.table(dict(zip("abcd", rows.T.astype(float), strict=True))))
    assert batch(model, source, "--input", "X=*", "-o", "out.csv").status == 0
    written = csv_rows("out.csv")
    names = [f"output_probability_{label}" for label in fitted.classes_]
    assert list(written[0]) == ["output_label", *names]
    assert [row["output_label"] for row in written] == fitted.predict(rows).tolist()
    scores = [[float(row[name]) for name in names] for row in written]
    np.testing.assert_allclose(scores, fitted.predict_proba(rows), atol=1e-5)


def test_a_pipeline_with_string_and_numeric_columns():
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    rows = [[["007", "NA", "Köln"][i % 3], math.nan if i == 4 else i / 4, i % 5] for i in range(30)]
    columns = make_column_transformer(
        (OneHotEncoder(), [0]), (SimpleImputer(), [1]), (StandardScaler(), [2])
    )
    data = np.array(rows, object)
    fitted = make_pipeline(columns, LogisticRegression()).fit(data, [i % 3 % 2 for i in range(30)])
    types = {"city": StringTensorType, "age": FloatTensorType, "visits": Int64TensorType}
    model = convert_sklearn(fitted, initial_types=[(n, t([None, 1])) for n, t in types.items()])
    lines = [f"{city};{age};{visits}".replace("nan", "") for city, age, visits in rows]
    source = write("in.csv", "\r\n".join(["City;Age;Visits", *lines]).replace(".", ","))
    finished = batch(model, source, "-o", "out.csv")
    assert (finished.status, "singly" in finished.out) == (0, False), finished
    scores = [float(row["output_probability_1"]) for row in csv_rows("out.csv")]
    np.testing.assert_allclose(scores, fitted.predict_proba(data)[:, 1], atol=1e-5)


def test_each_row_group_can_be_found_by_itself():
    source = write(
        "in.parquet", pa.table({"x": range(200), "id": [str(n // 7) for n in range(200)]})
    )
    score(identity("int64[n]"), source, "--keep", "id", "--chunk-rows", 10)
    file = pq.ParquetFile("out.parquet", page_checksum_verification=True)
    assert (file.metadata.num_rows, file.num_row_groups) == (200, 20)
    assert file.read_row_group(17).to_pydict()["y"] == [*range(170, 180)]
    assert file.metadata.row_group(17).column(1).statistics.max == 179
