"""What no command may do: crash on --help, lose its input, round, or obey a model's files."""

import inspect
import json
import logging
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorwright as tw
from tensorwright._cli import commands
from tensorwright._cli.app import _build
from tensorwright._sources import ModelKeywords
from tests.support.cli import tensorwright
from tests.support.models import parse
from tests.support.raw_inputs import text_repository

COMMANDS = [module.name for module in pkgutil.iter_modules(commands.__path__)]
PROGRAM = Path(sys.executable).with_name("tensorwright")  # `python -m` itself adds the folder.


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("(float[n] x) => (float[n] y) { h = Neg(x) y = Abs(h) }"), "m.onnx")
    return tmp_path


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_every_flag_with_its_words(name, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 500)
    finished = tensorwright(name, "--help")
    assert finished.status == 0
    for parameter in _build([name]).commands[name].params:
        assert parameter.help.replace("\\[", "[") in finished.out, parameter.name
    assert name in tensorwright("--help").out


@pytest.mark.parametrize(
    ("arguments", "victim"),
    [
        ("run m.onnx data.npz -o data.npz", "data.npz"),
        ("run m.onnx x=y.npy -o ./y.npy", "y.npy"),
        ("run m.onnx x=y.npy -o {name}.npy", "y.npy"),
        ("run m.onnx x=link.npy -o y.npy", "y.npy"),
        ("convert y.npy y.npy --dtype float64", "y.npy"),
        ("export m.onnx -o m.onnx", "m.onnx"),
        ("export . -o m.onnx", "m.onnx"),
    ],
)
def test_no_command_overwrites_its_input(folder, arguments, victim):
    np.savez("data.npz", x=np.float32([-1]))
    np.save("y.npy", np.float32([-1]))
    (folder / "link.npy").symlink_to("y.npy")
    before = (folder / victim).read_bytes()
    finished = tensorwright(*arguments.split())
    assert (finished.status, "would be overwritten" in finished.err) == (1, True)
    assert (folder / victim).read_bytes() == before


def test_export_keeps_the_file_that_holds_a_models_weights(folder):
    proto = parse("(float[2] x) => (float[2] y) { y = Add(x, w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, np.float32), "w"))
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="w.data", size_threshold=0)
    assert "would be overwritten" in tensorwright("export", "m.onnx", "-o", "w.data").err
    assert (folder / "w.data").stat().st_size == 8


def test_run_takes_a_number_as_one_row_and_sends_a_table_to_batch():
    assert tensorwright("run", "m.onnx", "x=-2", "--json").out == '{"y":[2.0]}\n'
    assert "tensorwright batch" in tensorwright("run", "m.onnx", "rows.CSV").err


def test_an_earlier_output_is_replaced():
    for x in (1, 2):
        assert tensorwright("run", "m.onnx", f"x=[{x}]", "-o", "y.npy").status == 0
    assert np.load("y.npy").tolist() == [2]


def test_convert_rounds_only_when_asked(folder):
    (folder / "x.json").write_text("[1700000001.5, 48.85836123, 1e300]")
    assert tensorwright("convert", "x.json", "x.npy").status == 0
    assert np.load("x.npy").tolist() == [1700000001.5, 48.85836123, 1e300]
    (folder / "x.json").write_text(f"[{2**53 + 1}, 0.5]")
    assert "--dtype float64" in tensorwright("convert", "x.json", "x.npy").err
    assert tensorwright("convert", "x.json", "x.npy", "--dtype", "float64").status == 0
    assert np.load("x.npy").tolist() == [2**53, 0.5]


@pytest.mark.parametrize("name", ["h\x1b[31m", "h\x9b31m", "h\u202e"])
def test_inner_names_stay_text(name):
    proto = onnx.load("m.onnx")
    proto.graph.node[0].output[0] = proto.graph.node[1].input[0] = proto.graph.node[0].name = name
    onnx.save(proto, "m.onnx")
    shown = tensorwright("inspect", "m.onnx", "--values", "--plan").out
    assert repr(name)[1:-1] in shown and name not in shown


def test_labels_in_json_and_names_in_warnings_stay_text():
    onnx.save(parse("(string[n] x) => (string[n] y) { y = Identity(x) }"), "m.onnx")
    label = "été \x9b31m\u202e"
    shown = tensorwright("run", "m.onnx", f"x={label}", "--json").out
    assert json.loads(shown) == {"y": [label]} and "été" in shown and shown[:-1].isprintable()
    assert logging.lastResort.format(logging.makeLogRecord({"msg": label})).isprintable()


@pytest.mark.slow
def test_check_runs_none_of_the_working_folders_code(folder):
    (folder / "signal.py").write_text("open('ran', 'w').close()")
    command = [PROGRAM, "check", "m.onnx", "--engine", "onnxruntime"]
    assert subprocess.check_output(command, text=True) == f"onnxruntime: agrees{os.linesep}"
    assert not (folder / "ran").exists()


@pytest.mark.parametrize("name", sorted({*COMMANDS} - {"convert"}))
def test_a_command_has_a_flag_for_each_of_a_models_options(name):
    wanted = {*inspect.signature(tw.pretrained).parameters} - {"source"} | {"contributions"}
    assert wanted <= {parameter.name for parameter in _build([name]).commands[name].params}
    assert wanted == ModelKeywords.__annotations__.keys()


def test_the_flags_reach_the_model(folder):
    text_repository(folder / "mini")
    flags = "--prompt", "q=loud ", "--dimensions", 3, "--max-length", 5, "--long-text", "refuse"
    assert tensorwright("export", "mini", "-o", "e.onnx", *flags).status == 0
    prompted = tensorwright("run", "e.onnx", "text=film", "prompt_name=q", "--json").out
    assert prompted == tensorwright("run", "mini", "text=loud film", "--json", *flags).out
    assert len(json.loads(prompted)["embedding"][0]) == 3
    assert "--long-text cut" in tensorwright("run", "e.onnx", "text=a a a a").err
    assert tensorwright("run", "e.onnx", "text=a a a a", "--long-text", "cut").status == 0


def test_a_pretrained_models_flag_is_not_ignored_for_a_file():
    assert (
        "(--max-length) applies to a pretrained"
        in tensorwright("inspect", "m.onnx", "--max-length", 8).err
    )
