from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import tensorwright as tw
from tensorwright._base.extras import import_engine
from tensorwright._runtime.agreement import deviation, first_disagreement
from tensorwright._runtime.measuring import measure
from tensorwright._runtime.programs import Choice
from tensorwright._runtime.session import core_of
from tensorwright._runtime.tuning import cache
from tests.support.conformance import openvino_first
from tests.support.engines import needs_openvino
from tests.support.models import DIGITS, parse, with_weights
from tests.support.serving import serving
from tests.support.tuning import set_speeds

ROWS = [{"pixels": row} for row in np.random.default_rng(0).random((8, 64), np.float32)]
CALLS = [{"pixels": row["pixels"][None]} for row in ROWS]
QUICK = {"budget": 3, "verbose": False}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWRIGHT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def equal_speeds(monkeypatch):
    set_speeds(monkeypatch)


def is_tuned(model, **options):
    with tw.Session(model, **options) as session:
        return "Tuned" in session.explain()


def remember(session, choice, goal="latency"):
    core_of(session).cache.remember(goal, choice, "max" if choice.error else None)


IN_INT16 = Choice("fused", 1, precision="int16", error=0.02)


def dense_layer(size):
    weight = np.random.default_rng(0).standard_normal((size, size), np.float32)
    proto = parse(f"(float[n, {size}] x) => (float[n, {size}] y) {{ y = MatMul(x, w) }}")
    return with_weights(proto, w=weight), weight


@pytest.mark.parametrize(
    ("goal", "examples", "fastest"),
    [("latency", ROWS, "onnxruntime, 1 thread"), ("throughput", CALLS, "onnxruntime, 2 threads")],
)
def test_the_fastest_wins_and_later_sessions_use_it(goal, examples, fastest, monkeypatch, capsys):
    set_speeds(monkeypatch, lambda candidate: 1.0 if candidate == fastest else 1.5)
    session = tw.Session(DIGITS, threads=2)
    expected = [session.run(call)["probabilities"].numpy()[0] for call in CALLS]
    tuning = session.tune(examples, goal=goal, budget=10)
    assert tuning.chosen.description == fastest and tuning.speedup == pytest.approx(1.5)
    assert fastest in capsys.readouterr().out
    for tuned in (session, tw.Session(DIGITS.read_bytes(), threads=2)):
        assert f"Tuned for {goal}: {fastest}." in tuned.explain()
        mapped = [result["probabilities"].numpy() for result in tuned.map(ROWS)]
        np.testing.assert_allclose(mapped, expected, atol=1e-5)


NAN_INSIDE = """(float[1, 1, 4] x) => (float[1, 1, 4] y) <float[1, 1, 1] w = {2}> {
    logs = Log(x)  a = Conv(logs, w)  b = Relu(a)  y = Conv(b, w) }"""


@needs_openvino
def test_auto_loses_no_nan_after_tuning_nor_where_openvino_has_to_run(monkeypatch):
    model, odd = parse(NAN_INSIDE), ([[[-1.0, 1, 1, 1]]],)
    set_speeds(monkeypatch, lambda candidate: 0.1 if "openvino" in candidate else 1.0)
    tuning = tw.Session(model).tune([([[[1.0] * 4]],)], **QUICK)
    assert not any("openvino" in trial.description for trial in tuning.trials)
    forced = openvino_first(model)
    assert [part.engine for part in forced.backend] == ["openvino"]
    for session in (tw.Session(model), forced):
        np.testing.assert_array_equal(session.run(odd)["y"], [[[np.nan, 0, 0, 0]]])


def test_the_cached_choice_is_the_one_that_runs():
    x = tw.placeholder(tw.Float32, ["n", 512], "x")
    model = tw.Model.from_outputs({"y": x @ np.ones((512, 512), np.float32)})
    assert [part.engine for part in tw.Session(model).backend] == ["fused"]
    remember(tw.Session(model), Choice("onnxruntime", 1))
    assert [part.engine for part in tw.Session(model).backend] == ["onnxruntime"]


def test_a_candidate_whose_answers_differ_is_refused():
    noisy = "(float[n] x) => (float[n] y) { y = RandomUniformLike(x) }"
    session = tw.Session(parse(noisy), "onnxruntime", threads=2)
    untuned, other = session.tune([([0] * 50,)], budget=3, verbose=False).trials
    assert untuned.verdict == "chosen" and other.verdict.startswith("refused: 'y' is off by")


def test_the_budget_limits_the_candidates():
    tuning = tw.Session(DIGITS, threads=2).tune(CALLS, budget=1e-6, verbose=False)
    assert {trial.verdict for trial in tuning.trials[1:]} == {"not tried: out of time"}


def test_the_key_covers_external_weights_the_session_and_the_machine(tmp_path, monkeypatch):
    path = tmp_path / "m.onnx"
    onnx.save(onnx.load(DIGITS), path, save_as_external_data=True, location="w.bin")
    tw.Session(path, threads=1).tune(CALLS, **QUICK)
    assert is_tuned(path, threads=1) and not is_tuned(path, threads=2)
    with monkeypatch.context() as other_machine:
        other_machine.setattr(cache, "_machine", lambda: ["onnxruntime 99"])
        assert not is_tuned(path, threads=1)
    with (tmp_path / "w.bin").open("r+b") as weights:
        weights.write(b"\1\2\3")
    assert not is_tuned(path, threads=1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: "[]",
        lambda text: text.replace('"threads": 1', '"threads": 9'),
        lambda text: text.replace('"format": 3', '"format": 4'),
    ],
)
def test_a_damaged_or_newer_entry_is_ignored(folder, damage):
    remember(tw.Session(DIGITS), Choice("onnxruntime", 1))
    assert is_tuned(DIGITS)
    (entry,) = folder.rglob("*.json")
    entry.write_text(damage(entry.read_text()))
    assert not is_tuned(DIGITS)


def test_concurrent_writers_leave_one_whole_entry(folder):
    session = tw.Session(DIGITS)

    def write_and_read(threads):
        remember(session, Choice("onnxruntime", threads))
        return core_of(session).cache.recall(None)["latency"].threads

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, [1, 2] * 50)) <= {1, 2}
    assert len([path for path in folder.rglob("*") if path.is_file()]) == 1


def test_an_unwritable_cache_only_warns(folder, caplog):
    folder.write_text("a file")
    session = tw.Session(DIGITS, threads=1)
    session.tune(CALLS, **QUICK)
    assert "Tuned" in session.explain() and "this session only" in caplog.text


def test_lower_precision_is_used_only_within_a_given_tolerance():
    remember(tw.Session(DIGITS), IN_INT16)
    assert not is_tuned(DIGITS) and not is_tuned(DIGITS, tolerance=0.01)
    assert "int16 (measured error 0.02)" in tw.Session(DIGITS, tolerance=0.02).explain()


@pytest.mark.slow
@pytest.mark.parametrize(("tolerance", "accepted"), [(0.2, True), (1e-5, False)])
def test_lower_precision_is_measured_against_the_tolerance(tolerance, accepted):
    generator, (proto, weight) = np.random.default_rng(1), dense_layer(512)
    calls = [{"x": generator.standard_normal((64, 512), np.float32)} for _ in range(4)]
    session = tw.Session(proto, threads=1)
    tuning = session.tune(calls, budget=600, tolerance=tolerance, verbose=False)
    (narrow,) = (trial for trial in tuning.trials if ", int16" in trial.description)
    assert 1e-5 < narrow.error < 0.05 and narrow.verdict.startswith("refused") != accepted
    for later, allowed in ((session, tolerance), (tw.Session(proto, threads=1), 1e-5)):
        assert deviation(calls[0]["x"] @ weight, later.run(calls[0])["y"].numpy()) <= allowed


def test_strings_deviate_by_the_share_that_differs():
    expected, actual = (tw.tensor(words).numpy() for words in (list("abcd"), list("abcx")))
    assert deviation(expected, actual) == 0.25


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ([], {}, "at least one"),
        (CALLS[0], {}, r"tune\(\[example\]\)"),
        ([CALLS[0], {"pixel": 1}], {}, "Example 1"),
        (CALLS, {"goal": "speed"}, "throughput"),
        (CALLS, {"tolerance": -1}, "tolerance"),
    ],
)
def test_bad_arguments(examples, options, message):
    with pytest.raises(tw.InputError, match=message):
        tw.Session(DIGITS).tune(examples, **options)


@pytest.mark.parametrize(
    ("expected", "actual", "agree"),
    [
        ([100.0, 0.0, np.nan], [100.0, 1e-3, np.nan], True),
        ([100.0, 0.0], [100.0, 0.1], False),
        ([np.inf], [3e38], False),
        ([1.0], [np.nan], False),
    ],
)
def test_agreement_allows_rounding_only(expected, actual, agree):
    pair = ([np.array(values, np.float32)] for values in (expected, actual))
    assert (first_disagreement(["y"], *pair) is None) == agree


def test_a_server_uses_lower_precision_only_within_its_tolerance():
    (proto, weight), x = dense_layer(64), np.random.default_rng(1).random((1, 64), np.float32)
    remember(tw.Session(proto), IN_INT16)
    for tolerance, is_rounded in ((None, False), (0.01, False), (0.02, True)):
        with serving(tw.load(proto), tolerance=tolerance) as server, server.client() as client:
            assert (deviation(x @ weight, client.run({"x": x})["y"].numpy()) > 5e-6) == is_rounded


@needs_openvino
@pytest.mark.slow
def test_bfloat16_is_tried_and_its_error_measured():
    generator, (proto, _) = np.random.default_rng(1), dense_layer(256)
    calls = [{"x": generator.standard_normal((64, 256), np.float32)}]
    with tw.Session(proto, "openvino", threads=1) as session:
        core = import_engine("openvino").Core()
        if "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
            pytest.skip("this CPU has no bfloat16")
        tuning = session.tune(calls, tolerance=1e-5, verbose=False)
    (trial,) = (trial for trial in tuning.trials if "bfloat16" in trial.description)
    assert 1e-4 < trial.error < 0.05 and trial.verdict.startswith("refused")


def test_a_model_that_mixes_rows_is_tuned_and_measured_by_whole_calls():
    mixing = "(float[n, 2] x) => (float[n, 2] y) { y = Softmax<axis = 0>(x) }"
    session, call = tw.Session(parse(mixing)), {"x": np.float32([[1, 2], [3, 4]])}
    assert session.tune([call], **QUICK).goal == "latency" and "Tuned" in session.explain()
    assert measure(session, call, 0, {}, None).rows_per_second is None
    with pytest.raises(tw.ModelError, match="how rows are grouped"):
        session.tune([call], goal="throughput", **QUICK)
