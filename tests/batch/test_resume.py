"""A job that is stopped in any way, and run again, gives the bytes of an undisturbed one."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tensorwright as tw
from tensorwright.batch._checkpoint import Checkpoint
from tensorwright.batch._job import BatchJob
from tensorwright.batch._one_file import run_to_file
from tensorwright.batch._storage import Location
from tests.support.batch import LOOKUP, batch, identity, json_lines, save_model, write
from tests.support.cli import tensorwright

ROOT = Path(__file__).parents[2]
ROWS = pa.table({"key": [7 if n % 11 == 10 else n % 3 for n in range(40)]})
FLAGS = ["--errors", "bad.csv", "--chunk-rows", 6]


def write_rows(suffix):
    """The same rows twice, in a folder."""
    keys = ROWS["key"].to_pylist()
    for path in (Path(f"in/{name}.{suffix}") for name in "ab"):
        if suffix == "csv":
            write(path, "Title\nkey\n" + "".join(f'"{key}\n"\n\n' for key in keys))
        elif suffix == "jsonl":
            write(path, "".join(f'{{"key": {key}}}\n' for key in keys))
        else:
            write(path, "")
            if suffix == "parquet":
                pq.write_table(ROWS, path, row_group_size=7)
            else:
                with pa.ipc.new_file(path, ROWS.schema) as file:
                    file.write_table(ROWS, 7)


def interrupt(after, output="out.parquet"):
    """Leave the checkpoint of a job that was interrupted, as by Ctrl-C, after some chunks."""
    reports = iter(range(after + 1))

    def report(progress):
        if next(reports) == after:
            raise KeyboardInterrupt

    job = BatchJob(
        tw.load(save_model(LOOKUP)),
        ["in"],
        Location.of(output),
        errors=Location.of("bad.csv"),
        chunk_rows=6,
    )
    with pytest.raises(KeyboardInterrupt):
        run_to_file(job, report)
    assert not Path(output).exists()


@pytest.mark.parametrize(
    ("source", "target"),
    [("parquet", "parquet"), ("arrow", "csv"), ("csv", "jsonl"), ("jsonl", "parquet")],
)
def test_resuming_gives_the_same_bytes(source, target):
    write_rows(source)
    whole = batch(LOOKUP, "in", "-o", f"whole.{target}", *FLAGS)
    Path("bad.csv").rename("whole-bad.csv")
    for after in (2, 5, 3):
        interrupt(after, f"out.{target}")
    resumed = batch(LOOKUP, "in", "-o", f"out.{target}", *FLAGS)
    assert "Resumed after" in resumed.out
    assert resumed.out.splitlines()[0] == whole.out.splitlines()[0]
    assert "74 scored, 6 bad" in resumed.out
    assert Path(f"out.{target}").read_bytes() == Path(f"whole.{target}").read_bytes()
    assert Path("bad.csv").read_bytes() == Path("whole-bad.csv").read_bytes()
    assert not Path(f"out.{target}.partial").exists()


def test_another_job_does_not_resume():
    write_rows("jsonl")
    interrupt(3)
    arguments = "in", "-o", "out.parquet", *FLAGS
    assert "different model" in batch(LOOKUP.replace("10", "11"), *arguments).err
    assert "different --keep" in batch(LOOKUP, *arguments, "--keep", "key").err
    assert "had --errors FILE.csv" in batch(LOOKUP, *arguments[:3]).err
    path = Path("in/b.jsonl")
    status = path.stat()
    path.write_text(path.read_text().replace("1", "2"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "different input" in batch(LOOKUP, *arguments).err
    restarted = batch(LOOKUP, *arguments, "--restart")
    assert (restarted.status, "Resumed" in restarted.out) == (0, False)


def test_errors_may_be_added_after_a_bad_row():
    write_rows("parquet")
    arguments = "in", "-o", "out.jsonl", "--chunk-rows", 6
    assert "in/a.parquet, row 11" in batch(LOOKUP, *arguments).err
    assert "Resumed after 6 scored rows" in batch(LOOKUP, *arguments, "--errors", "bad.jsonl").out
    assert (len(json_lines("out.jsonl")), len(json_lines("bad.jsonl"))) == (74, 6)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("checkpoint.json", "{", "damaged"),
        ("checkpoint.json", "[]", "damaged"),
        ("checkpoint.json", '{"version": 3}', "version 3"),
        ("output.journal", "short", "damaged"),
        ("output.journal", "long" * 10_000, "damaged"),
    ],
    ids=lambda value: value[:15],
)
def test_an_unreadable_checkpoint(name, content, message):
    write_rows("parquet")
    interrupt(3)
    write(f"out.parquet.partial/{name}", content)
    assert message in batch(LOOKUP, "in", "-o", "out.parquet", *FLAGS).err
    assert batch(LOOKUP, "in", "-o", "out.parquet", *FLAGS, "--restart").status == 0


def test_two_jobs_cannot_write_one_output():
    with closing(Checkpoint(Location.of("out.csv"))):
        assert (
            "Another job"
            in batch(identity("int8[n]"), write("in.csv", "x\n1\n"), "-o", "out.csv").err
        )


@pytest.mark.parametrize(("path", "message"), [("in.csv", "input changed"), ("out.csv", "exists")])
def test_what_changes_during_a_job_is_noticed(path, message):
    job = BatchJob(
        tw.load(save_model(identity("int8[n]"))),
        [write("in.csv", "x\n1\n")],
        Location.of("out.csv"),
    )
    with pytest.raises(tw.InputError, match=message):
        run_to_file(job, lambda progress: progress.scored and write(path, "x\n2\n"))
    assert Path(path).read_text() == "x\n2\n"


def test_a_checkpoint_of_version_1_still_resumes():
    """Never regenerate this fixture: users have checkpoints like it."""
    shutil.copytree(ROOT / "tests/fixtures/batch-checkpoint-1", ".", dirs_exist_ok=True)
    os.utime("rows.csv", (1_700_000_000, 1_700_000_000))
    flags = "-o", "out.parquet", "--keep", "id", "--errors", "bad.jsonl"
    finished = tensorwright("batch", "model.onnx", "rows.csv", *flags)
    assert "Resumed after 3 scored rows" in finished.out, finished.err
    assert pq.read_table("out.parquet").to_pydict() == {
        "id": ["01", "03", "04", "05", "07"],
        "value": [10, 20, 30, 10, 30],
    }
    assert [row["row"] for row in json_lines("bad.jsonl")] == [3, 7]


@pytest.mark.parametrize(("output", "done"), [("out.parquet", 3), ("parts/", 5)])
def test_a_checkpoint_of_version_2_and_parts_of_version_1_still_resume(output, done):
    """Never regenerate this fixture: users have unfinished jobs like these."""
    shutil.copytree(ROOT / "tests/fixtures/batch-jobs-2", ".", dirs_exist_ok=True)
    for name in (inputs := ["rows.csv", "more.csv"]):
        os.utime(name, (1_700_000_000, 1_700_000_000))
    assert (
        tw.batch.run("model.onnx", inputs, output, keep=["id"], errors="bad.jsonl").resumed == done
    )
    assert pq.read_table(output)["id"].to_pylist() == ["01", "03", "04", "05", "07", "08"]
    assert [row["row"] for row in json_lines("bad.jsonl")] == [3, 7, 3]


def crash(*arguments, prefix=()):
    save_model(LOOKUP)
    command = [*prefix, sys.executable, "-m", "tests.support.batch_crashes", *arguments]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_killing_at_random_times(suffix):
    counts = crash("random", suffix)
    assert counts["stopped"] >= 5
    assert counts["resumed"] >= 1


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "kills"), [("parquet", 20), ("xlsx", 4)])
def test_kill_9_before_each_change_to_the_disk(suffix, kills):
    assert crash("stepwise", suffix)["stopped"] >= kills


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_file_size_limit(suffix):
    assert crash("limited", suffix)["stopped"] == 3


@pytest.mark.slow
def test_a_full_disk():
    prefix = ["unshare", "--map-root-user", "--mount"]
    probe = [*prefix, "mount", "-t", "tmpfs", "tmpfs", "."]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("a small disk needs a mount namespace, which cannot be made here")
    assert crash("full", "parquet", prefix=prefix) == {"stopped": 3, "resumed": 1}
