import json
import os
import signal
import subprocess
import sys
import urllib.request

import numpy as np
import onnx
import pytest

import tensorwright as tw
from tests.support.cli import tensorwright
from tests.support.engines import NATIVE_ENGINES
from tests.support.models import DIGITS, parse

GRAPH = (
    "(float[n] x, uint64[n] id) => (float[n] y, uint64[n] file) { y = Neg(x) file = Identity(id) }"
)
EXPECTED = {"y": [-1.5, -2.0], "file": [2**64 - 1, 0]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(GRAPH), "m.onnx")
    x, ids = np.array([1.5, 2], np.float32), np.array(EXPECTED["file"], np.uint64)
    np.save("x.npy", x)
    np.savez("all.npz", x=x, id=ids)
    (tmp_path / "all.json").write_text(json.dumps({"x": x.tolist(), "id": ids.tolist()}))
    return tmp_path


@pytest.mark.parametrize("inputs", [["all.npz"], ["all.json"], ["x=x.npy", f"id=[{2**64 - 1},0]"]])
def test_each_way_to_give_inputs(inputs):
    finished = tensorwright("run", "m.onnx", *inputs, "--json")
    assert (finished.status, json.loads(finished.out)) == (0, EXPECTED)


def test_each_way_to_get_outputs(folder):
    assert "y: float32[2]\n[-1.5, -2. ]" in tensorwright("run", "m.onnx", "all.npz").out
    for name in ("out.json", "out.npz"):
        assert tensorwright("run", "m.onnx", "all.npz", "-o", name).status == 0
    assert json.loads((folder / "out.json").read_text()) == EXPECTED
    assert {name: array.tolist() for name, array in np.load("out.npz").items()} == EXPECTED


@pytest.mark.parametrize("engine", NATIVE_ENGINES)
def test_the_digits_model_on_each_engine(engine):
    finished = tensorwright("run", DIGITS, f"pixels={[[0.5] * 64]}", "--engine", engine, "--json")
    assert sum(json.loads(finished.out)["probabilities"][0]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["all.npz", "all.npz"], "not a valid ONNX model|zip archive"),
        (["m.onnx", "x=[1]"], "Missing input: id"),
        (["m.onnx", "x=[1]", "idd=[1]"], "Did you mean 'id'"),
        (["m.onnx", "x=[1]", "id=[-1]"], "out of range"),
        (["m.onnx", "x=[1", "id=[1]"], "a list such as"),
        (["m.onnx", "x=absent.npy"], "absent.npy"),
        (["m.onnx", "all.npz", "x=[1,2]"], "twice"),
        (["m.onnx", "all.npz", "-o", "nowhere/out.json"], "no folder"),
        (["m.onnx", "all.npz", "--device", "gpu:9"], "device"),
    ],
)
def test_an_error_is_one_message(arguments, message):
    finished = tensorwright("run", *arguments)
    assert finished.status == 1 and finished.out == "" and finished.err.count("\n") == 1
    assert finished.err.startswith("error: ")
    assert any(part in finished.err for part in message.split("|"))


def test_json_is_utf8_in_any_locale():
    onnx.save(parse("(string[n] x) => (string[n] y) { y = Identity(x) }"), "text.onnx")
    command = [sys.executable, "-m", "tensorwright", "run", "text.onnx", r'x=["\u00eb"]', "--json"]
    written = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert json.loads(written) == {"y": ["ë"]}


class Tripwire:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_numpy_files_are_never_unpickled(folder):
    np.save("objects.npy", np.array([Tripwire()]))
    np.savez("objects.npz", x=np.array([Tripwire()]))
    for argument in ("x=objects.npy", "objects.npz"):
        assert "pickled" in tensorwright("run", "m.onnx", argument).err
    assert not (folder / "unpickled").exists()


def test_inspect():
    summary = json.loads(tensorwright("inspect", DIGITS, "--json").out)
    assert summary["inputs"][0]["shape"] == ["batch", 64]
    assert (summary["opsets"], summary["parameters"]) == ({"ai.onnx": 21}, 4810)
    assert summary["ops"] == {"Gemm": 2, "Relu": 1, "Softmax": 1}
    assert summary["bytes"] == pytest.approx(DIGITS.stat().st_size, rel=0.02)
    assert "float32[batch, 10]" in tensorwright("inspect", DIGITS).out


def test_a_models_text_stays_text():
    proto = parse(GRAPH)
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "[red]x\x1b[2J"
    onnx.save(proto, "odd.onnx")
    assert r"[red]x\x1b[2J" in tensorwright("inspect", "odd.onnx").out
    assert r"[red]x\x1b[2J" in tensorwright("run", "odd.onnx").err


@pytest.mark.slow
def test_view_serves_the_model_on_loopback(monkeypatch):
    monkeypatch.setenv("BROWSER", "true")
    command = [sys.executable, "-m", "tensorwright", "inspect", "m.onnx", "--view"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            address = next(word for word in process.stderr.readline().split() if b"//" in word)
            assert address.startswith(b"http://127.0.0.1:")
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(f"{address.decode().rstrip('.')}/data/model.onnx") as reply:
                assert onnx.load_from_string(reply.read()).graph.node[0].op_type == "Neg"
        finally:
            process.send_signal(signal.SIGTERM)


def test_bench_and_tune(monkeypatch, folder):
    monkeypatch.setenv("TENSORWRIGHT_CACHE", str(folder))
    options = [DIGITS, "--size", "batch=3", "--engine", "onnxruntime", "--budget", "0.2"]
    measured = json.loads(tensorwright("bench", *options, "--json").out)
    latency = measured["latency_seconds"]
    assert measured["shapes"] == {"pixels": [3, 64]} and measured["peak_memory_bytes"] > 1e7
    assert (
        0 < latency["p50"] <= latency["p99"] <= latency["max"] and measured["rows_per_second"] > 0
    )
    assert "chosen" in tensorwright("tune", *options).out
    assert "Tuned for latency" in tensorwright("bench", *options).out
    assert tensorwright("tune", DIGITS, "--tolerance", "0.1").status == 2


def test_plain_text_feeds_a_string_input():
    onnx.save(parse("(string[n] text) => (string[n] y) { y = Identity(text) }"), "text.onnx")
    printed = tensorwright("run", "text.onnx", "text=A film: 2=1.", "text=007", "--json").out
    assert json.loads(printed) == {"y": ["A film: 2=1.", "007"]}
    assert "Quote text" in tensorwright("run", "text.onnx", "text=[sic").err


def test_of_many_classes_the_likeliest_are_shown():
    labels = ", ".join(f'"c{at}"' for at in range(30))
    graph = f"""(float[n, 30] x) => (seq(map(string, float)) y) {{
        y = ai.onnx.ml.ZipMap<classlabels_strings=[{labels}]>(x) }}"""
    onnx.save(parse(graph, imports=', "ai.onnx.ml": 1'), "classes.onnx")
    printed = tensorwright("run", "classes.onnx", f"x={[list(range(30))]}").out
    assert printed.splitlines()[1] == "c29 29; c28 28; c27 27; c26 26; c25 25"


def test_one_row_is_read_as_a_tables_cells_are(folder, caplog):
    plan, age = tw.placeholder(tw.String, ["n"], "plan"), tw.placeholder(tw.Float64, ["n"], "age")
    model = tw.Model.from_outputs({"same": plan, "next": age + 1})
    notes = {"format": 1, "values": {"plan": {"categories": ["basic"]}}}
    proto = onnx.load_from_string(model.to_bytes())
    onnx.helper.set_model_props(proto, {"tensorwright": json.dumps(notes)})
    onnx.save(proto, "row.onnx")
    (folder / "record.json").write_text('{"plan": null, "age": true}')
    (folder / "story.txt").write_text("é, at length", "utf-8-sig")

    def row(*inputs):
        return [
            x for [x] in json.loads(tensorwright("run", "row.onnx", *inputs, "--json").out).values()
        ]

    assert row("plan=Basic ", "age=true") == ["basic", 2]
    assert row("plan=", "age=") == ["", "NaN"]
    assert row("record.json") == ["", 2]
    assert row('plan="Hi," she said', "age=null") == ['"Hi," she said', "NaN"]
    assert row("plan=story.txt", "age=1") == ["é, at length", 2]
    assert (
        "does not know" in tensorwright("run", "row.onnx", "plan=gold", "age=1").err + caplog.text
    )
    assert "mean 'plan'" in tensorwright("run", "row.onnx", "plans=a b").err
    assert """'["m.onnx"]'""" in tensorwright("run", "row.onnx", "plan=m.onnx").err
    assert row('plan=["m.onnx"]', "age=1") == ["m.onnx", 2]
    assert "no such file" in tensorwright("run", "row.onnx", "plan=storry.txt", "age=1").err
    assert row("plan=See notes.txt", "age=1") == ["See notes.txt", 2]
    assert "Quote text as in plan=" in tensorwright("run", "row.onnx", "plan=[x] y", "age=1").err
    assert "Write a number" in tensorwright("run", "row.onnx", "plan=a", "age=1,5").err
