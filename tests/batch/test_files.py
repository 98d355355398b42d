"""Finding the input, and guarding what is on disk."""

import os
from pathlib import Path

import pyarrow as pa
import pytest

import tensorwright as tw
from tests.support.batch import SUM, batch, identity, refusal, save_model, score, write
from tests.support.raw_inputs import photo, saved

X = identity("int64[n]")


def test_a_folder_is_read_in_natural_order_without_markers():
    for number in (10, 2, 1):
        write(f"parts/day=1/part-{number}.parquet", pa.table({"x": [number]}))
    for name in ("_SUCCESS", ".part-1.crc", "README.md"):
        write(f"parts/{name}", "x")
    assert score(X, "parts") == score(X, "parts/**/*.parquet") == {"y": [1, 2, 10]}
    assert "README.md" in batch(X, "parts", "-o", "out.csv").out


def test_only_markers_and_hidden_files_are_passed_over():
    for number, name in enumerate(("_2024/a.csv", "_late.csv", "a.csv")):
        write(f"in/{name}", f"x\n{number}\n")
    for name in ("_temporary/0/a.csv", "_committed_12", "_metadata", ".a.csv", "~$a.csv"):
        write(f"in/{name}", "x\n9\n")
    assert score(X, "in") == score(X, "in/**/*.csv") == score(X, "in/*") == {"y": [0, 1, 2]}
    assert score(X, "in/_temporary/*") == {"y": [9]}


def test_a_photo_that_cannot_be_read_is_a_bad_row():
    image = tw.placeholder(tw.String, ["n"], "image")
    model = tw.Model.from_outputs({"y": tw.image.decode(image, size=1)})
    write("photos/_DSC0001.JPG", saved(photo(), "JPEG"))
    write("photos/_DSC0002.CR3", b"raw"), write("photos/b.heic", b""), write("photos/c.txt", "x")
    summary = tw.batch.run(model, "photos", "out.csv", errors="bad.csv")
    assert (summary.scored, summary.bad, summary.ignored) == (1, 2, ("photos/c.txt",))


def test_each_file_has_its_own_layout():
    files = write("1.csv", "a,b\n1.5,1\n"), write("2.csv", "Title\nB;A\n1;2,5\n")
    assert score(SUM, *files) == {"total": [2.5, 3.5]}


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow(writer):
    rows = pa.table({"x": range(10), "id": pa.array(list("abababcdcd")).dictionary_encode()})
    with writer("in.arrow", rows.schema) as file:
        file.write_table(rows, 3)
    columns = score(X, "in.arrow", "--keep", "id", "--chunk-rows", 4)
    assert columns == {"id": list("abababcdcd"), "y": [*range(10)]}


def test_kept_columns_get_one_type_or_are_refused():
    write("1.parquet", pa.table({"x": [1], "id": pa.array([1], pa.int8())}))
    write("2.parquet", pa.table({"x": [2], "id": [None]}))
    write("3.parquet", pa.table({"x": [3], "id": [2**62 + 1]}))
    assert score(X, "?.parquet", "--keep", "id")["id"] == [1, None, 2**62 + 1]
    write("4.parquet", pa.table({"x": [4], "id": [0.5]}))
    assert "double in 4.parquet" in refusal(X, "?.parquet", "--keep", "id")


def test_unusable_input():
    write("d/a.csv", "x\n1\n"), write("d/b.jsonl", '{"x": 2}\n'), write("data", "x\n3\n")
    assert "mixes formats" in refusal(X, "d")
    assert score(X, "d", "--from", "jsonl") == {"y": [2]}
    assert "--from" in refusal(X, "data")
    assert score(X, "data", "--from", "csv") == {"y": [3]}
    assert "twice" in refusal(X, "d/a.csv", "d/*.csv")
    assert "No file or folder" in refusal(X, "*.none")
    assert "cannot be read as parquet" in refusal(X, write("cut.parquet", "PAR1"))
    assert "late.csv: There is no column 'x'" in refusal(X, "d/a.csv", write("late.csv", "z\n1\n"))
    os.mkfifo("pipe.csv")
    assert "not a regular file" in refusal(X, "pipe.csv")


def test_the_input_is_never_overwritten():
    source = write("d/in.csv", "x\n1\n")
    Path("link.csv").symlink_to(source)
    for flags in (["-o", source], ["-o", "link.csv"], ["-o", "out.csv", "--errors", source]):
        assert "never overwritten" in batch(X, "d", *flags, "--overwrite").err
    assert Path(source).read_text() == "x\n1\n"


def test_the_model_is_never_overwritten():
    model = save_model(X, "model.csv")
    before = Path(model).read_bytes()
    with pytest.raises(tw.InputError, match="never overwritten"):
        tw.batch.run(model, write("in.csv", "x\n1\n"), model, overwrite=True)
    assert Path(model).read_bytes() == before


@pytest.mark.parametrize("output", ["out.csv", "out/"])
def test_a_job_that_scores_no_row_fails_and_leaves_only_its_errors(output):
    failed = batch(X, write("in.csv", "x\none\n"), "-o", output, "--errors", "bad.csv")
    assert (failed.status, "every row is bad" in failed.err) == (1, True)
    files = {path.name for path in Path().rglob("*") if path.is_file()}
    assert files == {"in.csv", "model.onnx", "bad.csv"}


def test_other_files_are_overwritten_only_when_told():
    source, other = write("in.csv", "x\n1\n"), Path(write("other.csv", "mine"))
    assert "--overwrite" in batch(X, source, "-o", other).err
    assert "--overwrite" in batch(X, source, "-o", "out.csv", "--errors", other).err
    assert "of its own" in batch(X, source, "-o", other, "--errors", other, "--overwrite").err
    failed = batch(X, write("bad.csv", "x\n1\nz\n"), "-o", other, "--overwrite")
    assert (failed.status, other.read_text()) == (1, "mine")
    assert batch(X, source, "-o", other, "--overwrite").status == 0
    assert other.read_text() == '"y"\n1\n'


def test_a_stranger_in_the_place_of_the_checkpoint_is_left_alone():
    write("out.csv.partial/thesis.tex", "mine")
    assert "in the way" in batch(X, write("in.csv", "x\n1\n"), "-o", "out.csv", "--restart").err
    assert [path.name for path in Path("out.csv.partial").iterdir()] == ["thesis.tex"]
