"""No input kills the process, a fork never hangs, and memory stays bounded."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.support import refusals
from tests.support.engines import NATIVE_ENGINES, needs_openvino
from tests.support.isolation import run_isolated

SESSIONS = "tests.support.conformance:"
MIN32, MIN64 = -(2**31), -(2**63)
ERROR = "RunError"


def binary(dtype, node):
    return f"({dtype}[n] a, {dtype}[m] b) => ({dtype}[k] y) {{ {node} }}"


def stored(dtype, node, a, b):
    return f"() => ({dtype}[1] y) <{dtype}[1] a = {{{a}}}, {dtype}[1] b = {{{b}}}> {{ {node} }}"


RECURRENT = "(float[t, b, 1] x, float[1, {0}, 1] w) => (float[t, 1, b, 1] y) {{ y = {1} }}"
HAZARDS = {
    "MIN / -1": (binary("int64", "y = Div(a, b)"), ([MIN64], [-1]), [MIN64]),
    "MIN / -1 in 32 bits": (binary("int32", "y = Div(a, b)"), ([MIN32], [-1]), [MIN32]),
    "MIN / -1 stored": (stored("int32", "y = Div(a, b)", MIN32, -1), (), [MIN32]),
    "MIN % -1": (binary("int64", "y = Mod<fmod = 1>(a, b)"), ([MIN64], [-1]), [0]),
    "MIN % -1 stored": (stored("int32", "y = Mod<fmod = 1>(a, b)", MIN32, -1), (), [0]),
    "x / 0": (binary("int32", "y = Div(a, b)"), ([1], [0]), ERROR),
    "x % 0": (binary("uint8", "y = Mod(a, b)"), ([1], [0]), ERROR),
    "x % 0 stored": (stored("int32", "y = Mod<fmod = 1>(a, b)", 1, 0), (), ERROR),
    "far index": (binary("int32", "y = Gather(a, b)"), ([1, 2], [10**9]), ERROR),
    "index that wraps": (binary("int64", "y = Gather(a, b)"), ([1, 2], [2**32 + 1]), ERROR),
    "made index": (binary("int32", "i = Mul(b, b)  y = Gather(a, i)"), ([1], [30000]), ERROR),
    "index into nothing": (binary("int32", "y = Gather(a, b)"), ([], [0]), ERROR),
    "far element": (binary("int64", "y = GatherElements(a, b)"), ([1, 2], [10**9]), ERROR),
    "far scatter": (binary("int64", "y = ScatterElements(a, b, b)"), ([1], [10**9]), ERROR),
    "oversize negative pad": (binary("int64", "y = Pad(a, b)"), ([1, 2], [-900, 0]), ERROR),
    "negative pad": (binary("int64", "y = Pad(a, b)"), ([1, 2], [-1, 0]), [2]),
    "empty LSTM batch": (
        RECURRENT.format(4, "LSTM<hidden_size = 1>(x, w, w)"),
        (np.ones((2, 0, 1), np.float32), np.ones((1, 4, 1), np.float32)),
        ERROR,
    ),
    "empty GRU sequence": (
        RECURRENT.format(3, "GRU<hidden_size = 1>(x, w, w)"),
        (np.ones((0, 2, 1), np.float32), np.ones((1, 3, 1), np.float32)),
        ERROR,
    ),
    "empty frame": (
        "(float[1, 4, 1] x, int64 n) => (float[1, f, g, 2] y) { y = STFT(x, n, , n) }",
        (np.ones((1, 4, 1), np.float32), 0),
        ERROR,
    ),
}


@pytest.mark.parametrize(
    "settings",
    [
        ("auto", "onnxruntime"),
        pytest.param(("openvino_first", "openvino"), marks=needs_openvino),
    ],
    ids=lambda settings: settings[1],
)
def test_each_hazard_is_the_right_answer_or_an_error(settings):
    jobs = {
        (setting, name): (SESSIONS + setting, graph, inputs)
        for setting in settings
        for name, (graph, inputs, _) in HAZARDS.items()
    }
    results = run_isolated("tests.support.hazards:answer", jobs, workers=1)
    automatic, named = settings
    assert {name: results[automatic, name] for name in HAZARDS} == {
        name: wanted for name, (_, _, wanted) in HAZARDS.items()
    }
    verdicts = {}
    for name, (_, _, wanted) in HAZARDS.items():
        result = results[named, name]
        assert result in (wanted, ERROR, "ModelError"), name
        verdict = "refused" if result == "ModelError" else "guarded"
        verdicts[name] = "right" if result == wanted else verdict, result
    refusals.check(f"hazards-{named}", verdicts)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.parametrize(
    ("setting", "raises"),
    [
        ("threaded", []),
        pytest.param("openvino_first", [], marks=needs_openvino),
        pytest.param("openvino", ["run", "timeout", "open"], marks=needs_openvino),
    ],
)
def test_a_forked_child_works_or_raises_and_exits(setting, raises):
    maker = "tensorwright:Session" if setting == "threaded" else SESSIONS + setting
    script = (
        "import json, tests.support.hazards as hazards;"
        f"print(json.dumps(hazards.in_forked_children({maker!r})))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    statuses = json.loads(done.stdout)
    assert statuses == {name: 3 * (name in raises) for name in statuses}, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("engine", NATIVE_ENGINES)
def test_memory_stays_bounded_over_thousands_of_shapes(engine):
    jobs = {engine: (engine, 4000)}
    halfway, at_last = run_isolated("tests.support.hazards:megabytes_over_shapes", jobs)[engine]
    assert at_last < 250
    assert at_last - halfway < 40
