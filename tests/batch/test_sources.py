"""Workbooks, pictures, arrays of records and functions; and files that used to mislead."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tensorwright as tw
from tests.support.batch import SUM, batch, identity, refusal, score, write
from tests.support.cli import tensorwright
from tests.support.raw_inputs import photo, picture_repository, saved, text_repository

TEXT = identity("string[n]")


def test_a_folder_of_pictures(tmp_path):
    model = tw.load(picture_repository(tmp_path / "model"))
    files = [saved(photo(name).resize((50, 40)), "PNG") for name in ("flower.jpg", "china.jpg")]
    for name, data in {
        "2.png": files[0],
        "more/10.PNG": files[1],
        "3.jpg": b"",
        "a.csv": b"x",
    }.items():
        write(f"photos/{name}", data)
    summary = tw.batch.run(model, "photos", "labels.csv", errors="bad.csv")
    assert (summary.scored, summary.bad, summary.ignored) == (2, 1, ("photos/a.csv",))
    assert pd.read_csv("bad.csv")["file"].tolist() == ["photos/3.jpg"]
    found = pd.read_csv("labels.csv")
    assert found["path"].tolist() == ["photos/2.png", "photos/more/10.PNG"]
    stored = pa.table({"image": [{"bytes": data, "path": None} for data in files]})
    with tw.batch.Predictor(model) as predictor:
        expected = predictor.predict(stored)["probabilities_cat"]
    np.testing.assert_allclose(found["probabilities_cat"], expected, atol=1e-6)


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_of_records(indent):
    records = [{"a": n, "b": 1, "id": f"]}}, {n}"} for n in range(5000)]
    text = json.dumps(records, indent=indent)
    found = score(SUM, write("in.json", "\ufeff" + text), "--keep", "id", "--chunk-rows", 999)
    assert found == {"id": [x["id"] for x in records], "total": list(range(1, 5001))}
    assert "Record 5000 is not JSON" in refusal(SUM, write("in.json", text[:-8]))
    assert "more after the array" in refusal(SUM, write("in.json", text + text))


def test_a_function():
    code = """import tensorwright as tw
fields = [tw.Field("text", tw.String, ["n"])], [tw.Field("words", tw.Int64, ["n"])]
count = lambda inputs: {"words": [len(x.split()) for x in inputs["text"].tolist()]}
words = tw.serving.Function(count, tw.Signature(*fields))"""
    files = write("counting.py", code), write("in.csv", "text\na b\nc\n")
    assert not tensorwright("batch", f"{files[0]}:words", files[1], "-o", "out.csv").status
    assert Path("out.csv").read_text().split() == ['"words"', "2", "1"]


def test_a_quote_in_a_tsv_file_never_swallows_rows_silently():
    source = write("in.tsv", 'id\tx\n1\t"so\n2\tb\n3\tsix feet"\n4\td\n')
    assert "--quote none" in refusal(TEXT, source)
    assert score(TEXT, source, "--quote", "none")["y"] == ['"so', "b", 'six feet"', "d"]
    assert len(score(TEXT, source, "--quote", '"')["y"]) == 2
    assert score(TEXT, write("in.tsv", 'id\tx\n1\t"two\nlines"\n'))["y"] == ["two\nlines"]


def test_a_patterns_binding_is_shown():
    source = write("in.csv", "f1,f2,f10\n1,2,3\n")
    said = batch(identity("float[n, 3]"), source, "--input", "x=f*", "-o", "out.csv").out
    assert "took 3 columns: 'f1', 'f2', 'f10'" in said


def test_categories_are_respelt_or_counted_as_unknown():
    from skl2onnx import to_onnx
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    frame = pd.DataFrame({"city": ["Paris", "München"] * 2, "plan": [*"aabb"], "tier": [1, 2] * 2})
    frame = frame.astype({"city": object, "plan": object})
    filling = SimpleImputer(missing_values="", strategy="most_frequent")
    texts = make_pipeline(filling, OneHotEncoder(handle_unknown="ignore"))
    columns = (texts, ["city", "plan"]), (OneHotEncoder(handle_unknown="ignore"), ["tier"])
    fitted = make_pipeline(make_column_transformer(*columns), LogisticRegression())
    model = tw.load(to_onnx(fitted.fit(frame, [0, 1, 0, 1]), frame[:1]))
    cities = ["PARIS", " Paris ", unicodedata.normalize("NFD", "München"), "Pariss", ""]
    rows = pa.table({"city": cities, "plan": [*"aaaab"], "tier": [1, 2, 9, 1, 1]})
    summary = tw.batch.run(model, write("in.parquet", rows), "out.csv", chunk_rows=2)
    assert (summary.unknown, summary.respelt) == ({"city": 1, "tier": 1}, {"city": 3})
    assert "'PARIS' (read as 'Paris')" in str(summary)
    assert "'Pariss' (near 'Paris')" in str(summary)
    meant = rows.to_pandas().assign(city=["Paris", "Paris", "München", "Pariss", ""])
    expected = fitted.predict_proba(meant.astype({"city": object, "plan": object}))[:, 1]
    np.testing.assert_allclose(pd.read_csv("out.csv")["output_probability_1"], expected, atol=1e-6)


def test_a_text_classifier_gives_a_label_and_a_column_for_each_class():
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    texts, labels = ["my bill is wrong", "the app crashes"], ["billing", "bug"]
    for shape in ([None], [None, 1]):
        for stop_words in (None, "english"):
            fitted = make_pipeline(TfidfVectorizer(stop_words=stop_words), LogisticRegression())
            options = {TfidfVectorizer: {"locale": "C"}}
            types = [("text", StringTensorType(shape))]
            proto = to_onnx(fitted.fit(texts, labels), initial_types=types, options=options)
            source = write("in.csv", "\n".join(["text", *texts]))
            tw.batch.run(proto, source, "out.csv", overwrite=True)
            found = pd.read_csv("out.csv")
            assert found.pop("output_label").tolist() == labels
            assert list(found) == [f"output_probability_{label}" for label in labels]
            np.testing.assert_allclose(found, fitted.predict_proba(texts), atol=1e-5)


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json"])
def test_a_table_with_a_log_is_refused(log):
    file = write("t/data/day=1/a.parquet", pa.table({"a": [1], "b": [2]}))
    write(f"t/{log}", "{}")
    for source in ("t", "t/data/day=1", "t/**/*.parquet"):
        assert "its log has removed" in refusal(SUM, source, "--from", "parquet")
    assert score(SUM, file) == {"total": [3]}


def test_chunks_are_sized_by_what_rows_really_take():
    rows = pa.DictionaryArray.from_arrays([0] * 300 + [1] * 300, ["a", "long " * 20_000])
    pq.write_table(pa.table({"x": rows}), "in.parquet", store_schema=False)
    graph = "(string[n] x) => (bool[n] y) { y = Equal(x, x) }"
    assert score(graph, "in.parquet", "--keep", "x")["x"] == rows.to_pylist()
    metadata = pq.read_metadata("out.parquet")
    assert max(metadata.row_group(at).num_rows for at in range(1, metadata.num_row_groups)) < 90


def test_cut_texts_are_counted_or_refused(tmp_path):
    model = tw.load(text_repository(tmp_path / "model"))
    source = write("in.csv", "text\nshort\n" + "a very long text " * 500)
    assert tw.batch.run(model, source, "out.parquet").cut == 1
    strict = tw.batch.run(model, source, "strict.parquet", errors="bad.csv", long_text="refuse")
    assert (strict.scored, strict.bad, strict.cut) == (1, 1, 0)


def test_contributions_have_a_column_for_each_feature():
    import lightgbm

    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 2)), columns=["my age", "spend"])
    trained = lightgbm.LGBMRegressor(n_estimators=3, n_jobs=1, verbose=-1).fit(frame, frame.spend)
    trained.booster_.save_model("model.txt")
    frame.to_csv("in.csv", index=False)
    assert not tensorwright("batch", "model.txt", "in.csv", "--contributions", "-o", "o.csv").status
    found = pd.read_csv("o.csv")
    assert [*found][1:] == [f"contributions_{name}" for name in ("my_age", "spend", "bias")]
    expected = trained.predict(frame, pred_contrib=True)
    np.testing.assert_allclose(found.iloc[:, 1:], expected, atol=1e-9)
