"""Outputs that are lists, and inputs that are optional, in tables, files and records."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import tensorwright as tw
from tests.support.batch import json_lines, write
from tests.support.serving import serving


def _split(inputs):
    texts = inputs["text"].tolist()
    most = inputs["most"].tolist() if "most" in inputs else [9] * len(texts)
    rows = [text.split()[:count] for text, count in zip(texts, most, strict=True)]
    longest = max(map(len, rows))
    words = np.array([row + [""] * (longest - len(row)) for row in rows], object)
    return {"words": words.reshape(len(rows), longest), "count": [*map(len, rows)]}


SPLIT = tw.serving.Function(
    _split,
    tw.Signature(
        [tw.Field("text", tw.String, ["n"]), tw.Field("most", tw.Int64, ["n"], optional=True)],
        [
            tw.Field("words", tw.String, ["n", None], count="count"),
            tw.Field("count", tw.Int64, ["n"]),
        ],
    ),
)
ROWS = [
    {"text": "a b c", "most": 2},
    {"text": "d e f", "most": None},
    {"text": "", "most": 5},
    {"text": "g", "most": None},
]
WORDS = [["a", "b"], ["d", "e", "f"], [], ["g"]]


def test_each_row_of_a_frame_has_its_own_length():
    frame = pd.DataFrame(ROWS).astype({"most": "Int64"})
    with tw.batch.Predictor(SPLIT, outputs=["words"]) as predictor:
        assert [*map(list, predictor.predict(frame).words)] == WORDS
        assert predictor.predict(ROWS) == [{"words": words} for words in WORDS]
        assert predictor({"text": ["a b c"]}).to_pydict() == {"words": [["a", "b", "c"]]}


def test_files_have_them_too():
    source = write("in.csv", "text,most\na b c,2\nd e f,\n,5\ng, \n")
    for suffix in ("parquet", "jsonl", "csv"):
        summary = tw.batch.run(SPLIT, source, f"out.{suffix}")
    assert summary.matched == {"most": ("most",)}
    assert pq.read_table("out.parquet").to_pydict() == {"words": WORDS, "count": [2, 3, 0, 1]}
    assert [row["words"] for row in json_lines("out.jsonl")] == WORDS
    assert [*map(json.loads, pd.read_csv("out.csv").words)] == WORDS


def test_and_so_do_records():
    rows = [*ROWS[:3], {"text": "g"}]
    with serving(SPLIT) as server:
        assert [row["words"] for row in server.request("/models/m/predict", rows)[1]] == WORDS
        status, reply = server.request("/models/m/predict", [rows[0], {"txt": "a"}])
        assert (status, "Record 1: There is no column 'text'" in reply["error"]) == (400, True)


def test_an_optional_column_that_comes_late_is_not_passed_over():
    files = write("a.csv", "text\na\n"), write("b.csv", "text,most\na b,1\n")
    with pytest.raises(tw.InputError, match="the first file needs that too"):
        tw.batch.run(SPLIT, files, "out.csv")
    source = write("in.jsonl", '{"text": "a"}\n' * 2000 + '{"text": "a b", "most": 1}\n')
    with pytest.raises(tw.InputError, match="row 2001: The first rows lack its key 'most'"):
        tw.batch.run(SPLIT, source, "other.csv")


def test_a_count_beyond_its_list_is_refused():
    wrong = tw.serving.Function(lambda _: {"words": [["a"]], "count": [2]}, SPLIT.signature)
    with pytest.raises(tw.ShapeError, match="from 0 to 1; got \\[2\\]"):
        tw.batch.Predictor(wrong)({"text": ["a"]})
