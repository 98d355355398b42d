"""Calls that OpenVINO gets wrong: by name it raises, and under "auto" they run elsewhere."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._engines.protocol import Settings
from tensorwright._model.prepared import PreparedModel
from tensorwright._planning.compiling import compile_program
from tests.support import hub
from tests.support.conformance import openvino_first
from tests.support.engines import needs_openvino
from tests.support.models import parse
from tests.support.resnet import resnet

pytestmark = needs_openvino
NAN, INF = float("nan"), float("inf")

TRIPS = {
    "wide input": ("int64", "int64", "y = Identity(x)", [2**53 + 1], [2**53 + 1], "32 bits"),
    "overflow": (
        "int64",
        "int64",
        "t = Mul(x, x)  y = Add(t, x)",
        [2**16],
        [2**32 + 2**16],
        "large",
    ),
    "wrap": ("int8", "int8", "y = Add(x, x)", [100], [-56], "too large"),
    "narrowing": ("int32", "int32", "t = Cast<to=3>(x)  y = Cast<to=6>(t)", [300], [44], "wrap"),
    "float cast": ("float", "int64", "y = Cast<to=7>(x)", [2.0**40], [2**40], "too large"),
    "sum": ("int32", "int32", "y = ReduceSum(x)", [2**24, 1], [2**24 + 1], "too large"),
    "NaN in": ("float", "float", "y = Relu(x)", [NAN], [NAN], "NaN"),
    "NaN made": ("float", "float", "t = Sqrt(x)  y = Relu(t)", [-1.0], [NAN], "NaN"),
    "early overflow": ("float", "float", "y = Exp(x)", [88.5], [np.exp(88.5)], "too early"),
    "empty": ("float", "float", "y = ReduceMax(x)", [], [-INF], "empty"),
    "size": (
        "float",
        "int64",
        "s = Shape(x)  a = Mul(s, s)  b = Mul(a, a)  y = Mul(b, b)",
        [0.0] * 32,
        [2**40],
        "too large",
    ),
}


@pytest.mark.parametrize("case", TRIPS)
def test_a_tripped_guard_raises_by_name_and_reruns_under_auto(case):
    source, target, nodes, x, y, reason = TRIPS[case]
    model = parse(f"({source}[n] x) => ({target}[m] y) {{ {nodes} }}")
    named, automatic = tw.Session(model, "openvino"), openvino_first(model)
    with pytest.raises(tw.RunError, match=reason):
        named.run((x,))
    assert [part.engine for part in automatic.backend] == ["openvino"]
    np.testing.assert_allclose(automatic.run((x,))["y"].numpy(), y, 1e-6 * (target == "float"))
    np.testing.assert_allclose(named.run(([2],))["y"], tw.Session(model).run(([2],))["y"], 1e-6)


@pytest.mark.parametrize(
    ("nodes", "meaning"),
    [
        ("q = Div(x, x)  y = Floor(q)", lambda x: np.floor(x / x)),
        ("q = Div(x, k)  y = Floor(q)", lambda x: np.floor(x / np.float32(41))),
        ("a = Mul(x, t)  b = Mul(a, k)  y = Ceil(b)", lambda x: np.ceil(x * np.float32(0.1) * 41)),
        ("a = Mul(x, t)  b = Sub(a, a)  y = Sign(b)", np.zeros_like),
    ],
)
def test_a_step_after_exact_arithmetic_is_right(nodes, meaning):
    model = parse(f"(float[n] x) => (float[n] y) <float k = {{41}}, float t = {{0.1}}> {{{nodes}}}")
    x = np.arange(1, 5000, dtype=np.float32)
    np.testing.assert_array_equal(tw.Session(model, "openvino").run((x,))["y"], meaning(x))


def test_a_nan_that_traced_code_makes_after_a_model_is_not_lost():
    layer = tw.load(parse("(float[1, 1] x) => (float[1, 1] y) { y = MatMul(x, x) }"))

    def clipped(x: tw.Output[tw.Float32]) -> dict[str, tw.Output[tw.Float32]]:
        return {"y": tw.maximum(tw.log(-layer((x,))["y"].expect(tw.Float32)), 0.0)}

    session = openvino_first(tw.trace(clipped, shapes={"x": (1, 1)}))
    assert np.isnan(session.run(([[2.0]],))["y"].item())


GATHER = "(float[n] x, int64[m] i) => (float[m] y) { t = GatherElements(x, i)  y = Neg(t) }"


@pytest.mark.parametrize("exact", [True, False])
def test_a_failed_call_leaves_no_shapes_behind(exact):
    session = tw.Session(parse(GATHER), "openvino", exact=exact)
    for _ in range(2):
        assert session.run(([1.0, 2.0, 3.0], [0, 1, 2]))["y"].tolist() == [-1, -2, -3]
        with pytest.raises(tw.RunError):
            session.run(([1.0, 2.0, 3.0], [9]))


@pytest.mark.parametrize("streams", [1, 2])
def test_a_failed_call_does_not_touch_those_beside_it(streams):
    program = compile_program(
        PreparedModel(tw.load(parse(GATHER))), "openvino", Settings("cpu", 2, streams)
    )

    def call(number):
        bad, x = number % 40 == 7, np.float32([number, 1, 2])
        try:
            (y,) = program.run({"x": x, "i": np.array([9] if bad else [0, 1, 2])}, ["y"], None)
        except tw.RunError:
            return bad
        return not bad and np.array_equal(y, -x)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(call, range(400)))


def test_an_output_that_is_just_an_input_survives_many_calls():
    session = tw.Session(parse("(int32[n] x) => (int32[n] y) { y = Cast<to = 6>(x) }"), "openvino")
    for size in [19, 19, 19, 3, 500, 0, 19] * 20:
        x = np.arange(size, dtype=np.int32)
        np.testing.assert_array_equal(session.run((x,))["y"], x)


def test_an_overridden_default_is_guarded_too():
    model = parse("(int64[1] x, int64[1] k = {2}) => (int64[1] y) { y = Add(x, k) }")
    session = openvino_first(model)
    assert session.run({"x": [1]})["y"].tolist() == [3]
    assert session.run({"x": [1], "k": [2**40]})["y"].tolist() == [2**40 + 1]


@pytest.mark.parametrize(
    "graph",
    [
        "(int64[1] x) => (int64[1] y) <int64 k = {4294967297}> { y = Add(x, k) }",
        "(int64[1] x, int64[1] k = {4294967297}) => (int64[1] y) { y = Add(x, k) }",
        "(double[1] x) => (double[1] y) { y = Add(x, x) }",
        "(float[1] x) => (float[1] y) <float k = {nan}> { y = Max(x, k) }",
        '(float[1, 1, 2, 2] x) => (float[1, 4, 1, 1] y) { y = SpaceToDepth<blocksize = 2, mode = "CRD">(x) }',  # noqa: E501
    ],
)
def test_what_no_guard_can_mend_is_never_answered_wrongly(graph):
    model = tw.load(parse(graph, 28))
    inputs = model.signature.example()
    wanted = tw.Session(model, "reference").run(inputs)
    assert openvino_first(model).run(inputs) == wanted


def test_explain_lists_the_guards():
    model = parse("""(int64[n] ids) => (float[n] y) <float[3] table = {1, 2, 3}> {
        y = Gather(table, ids) }""")
    assert "input 'ids' must be at least -3, at most 2" in tw.Session(model, "openvino").explain()


def minilm_request():
    ids = np.arange(1000, 1012)[None]
    return {"input_ids": ids, "attention_mask": ids**0, "token_type_ids": 0 * ids}


@pytest.mark.parametrize(
    ("source", "request_for"),
    [
        (lambda: resnet((1, 1), 8, 32), lambda: {"pixels": np.ones((2, 3, 32, 32), np.float32)}),
        pytest.param(lambda: hub.download(hub.MINILM), minilm_request, marks=pytest.mark.slow),
        pytest.param(lambda: hub.download(hub.PIPER), hub.piper_request, marks=pytest.mark.slow),
    ],
    ids=["resnet", "minilm", "piper"],
)
def test_real_models_run_entirely_on_openvino(source, request_for):
    model = tw.load(source())
    session = tw.Session(model, "openvino")
    assert [part.engine for part in session.backend] == ["openvino"]
    wanted = tw.Session(model).run(request_for())
    for name, result in session.run(request_for()).items():
        np.testing.assert_allclose(result.numpy(), wanted[name].numpy(), atol=2e-3)
