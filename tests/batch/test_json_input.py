import json
import math

import pyarrow.parquet as pq
import pytest

from tests.support.batch import (
    SUM,
    batch,
    identity,
    json_lines,
    score,
    score_with_errors,
    write,
)

CLEAN = '{"id": "007", "a": 1.5, "b": 2}\n{"id": "2024-01-01", "a": 3, "b": 4}\n'
SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "blank lines": CLEAN.replace("\n", "\n \n"),
    "keys in another case": CLEAN.replace('"a"', '"A"'),
    "one row's keys in another case": CLEAN.replace('"a": 3', '"A": 3'),
    "quoted numbers": CLEAN.replace("1.5", '"1.5"'),
    "more keys": CLEAN.replace("2}", '2, "c": {"d": [1]}}'),
}


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them(how):
    columns = score(SUM, write("in.jsonl", SAVED[how]), "--keep", "id")
    assert columns == {"id": ["007", "2024-01-01"], "total": [3.5, 7]}


@pytest.mark.parametrize("rows", [1, 100])
def test_bad_rows(rows):
    lines = [
        '{"a": 1, "b": 2}',
        '{"a": 1, "b": ',
        '{"a": 1, "b": 2}{"a": 1, "b": 2}',
        '{"a": 1, "a": 2, "b": 3}',
        "[1]",
        '{"a": "one", "b": 2}',
        '{"a": [1, 2], "b": 2}',
        '{"a": {}, "b": 2}',
        '{"a": 1e999, "b": 0}',
        '{"a": "\\ud800", "b": 0}',
        '{"a": ' + "[" * 100_000,
        '{"a": null, "b": 2}',
        '{"b": 2}',
        '{"a": NaN, "b": 2}',
    ]
    source = write("in.jsonl", "\n".join(lines))
    columns, bad = score_with_errors(SUM, source, "--chunk-rows", rows)
    assert list(bad) == list(range(2, 12))
    assert [bad[row][0] for row in range(6, 11)] == ["a"] * 5
    assert columns["total"][0] == 3
    assert [*map(math.isnan, columns["total"][1:])] == [True] * 3


def test_integers_never_pass_through_a_float():
    source = write("in.jsonl", f'{{"x": [{2**64 - 1}, 1]}}\n{{"x": [1.5]}}\n{{"x": []}}\n')
    columns, bad = score_with_errors(identity("uint64[n, t]"), source)
    assert (columns, list(bad)) == ({"y": [[2**64 - 1, 1], []]}, [2])


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1, 2**63 - 1, None], "int64"),
        ([1, 2**64 - 1], "uint64"),
        ([1, 2.5], "double"),
        ([True, None], "bool"),
        ([2**53 + 1, 0.5], "extension<arrow.json>"),
        ([10**30, 1], "extension<arrow.json>"),
        ([1, "1", {"a": [1.5, "é\n"]}], "extension<arrow.json>"),
    ],
)
def test_kept_values_survive_whatever_comes_later(values, kind):
    lines = "".join(json.dumps({"x": 1, "id": value}) + "\n" for value in values)
    arguments = identity("int64[n]"), write("in.jsonl", lines), "--keep", "id", "--chunk-rows", 1
    assert batch(*arguments, "-o", "out.jsonl").status == 0
    assert [row["id"] for row in json_lines("out.jsonl")] == values
    score(*arguments)
    assert str(pq.read_schema("out.parquet").field("id").type) == kind
