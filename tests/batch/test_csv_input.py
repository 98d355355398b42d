import csv
import gzip
import io
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.batch import SUM, batch, identity, refusal, score, score_with_errors, write

CLEAN = "id,a,b\n007,1.5,2\nZoë,1234.5,-0.25\n"
EXPECTED = {"id": ["007", "Zoë"], "total": [3.5, 1234.25]}
SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'id,a,b\n007,"1,5",2\nZoë,"1.234,5","-0,25"\n',
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "sep line": "sep=|\n" + CLEAN.replace(",", "|"),
    "titles": 'Sales, "draft\nMay,,\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "header case": CLEAN.replace("id,a,b", "ID, A ,B "),
    "spaces": CLEAN.replace(",", ", "),
    "spaces in rows only": "b,id,a\n2, 007, 1.5\n-0.25, Zoë, 1234.5\n",
    "spaces and quotes": 'note, id, a, b\nx, 007, 1.5, 2\n"y,z", "Zoë", 1234.5, -0.25\n',
    "quotes": '"id","a","b"\n"007","1.5","2"\n"Zoë","1234.5","-0.25"\n',
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "trailing delimiters in rows": CLEAN.replace("\n", ",\n").replace("b,", "b"),
    "more columns": 'b,note,id,a\n2,"x\n\ny",007,1.5\n-0.25,5" disk,Zoë,1234.5\n',
}


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them(how):
    assert score(SUM, write("in.csv", SAVED[how]), "--keep", "id") == EXPECTED


def test_a_space_before_one_column_of_text_is_asked_about():
    model, source = identity("string[n]"), write("in.csv", "id,x\n1, red\n2, blue\n")
    assert "--delimiter ', '" in refusal(model, source)
    assert score(model, source, "--delimiter", ", ") == {"y": ["red", "blue"]}
    assert score(model, source, "--delimiter", ",") == {"y": [" red", " blue"]}


def test_compressed():
    assert score(SUM, write("in.csv.gz", gzip.compress(CLEAN.encode())), "--keep", "id") == EXPECTED
    assert "cut.csv.gz" in refusal(SUM, write("cut.csv.gz", gzip.compress(CLEAN.encode())[:-12]))


def test_headers_with_spaces_bind_to_names_with_underscores():
    model = "(float[n] sepal_length) => (float[n] y) { y = Neg(sepal_length) }"
    assert score(model, write("in.csv", "Sepal Length\n1,5\n2,5\n")) == {"y": [-1.5, -2.5]}


@pytest.mark.parametrize(
    ("content", "message", "flags", "total"),
    [
        ("a;b\n1,234;1\n", "Row 2 has '1,234'", ["--decimal", ","], 2.234),
        ("a;b\n1.234;1\n", "--decimal", ["--decimal", ","], 1235),
        ("a,b,é\n1,2,x\n".encode("cp1252"), "--encoding", ["--encoding", "cp1252"], 3),
        ("a,b\n1,2\n".encode("utf-16-le"), "UTF-16", ["--encoding", "utf-16-le"], 3),
        ("a:b\n1:2\n", "The columns are 'a:b'", ["--delimiter", ":"], 3),
        ("x\n" * 150 + "a,b\n1,2\n", "no column 'a'", ["--skip-rows", 150], 3),
    ],
)
def test_what_is_unclear_is_named_and_a_flag_settles_it(content, message, flags, total):
    assert message in refusal(SUM, write("in.csv", content))
    assert score(SUM, "in.csv", *flags)["total"] == [pytest.approx(total)]


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "no header row"), ("1.5,2\n3,4\n", "where a header"), ("a,b,a\n1,2,3\n", "could mean")],
)
def test_unusable_headers(content, message):
    assert message in refusal(SUM, write("in.csv", content))


def test_a_first_row_is_not_taken_for_a_header():
    arguments = identity("float[n, 2]"), write("in.csv", "0,1\n3,4\n"), "--input", "x=*"
    assert "where a header" in refusal(*arguments)
    assert score(*arguments, "--skip-rows", 0) == {"y": [[3, 4]]}


def test_symbols_tell_columns_apart():
    assert "no column 'a'" in refusal(SUM, write("in.csv", "a%,b\n1,2\n"))


@pytest.mark.parametrize("rows", [1, 3])
def test_an_empty_cell_in_place_of_a_list(rows):
    source = write("in.csv", 'x,k\n"[1,2]",a\n,b\n5,c\n')
    columns, bad = score_with_errors(identity("float[n, 2]"), source, "--chunk-rows", rows)
    assert (str(columns["y"]), list(bad)) == ("[[1.0, 2.0], [nan, nan]]", [4])


def test_a_header_alone_fails_the_job():
    assert "No row was scored" in refusal(SUM, write("in.csv", "id,a,b\n"), "--keep", "id")


@pytest.mark.parametrize("rows", [1, 2, 100])
def test_bad_rows_are_numbered_by_line_and_take_no_others_with_them(rows):
    lines = [
        b"Title",
        b"a,b,id",
        b'1,1,"two\nlines"',
        b"x,1,text",
        b"",
        b"1,1",
        b'2,2,"never closed',
        b"3,3,fine",
        b"4,4,caf\xe9",
        b"5,5,too,many",
        b'6,,"empty"',
    ]
    source = write("in.csv", b"\n".join(lines))
    columns, bad = score_with_errors(SUM, source, "--keep", "id", "--chunk-rows", rows)
    assert columns["id"] == ["two\nlines", "fine", "empty"]
    assert columns["total"][:2] == [2, 6]
    assert math.isnan(columns["total"][2])
    assert list(bad) == [5, 7, 8, 10, 11]
    assert bad[5] == ("a", "Expected float32, got 'x'.")
    for row, text in {7: "got 2", 8: "quoted cell", 10: "--encoding", 11: "got 4"}.items():
        assert text in bad[row][1]


def test_the_summary_counts_every_row():
    source = write("in.csv", "Title\na,b\n1,2\n\nx,2\n3,4\n")
    out = batch(SUM, source, "-o", "out.csv", "--errors", "bad.csv").out
    assert "Read 4 rows: 2 scored, 1 bad, 1 blank.\nSkipped 1 line above the header." in out


def test_a_bad_row_stops_the_job_with_its_place():
    message = refusal(identity("int64[n]"), write("in.csv", "x,z\n1,a\n,b\n"))
    assert "in.csv, row 3, column 'x': Expected int64, got an empty cell" in message


def test_integers_never_pass_through_a_float():
    source = write("in.csv", f"x,id\n{2**64 - 1},{2**63 + 1}\n")
    columns = score(identity("uint64[n]"), source, "--keep", "id")
    assert columns == {"id": [str(2**63 + 1)], "y": [2**64 - 1]}


def test_cells_may_hold_lists():
    source = write("in.csv", 'x\n"[1, 2]"\n[3]\n[1\n"[9007199254740993]"\n[1.5]\n')
    columns, bad = score_with_errors(identity("int64[n, t]"), source)
    assert columns == {"y": [[1, 2], [3], [2**53 + 1]]}
    assert list(bad) == [4, 6]


@settings(max_examples=20)
@given(st.lists(st.text('ab ,;"\n\r\t\0é', max_size=5), min_size=1, max_size=8), st.integers(1, 4))
def test_any_text_survives(texts, rows):
    file = io.StringIO()
    csv.writer(file).writerows([("k", "x", "j"), *((1, text, 2) for text in texts)])
    source = write("in.csv", file.getvalue())
    assert score(identity("string[n]"), source, "--chunk-rows", rows) == {"y": texts}
