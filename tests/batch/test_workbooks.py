"""Workbooks as people and their programs save them."""

import pickle
import struct
import zipfile
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
import xlsxwriter

from tensorwright.batch._options import ReadOptions
from tensorwright.batch._reading.workbook import WorkbookReader
from tensorwright.batch._storage import Location
from tests.support.batch import SUM, batch, identity, refusal, score, score_with_errors, write

TEXT, NUMBER, INTEGER = (identity(f"{kind}[n]") for kind in ("string", "double", "int64"))
FIXTURES = Path(__file__).parents[1] / "fixtures" / "workbooks"


def workbook(*merged, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    for area in merged:
        sheet.merge_cells(area)
    book.save("in.xlsx")
    return "in.xlsx"


def rewritten(path, change):
    """Pass each part's name and text through `change`."""
    with zipfile.ZipFile(path) as archive:
        parts = [(name, archive.read(name).decode()) for name in archive.namelist()]
    with zipfile.ZipFile(path, "w") as archive:
        for part in parts:
            archive.writestr(*change(*part))
    return path


def with_rows(xml):
    """A sheet with the header `x`, and then these rows."""
    end = "</sheetData>"
    return rewritten(workbook(S=[["x"]]), lambda name, text: (name, text.replace(end, xml + end)))


def test_a_workbook_as_people_keep_it():
    day = datetime(2024, 2, 1)
    rows = [["Report"], [], ["Id", "A", "B", "When"], ["007", 1, 2.5, day], [], ["x", "3", None]]
    rows += [["y", "#DIV/0!", 1], ["z", "=1+1", 1], ["w", 20000001, 0], ["#REF!", "#N/A", 0]]
    source = workbook(Notes=[["Read me"]], Data=rows)
    for chunk_rows in (1, 100):
        flags = "--keep", "Id,When", "--chunk-rows", chunk_rows
        columns, bad = score_with_errors(SUM, source, *flags)
        assert columns["Id"] == ["007", "x", "w", "#REF!"]
        assert columns["When"] == [day.date(), None, None, None]
        np.testing.assert_array_equal(columns["total"], [3.5, np.nan, 2e7, np.nan])
        assert {row: column for row, (column, _) in bad.items()} == {7: "a", 8: "a"}
        assert "#DIV/0!" in bad[7][1]
        assert "never been calculated" in bad[8][1]


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods"])
def test_each_format_as_libreoffice_saves_it(suffix):
    """The sheet starts at B2 with a merged title, and ends in a row of totals."""
    source = FIXTURES / f"orders.{suffix}"
    columns, bad = score_with_errors(SUM, source, "--keep", "id,region,day,paid,note")
    assert columns == {
        "id": ["007", "008", "1234"],
        "region": ["North", "North", "South"],
        "day": [date(2024, 2, 29), date(1999, 12, 31), None],
        "paid": [True, False, None],
        "note": ["two\nlines", "  é\U0001f600 _x0041_", None],
        "total": [3.5, 9, 11.25],
    }
    assert [*bad] == [7]
    assert "#DIV/0!" in bad[7][1]


def records(*items):
    """As [MS-XLSB] stores them, where each body is under 128 bytes."""
    kinds = (bytes([x] if x < 128 else [x & 127 | 128, x >> 7]) for x, _ in items)
    return b"".join(
        x + bytes([len(body)]) + body for x, (_, body) in zip(kinds, items, strict=True)
    )


def test_a_binary_workbook():
    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    def row(at, kind, body):
        return (0, struct.pack("<I13x", at)), (kind, bytes(8) + body)

    sheet = [(129, b""), (148, struct.pack("<4I", 0, 4, 0, 0)), (145, b"")]
    sheet += [*row(0, 6, text("x")), *row(1, 5, struct.pack("<d", 1.5)), *row(3, 3, b"\x07")]
    sheet += [*row(4, 5, struct.pack("<d", 2)), (146, b""), (176, struct.pack("<4I", 1, 2, 0, 0))]
    listed = '<Relationships><Relationship Id="{}" Type="x/{}" Target="{}"/></Relationships>'
    book = (131, b""), (156, bytes(8) + text("s") + text("S")), (144, b""), (132, b"")
    with zipfile.ZipFile("in.xlsb", "w") as archive:
        archive.writestr("_rels/.rels", listed.format("b", "officeDocument", "xl/workbook.bin"))
        archive.writestr(
            "xl/_rels/workbook.bin.rels", listed.format("s", "worksheet", "worksheets/1.bin")
        )
        archive.writestr("xl/workbook.bin", records(*book))
        archive.writestr("xl/worksheets/1.bin", records(*sheet, (130, b"")))
    columns, bad = score_with_errors(NUMBER, "in.xlsb")
    assert (columns, [*bad]) == ({"y": [1.5, 1.5, 2]}, [4])


def test_a_formula_that_a_script_wrote_is_not_zero():
    with xlsxwriter.Workbook("in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", 0, "=A2*2"])
        sheet.write_formula(3, 0, "=2+3", None, 5)
        sheet.write_array_formula("A5:A6", "{=A2:A3}")
    columns, bad = score_with_errors(NUMBER, "in.xlsx")
    assert (columns, [*bad]) == ({"y": [0, 5]}, [3, 5, 6])
    rewritten("in.xlsx", lambda name, text: (name, text.replace(' fullCalcOnLoad="1"', "")))
    assert score(NUMBER, "in.xlsx") == {"y": [0, 0, 5, 0, 0]}


def test_merged_cells_fill_what_they_cover():
    rows = [["Sales"], ["a", "Cost"], [None, "b", "c"], [7, 1], [None, 2], [3]]
    source = workbook("A1:C1", "A2:A3", "B2:C2", "A4:A5", "A6:B6", S=rows)
    assert score(SUM, source, "--chunk-rows", 1) == {"total": [8, 9, 6]}


def test_the_rules_of_a_table_hold():
    rows = [["n", "a", "b"], [1, "1.250", 0.125], [2, "2,5", 1], ["Total", "1.252,5", 1.125]]
    assert score(SUM, workbook(S=rows), "--keep", "n") == {"n": [1, 2], "total": [1250.125, 3.5]}
    source = workbook(S=[["a", "b"], [1, 2], [" "], [3, 4]])
    assert "Row 3 is blank" in refusal(SUM, source)
    assert score(SUM, source, "--blank-rows", "skip") == {"total": [3, 7]}


def test_cells_feed_text_as_they_are_shown():
    cells = [12, 0.1, True, date(2024, 2, 1), datetime(2024, 2, 1, 9, 30), timedelta(hours=30)]
    shown = ["12", "0.1", "TRUE", "2024-02-01", "2024-02-01T09:30:00", "30:00:00", "box005F_12"]
    columns, bad = score_with_errors(
        TEXT, workbook(S=[[x] for x in ["x", *cells, shown[-1], "#N/A"]])
    )
    assert (columns["y"], [*bad]) == (shown, [9])


@pytest.mark.parametrize(
    ("model", "xml", "expected"),
    [
        (NUMBER, '<row r="2"><c r="A2" s=""><v>5</v></c></row>', [5]),
        (NUMBER, "<row><c><v>5</v></c></row><row><c t='n'><v>1E-7</v></c></row>", [5, 1e-7]),
        (INTEGER, '<row r="2"><c r="A2"><v>9007199254740993</v></c></row>', [2**53 + 1]),
        (
            TEXT,
            '<row><c t="inlineStr"><is><t>a_x005f_b _xD83D__xDE00_</t></is></c></row>',
            ["a_b 😀"],
        ),
    ],
)
def test_cells_as_other_programs_write_them(model, xml, expected):
    assert score(model, with_rows(xml))["y"] == expected


def test_other_spellings_of_the_archive():
    def strict(name, text):
        old, new = "http://schemas.openxmlformats.org/", "http://purl.oclc.org/ooxml/"
        text = text.replace(f"{old}spreadsheetml/2006/main", f"{new}spreadsheetml/main")
        return name, text.replace(f"{old}officeDocument/2006/", f"{new}officeDocument/")

    for change in (strict, lambda name, text: (name.replace("sheet1", "Sheet1"), text)):
        source = rewritten(workbook(S=[["x"], [1], ["#NUM!"]]), change)
        columns, bad = score_with_errors(NUMBER, source)
        assert (columns, [*bad]) == ({"y": [1]}, [3])


def test_a_sheet_is_chosen_where_several_fit():
    source = workbook(Old=[["a", "b"], [1, 1]], New=[["a", "b"], [2, 2]])
    assert "Pass --sheet" in refusal(SUM, source)
    assert "'New'" in refusal(SUM, source, "--sheet", "Nwe")
    assert score(SUM, source, "--sheet", "new") == {"total": [4]}


def test_what_cannot_be_read():
    far = with_rows('<row r="1000000"><c r="XFD1000000"><v>1</v></c></row>')
    assert "span A1:XFD1000000, over the limit" in refusal(NUMBER, far)
    assert "damaged" in refusal(NUMBER, write("cut.xlsx", Path(far).read_bytes()[:-100]))
    text = write("export.xls", "x\n1\n")
    assert "--from csv" in refusal(NUMBER, text)
    assert score(NUMBER, text, "--from", "csv") == {"y": [1]}


def test_a_reader_is_sent_to_a_worker_without_its_sheet():
    file = Location.of(workbook(S=[["x"], *[[at] for at in range(999)]])).find()
    data = pickle.dumps(WorkbookReader(file, ReadOptions(), ["x"]))
    assert len(data) < 2000
    assert pickle.loads(data).header.names == ["x"]


def test_text_stays_text_in_a_workbook_that_is_written():
    texts = ["=SUM(A1)", "007", "a\x01b\r\n", "http://x", "<r><f>1</f></r>"]
    table = pa.table({"x": texts, "id": [1, 2**60, 3, 4, 5], "f": np.float32([0.1] * 5)})
    assert not batch(TEXT, write("in.parquet", table), "-o", "out.xlsx", "--keep", "id,f").status
    cells = [*openpyxl.load_workbook("out.xlsx").active.iter_rows(min_row=2)]
    assert {row[2].data_type for row in cells} == {"s"}
    assert [[x.value for x in row[:2]] for row in cells[:2]] == [[1, 0.1], [str(2**60), 0.1]]
    assert score(TEXT, "out.xlsx", "--input", "x=y") == {"y": texts}


def test_a_date_with_no_time_is_written_as_a_date():
    source = workbook(S=[["day", "x"], [datetime(2024, 2, 1), 1]])
    for output in ("out.csv", "out.xlsx"):
        assert not batch(NUMBER, source, "-o", output, "--keep", "day").status
    assert Path("out.csv").read_text().splitlines()[1].replace('"', "") == "2024-02-01,1"
    assert openpyxl.load_workbook("out.xlsx").active["A2"].number_format == "yyyy-mm-dd"
