"""A folder of parts as the output."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tensorwright as tw
from tensorwright.batch import _parts
from tests.support.batch import LOOKUP, json_lines, write
from tests.support.models import parse

KEYS = [7 if n % 50 == 49 else n % 3 for n in range(400)]
GOOD = [n for n, key in enumerate(KEYS) if key != 7]
OPTIONS = {"keep": ["id"], "errors": "bad.jsonl", "chunk_rows": 5, "threads": 1}


@pytest.fixture(autouse=True)
def source():
    table = pa.table({"id": range(400), "key": KEYS})
    Path("in").mkdir()
    pq.write_table(table[:100], "in/9.parquet", row_group_size=7)
    pq.write_table(table[100:], "in/10.parquet")


def run(output="out/", **options):
    return tw.batch.run(parse(LOOKUP), "in", output, **OPTIONS | options)


def check(summary):
    parts = sorted(Path("out").glob("part-*"))
    assert {path.name for path in Path("out").iterdir()} == {"_SUCCESS", *(x.name for x in parts)}
    assert pa.concat_tables(map(pq.read_table, parts))["id"].to_pylist() == GOOD
    assert [row["row"] for row in json_lines("bad.jsonl")] == [50, 100, *range(50, 301, 50)]
    counts = {"parts": len(parts), "scored": 392, "bad": 8, "blank": 0}
    assert json.loads(Path("out/_SUCCESS").read_text()) == counts
    assert (summary.parts, summary.scored, summary.bad) == (len(parts), 392, 8)


def test_parts_hold_every_row_once_and_in_order():
    check(summary := run())
    assert summary.parts > 4
    with pytest.raises(tw.InputError, match="--overwrite"):
        run()
    check(run(Path("out"), overwrite=True, chunk_rows=1000))


def interrupt(monkeypatch, name, calls):
    real, left = getattr(_parts, name), iter(range(calls))

    def stopping(*arguments, **options):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return real(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_parts, name, stopping)
        run()


@pytest.mark.parametrize(
    ("name", "calls"), [("_check_shared", 5), ("write_file", 4), ("_finish", 0)]
)
def test_a_job_that_was_stopped_resumes(monkeypatch, name, calls):
    interrupt(monkeypatch, name, calls)
    assert not Path("out/_SUCCESS").exists()
    with pytest.raises(tw.InputError, match="different --keep"):
        run(keep=[])
    check(summary := run(chunk_rows=11))
    assert summary.resumed


def test_other_formats_and_urls(tmp_path):
    summary = run(f"file://{tmp_path}/out/", to="jsonl")
    rows = [row for path in sorted(Path("out").glob("*.jsonl")) for row in json_lines(path)]
    assert ([row["id"] for row in rows], summary.scored) == (GOOD, 392)


def test_a_folder_that_holds_anything_else_is_left_alone():
    write("out/notes.txt", "mine")
    with pytest.raises(tw.InputError, match=r"notes\.txt"):
        run(overwrite=True)
    with pytest.raises(tw.InputError, match="mix with the input"):
        run("in/scores/")
