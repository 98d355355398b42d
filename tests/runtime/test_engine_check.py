"""`tensorwright check` and `tensorwright inspect --plan`."""

import json
import pickle

import onnx
import pytest

from tensorwright._runtime.engine_check import ModelSource, _loaded
from tensorwright._sources.options import ModelOptions
from tests.support.cli import tensorwright
from tests.support.engines import needs_openvino
from tests.support.models import parse


@pytest.fixture
def saved(tmp_path):
    def save(graph):
        onnx.save(parse(graph), tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


def finding(path, engine, *arguments):
    finished = tensorwright("check", path, *arguments, "--engine", engine, "--json")
    (found,) = json.loads(finished.out)
    return finished.status, found["verdict"], found["node"]


def test_inspect_shows_the_plan(saved):
    path = saved("(int64[n] x) => (int64[n] y) { [tower] p = Pow(x, x)  [minus] y = Neg(p) }")
    assert "Part 1 runs on reference" in tensorwright("inspect", path, "--plan").out
    plan = json.loads(tensorwright("inspect", path, "--plan", "--json").out)["plan"]
    assert plan["parts"][1] == {"engine": "onnxruntime", "nodes": ["minus"]}
    refused = tensorwright("inspect", path, "--plan", "--engine", "onnxruntime")
    assert refused.status
    assert "'tower'" in refused.err


def test_check_names_the_first_node_that_differs(saved):
    path = saved("(int64[n] x) => (int64[n] y) { a = Abs(x)  [tower] p = Pow(a, a)  y = Neg(p) }")
    finished = tensorwright("check", path, "x=[15]", "--engine", "onnxruntime")
    assert finished.status == 1
    assert finished.out.startswith("onnxruntime: differs, first at Pow node 'tower'")


@pytest.mark.slow
def test_check_passes_a_sound_model_on_generated_inputs(saved):
    finished = tensorwright(
        "check", saved("(float[n] x) => (float[n] y) { y = Exp(x) }"), "--size", "n=9"
    )
    assert finished.status == 0
    assert all(line.endswith(": agrees") for line in finished.out.splitlines())


@pytest.mark.slow
def test_check_survives_a_crash_and_finds_its_node(saved):
    path = saved("""(int32[1] a, int32[1] b) => (int32[1] y) {
        c = Neg(b)  [fatal] q = Div(a, c)  r = Add(q, b)  y = Neg(r) }""")
    status, verdict, node = finding(path, "onnxruntime", "a=[-2147483648]", "b=[1]")
    # Only x86 traps on this division.
    assert (status, verdict, node) in [(1, "crashes", "Div node 'fatal'"), (0, "agrees", None)]


@pytest.mark.slow
def test_check_finds_a_fault_that_only_a_fusion_has(saved):
    path = saved("""(int32[1] a, int32[1] b) => (int32[1] y) <int32 one = {1}> {
        r = Div(one, a)  [fused] m = Mul(r, b)  y = Neg(m) }""")
    assert finding(path, "onnxruntime", "a=[2]", "b=[8]") == (1, "differs", "Mul node 'fused'")


@pytest.mark.slow
@needs_openvino
@pytest.mark.parametrize(
    ("graph", "arguments", "wanted"),
    [
        (
            "(float[1] x) => (float[1] y) { q = Div(x, x)  [step] y = Floor(q) }",
            ["x=[41]"],
            (1, "differs", "Floor node 'step'"),
        ),
        (
            "(float[9] x) => (float[9] y) { [noise] r = RandomNormalLike(x)  y = Add(x, r) }",
            [],
            (0, "random", "RandomNormalLike node 'noise'"),
        ),
        ("(string[1] x) => (string[1] y) { y = Identity(x) }", [], (0, "refuses", None)),
    ],
)
def test_check_on_openvino(saved, graph, arguments, wanted):
    assert finding(saved(graph), "openvino", *arguments) == wanted


def test_a_worker_loads_the_model_once_for_all_its_probes(saved):
    source = ModelSource(str(saved("(float[n] x) => (float[n] y) { y = Neg(x) }")), ModelOptions())
    assert _loaded(pickle.loads(pickle.dumps(source))) is _loaded(source)
    assert ModelOptions(prompts={"a": "b"}) != ModelOptions(prompts={"a": "c"})
