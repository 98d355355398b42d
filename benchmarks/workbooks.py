"""A job over a workbook, beside only reading that workbook with other libraries.

python -m benchmarks.workbooks
"""

import tempfile
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import xlsxwriter

import tensorwright as tw
from benchmarks.harness import Row, interleave, save

ROWS = 50_000
FEATURES = [f"f{at}" for at in range(7)]


def write_workbook(path, rows=ROWS):
    """An id, a name, a date and seven numbers a row. It returns the numbers."""
    numbers = np.random.default_rng(0).normal(size=(rows, len(FEATURES))).round(4)
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "name", "day", *FEATURES])
        for at, row in enumerate(numbers.tolist(), 1):
            day = date(2020, 1, 1) + timedelta(at % 999)
            sheet.write_row(at, 0, [at, f"Customer {at}", day, *row])
    return numbers


def ours(source, target):
    x = tw.placeholder(tw.Float32, ["n", len(FEATURES)], "x")
    model = tw.Model.from_outputs({"total": tw.sum(x, axis=1)})
    tw.batch.run(model, source, target, inputs={"x": FEATURES}, keep=["id"], overwrite=True)


def with_openpyxl(source):
    book = openpyxl.load_workbook(source, read_only=True, data_only=True)
    return list(book.active.values)


def main(folder):
    source, target = folder / "in.xlsx", folder / "out.parquet"
    numbers = write_workbook(source)
    peers = {
        "openpyxl, reading only": partial(with_openpyxl, source),
        "pandas on calamine, reading only": partial(pd.read_excel, source, engine="calamine"),
    }
    seconds = interleave({"ours": partial(ours, source, target), **peers}, rounds=3)
    np.testing.assert_allclose(pq.read_table(target)["total"], numbers.sum(axis=1), atol=1e-5)
    case = f"{ROWS:,} rows of 10 cells, read, scored and written"
    save("workbooks", [Row(case, peer, seconds["ours"], seconds[peer]) for peer in peers])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
