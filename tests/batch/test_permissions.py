"""Writing a file again never shows it to more people."""

import os
from pathlib import Path

import pytest

import tensorwright as tw
from tensorwright._onnx import writing
from tests.support.batch import DIGITS, batch, identity, write
from tests.support.cli import tensorwright

X = identity("int64[n]")


def mode(path):
    return Path(path).stat().st_mode & 0o777


def existing(name, mode):
    Path(write(name, "old")).chmod(mode)
    return name


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_jobs_files_and_their_drafts(suffix):
    output, errors = existing(f"out.{suffix}", 0o640), existing("bad.csv", 0o600)
    arguments = write("in.csv", "x\n1\nz\n"), "-o", output, "--overwrite", "--chunk-rows", 1
    assert batch(X, *arguments).status == 1
    assert mode(f"{output}.partial") == 0o700
    assert batch(X, *arguments, "--errors", errors).status == 0
    assert (mode(output), mode(errors)) == (0o640, 0o600)


def test_new_parts_are_as_private_as_the_old_ones():
    existing("out/part-00000.parquet", 0o600)
    sources = write("1.csv", "x\n1\n"), write("2.csv", "x\n2\n")
    assert batch(X, *sources, "-o", "out/", "--overwrite").status == 0
    assert [mode(path) for path in Path("out").glob("part-*")] == [0o600] * 2


def test_a_saved_model_and_its_data_file(monkeypatch):
    monkeypatch.setattr(writing, "MAX_MESSAGE_BYTES", 100)
    tw.load(DIGITS).save(existing("m.onnx", 0o600))
    assert [mode(path) for path in Path().glob("m.onnx*")] == [0o600] * 2


def test_a_commands_output_keeps_its_group():
    group = 1234 if os.geteuid() == 0 else max([os.getgid(), *os.getgroups()])
    os.chown(existing("out.npy", 0o660), -1, group)
    assert tensorwright("convert", write("in.json", "[1]"), "out.npy").status == 0
    assert (mode("out.npy"), Path("out.npy").stat().st_gid) == (0o660, group)
