"""The rules that read other rows: the header, totals, blank rows, and how numbers are spelt."""

import datetime
import math

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tensorwright as tw
from tests.support.batch import SUM, batch, identity, refusal, score, score_with_errors, write
from tests.support.models import parse

FORMATS = ["csv", "tsv", "jsonl", "json", "parquet", "arrow", "xlsx"]
TEXT, NUMBER = identity("string[n]"), identity("double[n]")


def saved(suffix, **columns):
    """A table as pandas saves it."""
    frame, path = pd.DataFrame(columns), f"in.{suffix}"
    {
        "csv": lambda: frame.to_csv(path, index=False),
        "tsv": lambda: frame.to_csv(path, sep="\t", index=False),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "json": lambda: frame.to_json(path, orient="records"),
        "parquet": lambda: frame.to_parquet(path, row_group_size=2),
        "arrow": lambda: frame.to_feather(path, chunksize=2),
        "xlsx": lambda: frame.to_excel(path, index=False),
    }[suffix]()
    return path


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("row", [0, 1, 40])
def test_a_data_cell_is_not_taken_for_the_header(suffix, row):
    channels = ["X" if at == row else "Email" for at in range(50)]
    source = saved(suffix, id=range(50), channel=channels, message=["Hello"] * 50)
    assert "no column 'x'" in refusal(TEXT, source)


@pytest.mark.parametrize(
    "content",
    [
        "id,channel,note\n1,X,hi\n2,Email,\n3,Email,\n",
        "name,channel\n" + "Ada,Email\n" * 5 + "\nMax,X\nEve,Email\n",
        "comment\ngood\nx\nbad\n",
    ],
)
def test_nor_is_one_in_an_odd_row(content):
    assert "pass --skip-rows" in refusal(TEXT, write("in.csv", content))


@pytest.mark.parametrize(
    "above", ["Report\n", "Report,,\n,,\n", "Exported,2024-05-06\nBy,Ada\n\n", "P,Q,R\n\n"]
)
def test_titles_are_still_skipped(above):
    assert score(SUM, write("in.csv", f"{above}id,a,b\nx,1,2\ny,3,4\n")) == {"total": [3, 7]}


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_row_of_totals_is_left_out(suffix):
    source = saved(suffix, name=["Ada", "Max", "Eve", "Total"], a=[1, 3, 5, 9], b=[2, 4, 6, 12])
    for rows in (1, 100):
        summary = tw.batch.run(parse(SUM), source, "out.csv", chunk_rows=rows, overwrite=True)
        assert pd.read_csv("out.csv").total.tolist() == [3, 7, 11]
        assert (summary.scored, summary.totals) == (3, 1)
    assert tw.batch.run(parse(SUM), source, "parts/", chunk_rows=1).totals == 1


@pytest.mark.parametrize(
    ("last", "is_total"),
    [
        ("Grand total:,4.5,6\n,,\n\n", True),
        ("Summe,4.5,3\n", True),
        ("Total,7,1\n", False),
        ("Ann,4.5,6\n", False),
        ("Total,4.5,6\nAnn,1,1\n", False),
    ],
)
def test_a_total_needs_its_label_its_sums_and_the_last_place(last, is_total):
    source = write("in.csv", f"name,a,b\nAda,1.25,2\nMax,3.25,4\n{last}")
    assert (score(SUM, source)["total"] == [3.25, 7.25]) == is_total


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("rows", [1, 100])
def test_a_blank_row_between_others_is_asked_about(suffix, rows):
    job = SUM, saved(suffix, a=[None, 1, None, 3, None], b=[None, 10, None, 30, None])
    job += "--chunk-rows", rows
    message = refusal(*job)
    assert all(words in message for words in ("Row 4 is blank", "--keep", "--blank-rows skip"))
    assert score(*job, "--blank-rows", "skip") == {"total": [11, 33]}
    assert score(*job, "--keep", "a")["total"] == [11, 33]
    assert str(score(*job, "--blank-rows", "score")["total"][:4]) == "[nan, 11.0, nan, 33.0]"
    assert score(SUM, saved(suffix, a=[None, 1, None], b=[None, 2, None])) == {"total": [3]}


def test_the_advice_about_a_blank_row_resumes_the_job():
    job = SUM, write("in.csv", "a,b\n" + "1,1\n" * 20 + ",\n2,2\n"), "--chunk-rows", 2
    assert batch(*job, "-o", "out.csv").status == 1
    assert batch(*job, "-o", "out.csv", "--blank-rows", "skip").status == 0
    assert pd.read_csv("out.csv").total.tolist() == [2] * 20 + [4]


def test_an_empty_line_is_a_row_only_in_a_table_of_one_column():
    assert score(SUM, write("in.csv", "a,b\n1,2\n\n3,4\n")) == {"total": [3, 7]}
    assert "Row 3 is blank" in refusal(TEXT, write("in.csv", "x\na\n\nb\n"))
    assert score(TEXT, write("in.csv", "x\r\r\na\r\r\nb\r\r\n")) == {"y": ["a", "b"]}


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_column_votes_on_the_decimal_mark(suffix):
    assert score(NUMBER, saved(suffix, x=["1.250", "980"], rate=["3,5", "4,25"]))["y"] == [
        1250,
        980,
    ]
    assert score(NUMBER, saved(suffix, x=["1,250", "980"], rate=["3.5", "4.25"]))["y"] == [
        1250,
        980,
    ]


@pytest.mark.parametrize(
    ("suffix", "cells", "numbers"),
    [
        *((suffix, ["$1,250.50", "-$3", "($4.00)"], [1250.5, -3, -4]) for suffix in FORMATS),
        ("csv", ["1.250,50 €", "3 €"], [1250.5, 3]),
        ("csv", ["£1,250", " £ -   "], [1250, 0]),
        ("csv", ["CHF 1'250.50", "CHF 3"], [1250.5, 3]),
    ],
)
def test_amounts_in_one_currency_are_numbers(suffix, cells, numbers):
    assert score(NUMBER, saved(suffix, id=[*"abc"][: len(cells)], x=cells))["y"] == numbers


def test_amounts_in_several_currencies_are_not():
    assert "that one sign" in refusal(NUMBER, saved("csv", x=["$1", "€2"]))
    with pytest.raises(tw.DTypeError, match="only in a file"):
        tw.batch.Predictor(parse(NUMBER))({"x": ["$1", "$2"]})


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_dummy_column_feeds_a_number(suffix):
    assert score(SUM, saved(suffix, a=[True, False], b=[2, 2])) == {"total": [3, 2]}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_pattern_over_a_sorted_header_shows_both_orders(suffix):
    job = identity("float[n, 3]"), saved(suffix, f1=[1], f10=[10], f2=[2])
    assert "--input x=f1,f2,f10 or --input x=f1,f10,f2" in refusal(*job, "--input", "x=f*")
    assert score(*job, "--input", "x=f1,f2,f10") == {"y": [[1, 2, 10]]}


def test_a_misspelt_key_is_a_bad_row_and_an_absent_one_is_missing():
    model = identity("float[n, 2]")
    lines = [
        '{"age": 1, "income": 2, "income_tax": 0}',
        '{"age": 1, "incme": 2}',
        '{"age": 1, "income_tax": 0, "note": ""}',
    ]
    source = write("in.jsonl", "\n".join(lines))
    columns, bad = score_with_errors(model, source, "--input", "x=age,income")
    assert bad == {2: (None, "It lacks the key 'income', but has 'incme'.")}
    assert math.isnan(columns["y"][1][1])


def test_json_rows_that_disagree_on_their_order_take_no_pattern():
    source = write("in.jsonl", '{"b": 1}\n{"a": 1, "b": 2}\n')
    assert "no order" in refusal(identity("float[n, 2]"), source, "--input", "x=*")


@pytest.mark.parametrize("last", [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)])
def test_kept_int96_times_do_not_wrap(last):
    def kept(times):
        table = pa.table({"at": times, "x": [1.0]})
        pq.write_table(
            table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False
        )
        score(NUMBER, "in.parquet", "--keep", "at")
        return pq.read_table("out.parquet")["at"].chunk(0)

    for times in (pa.array([last], pa.timestamp("us")), pa.array([1], pa.timestamp("ns"))):
        assert kept(times).equals(times)


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_a_range_index_is_kept_unless_it_is_stale(suffix):
    table = pa.Table.from_pandas(pd.DataFrame({"x": [1.0] * 3}, pd.RangeIndex(9, 3, -2, name="id")))

    def file(rows):
        if suffix == "parquet":
            return write("in.parquet", rows)
        with pa.ipc.new_file("in.arrow", rows.schema) as writer:
            writer.write_table(rows)
        return "in.arrow"

    assert score(NUMBER, file(table), "--keep", "id", "--chunk-rows", 2)["id"] == [9, 7, 5]
    assert "no column 'id'" in refusal(NUMBER, file(table[1:]), "--keep", "id")


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_text_is_not_a_total_because_small_numbers_add_up(suffix):
    texts = ["Fine", "Dull", "Not good at all"]
    assert score(TEXT, saved(suffix, id=[1, 2, 3], x=texts)) == {"y": texts}
    assert score(TEXT, saved(suffix, year=[2024, 2024], x=texts[1:])) == {"y": texts[1:]}
    source = saved(suffix, sales=[100, 250, 350], x=["East", "West", "All regions"])
    assert score(TEXT, source) == {"y": ["East", "West"]}


@pytest.mark.parametrize("flags", [[], ["--decimal", ","]])
def test_a_json_number_keeps_its_point_beside_text_with_decimal_commas(flags):
    lines = '{"a": "1,5", "b": 2.125}\n{"a": 3.250, "b": "1.000,5"}\n'
    assert score(SUM, write("in.jsonl", lines), *flags) == {"total": [3.625, 1003.75]}
