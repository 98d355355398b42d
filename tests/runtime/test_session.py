import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import psutil
import pytest

import tensorwright as tw
from tests.support import hub
from tests.support.engines import NATIVE_ENGINES, needs_openvino
from tests.support.models import DIGITS, NEGATE, parse
from tests.support.pipelines import iris_classifier

on_each_engine = pytest.mark.parametrize("engine", NATIVE_ENGINES)
TWO_BY_TWO = """(float[n] a, float[n] b, float scale) => (float[n] sum, float[n] product)
    <float scale = {1.0}> { total = Add(a, b) sum = Mul(total, scale) product = Mul(a, b) }"""
GATHER = (
    """(int64[n] i) => (float[n] y) <float[3] t = {1.0, 2.0, 3.0}> { y = GatherElements(t, i) }"""
)


def lists(results):
    return {name: tensor.tolist() for name, tensor in results.items()}


@on_each_engine
def test_inputs_outputs_and_defaults(engine):
    with tw.Session(parse(TWO_BY_TWO), engine) as session:
        assert lists(session.run({"b": [3, 4], "a": [1, 2]})) == {"sum": [4, 6], "product": [3, 8]}
        assert lists(session.run(([1], [3], 10), outputs=["sum"])) == {"sum": [40]}
        assert lists(session.run(([1], [3], None), outputs=["sum"])) == {"sum": [4]}
        assert session.run(([], []))["product"] == tw.Float32Tensor.empty()
        assert [part.engine for part in session.backend] == [engine]
        assert type(session.backend[0].native).__module__.startswith(engine)


@on_each_engine
def test_scalars(engine):
    session = tw.Session(parse("(float x) => (float y) { y = Neg(x) }"), engine)
    for value in (2, np.float32(2), np.array(2, np.float32), tw.tensor(2.0)):
        assert session.run((value,))["y"] == tw.tensor(-2.0)


@on_each_engine
def test_arrays_of_any_layout(engine):
    session = tw.Session(parse(NEGATE), engine)
    values = np.arange(4, dtype=np.float32)
    unaligned = np.frombuffer(b"\0" + values.tobytes(), np.float32, offset=1)
    for array in (values, values.astype(">f4"), values.repeat(2)[::2], unaligned) * 2:
        assert session.run({"x": array})["y"].tolist() == [0, -1, -2, -3]


@on_each_engine
def test_results_share_no_memory_with_inputs_or_each_other(engine):
    graph = "(float[n] x) => (float[n] y, float[n] x) { y = Identity(x) }"
    session = tw.Session(parse(graph), engine)
    fed = np.ones(3, np.float32)
    first = session.run({"x": fed})
    fed[:] = 2
    session.run({"x": np.full(3, 3, np.float32)})
    assert lists(first) == {"y": [1, 1, 1], "x": [1, 1, 1]} and fed.tolist() == [2, 2, 2]


@pytest.mark.parametrize("engine", ["auto", *NATIVE_ENGINES])
def test_every_bfloat16_crosses_unchanged(engine):
    session = tw.Session(parse("(bfloat16[n] x) => (bfloat16[n] y) { y = Identity(x) }"), engine)
    bits = np.arange(2**16, dtype=np.uint16)[::-1]
    result = session.run({"x": bits.view(ml_dtypes.bfloat16)})["y"]
    np.testing.assert_array_equal(result.expect(tw.BFloat16).numpy().view(np.uint16), bits)


@pytest.mark.parametrize(
    ("engine", "name", "values"),
    [
        ("auto", "float8e4m3fn", [0.5, -448, 3]),
        ("auto", "float8e5m2fnuz", [0.5, -4, 3]),
        ("auto", "float4e2m1", [0.5, -6, 3]),
        ("auto", "int4", [-8, 7, 3]),
        ("auto", "uint2", [0, 1, 2, 3, 1]),
        pytest.param("openvino", "float8e4m3fn", [0.5, -448, 3], marks=needs_openvino),
        pytest.param("openvino", "int4", [-8, 7, 3], marks=needs_openvino),
    ],
)
def test_storage_types_are_fed_and_fetched(engine, name, values):
    number = onnx.TensorProto.DataType.Value(name.upper())
    graph = f"""({name}[n] x, float[n] w) => (float[n] wide, {name}[n] narrow)
        {{ wide = Cast<to = 1>(x) narrow = Cast<to = {number}>(w) }}"""
    session = tw.Session(parse(graph, opset=25), engine, exact=engine == "auto")
    assert lists(session.run((values, values))) == {"wide": values, "narrow": values}


def test_strings_beside_types_that_numpy_lacks():
    graph = """(string[n] s, bfloat16[m] x) => (string[n] t, bfloat16[m] y)
        { t = StringConcat(s, s) y = Identity(x) }"""
    session = tw.Session(parse(graph))
    for texts in (["a\0", "é"], np.array(["a\0", "é"], object), [b"a\0", "é".encode()]):
        assert lists(session.run((texts, [1.5]))) == {"t": ["a\0a\0", "éé"], "y": [1.5]}
    with pytest.raises(tw.InputError, match="'s' must be text"):
        session.run(([b"\xff"], [1.5]))


def test_sequences_and_optionals():
    graph = """(seq(float[k]) items, optional(int64[1]) extra) => (seq(float[k]) same, bool has)
        { same = Identity(items) has = OptionalHasElement(extra) }"""
    session = tw.Session(parse(graph))
    result = session.run({"items": [[1], [2, 3]]})
    assert [item.tolist() for item in result["same"].item()] == [[1], [2, 3]]
    assert result["has"].item() is False
    assert session.run({"items": result["same"], "extra": [5]})["has"].item() is True
    with pytest.raises(tw.DTypeError, match="Input 'items'"):
        session.run({"items": [["text"]]})


def test_maps():
    graph = """(map(string, float) counts) => (float[1, 2] y)
        { y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(counts) }"""
    model = tw.load(tw.load(parse(graph, imports=', "ai.onnx.ml": 1')).to_bytes())
    assert tw.Session(model).run({"counts": {"b": 2}})["y"].tolist() == [[0, 2]]


def test_a_default_scikit_learn_export():
    fitted, proto, rows = iris_classifier()
    model = tw.load(tw.load(proto).to_bytes())
    assert model.signature.outputs["output_probability"].labels == tuple(fitted.classes_)
    result = tw.Session(model).run({"X": rows})
    assert result["output_label"].tolist() == fitted.predict(rows).tolist()
    np.testing.assert_allclose(result["output_probability"], fitted.predict_proba(rows), atol=1e-5)


@needs_openvino
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("kind", ["string[n]", "seq(float[n])"])
def test_openvino_refuses_what_it_cannot_do(kind, exact):
    with pytest.raises(tw.ModelError):
        tw.Session(
            parse(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}"), "openvino", exact=exact
        )


@on_each_engine
@pytest.mark.parametrize("exact", [True, False])
def test_a_run_time_error_is_raised_even_on_one_thread(engine, exact):
    session = tw.Session(parse(GATHER), engine, threads=1, exact=exact)
    for _ in range(2):
        assert session.run(([2],))["y"].tolist() == [3]
        with pytest.raises(tw.RunError):
            session.run(([7],))


@on_each_engine
def test_bad_calls_leave_the_session_usable(engine):
    session = tw.Session(parse(TWO_BY_TWO), engine)
    one, four = np.ones(1, np.float32), np.ones(4, np.float32)
    for inputs, options, error in [
        ({"a": one}, {}, tw.InputError),
        ({"a": one, "B": one}, {}, tw.InputError),
        ({"a": one, "b": four}, {}, tw.ShapeError),
        ({"a": one, "b": np.ones(1)}, {}, tw.DTypeError),
        ({"a": one, "b": [1e39]}, {}, tw.InputError),
        ({"a": one, "b": one}, {"outputs": ["summ"]}, tw.InputError),
        ({"a": one, "b": one}, {"outputs": "sum"}, tw.InputError),
        ({"a": one, "b": one}, {"timeout": -1}, tw.InputError),
    ] * 2:
        with pytest.raises(error):
            session.run(inputs, **options)
        assert session.run({"a": one, "b": one})["sum"].tolist() == [2]


@on_each_engine
@pytest.mark.parametrize("device", ["gpu:99", "abacus", "cpu 1"])
def test_a_missing_device_is_an_error(engine, device):
    with pytest.raises(tw.Error, match="device"):
        tw.Session(parse(NEGATE), engine, device)


def test_bad_settings():
    with pytest.raises(tw.InputError, match="Did you mean 'openvino'"):
        tw.Session(DIGITS, "open-vino")
    with pytest.raises(tw.InputError, match="threads"):
        tw.Session(DIGITS, threads=0)


@on_each_engine
@pytest.mark.parametrize("threads", [1, 2])
def test_each_of_eight_threads_gets_its_own_answers(engine, threads):
    session = tw.Session(parse(NEGATE), engine, threads=threads)

    def calls(first):
        numbers = range(first, 10_000, 8)
        return [(n, session.run({"x": np.full(1 + n % 3, n, np.float32)})["y"]) for n in numbers]

    with ThreadPoolExecutor(8) as pool:
        results = [pair for part in pool.map(calls, range(8)) for pair in part]
    assert len(results) == 10_000
    assert all(result.tolist() == [-n] * (1 + n % 3) for n, result in results)


FIRST_CALLS = """
import builtins, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import tensorwright as tw

model, engine, opened = sys.argv[1:]
start = threading.Barrier(4)

def call(session):
    start.wait()
    session = session or tw.Session(model, engine)
    return len(session.run((np.zeros((3, 64), np.float32),))["probabilities"].numpy())

sessions = [tw.Session(model, engine) if opened == "before" else None for _ in range(4)]
importing = builtins.__import__

def import_slowly(name, *arguments, **keywords):  # Holds native code in the middle of its set-up.
    if name.startswith("numpy._core"):
        time.sleep(0.02)
    return importing(name, *arguments, **keywords)

builtins.__import__ = import_slowly
with ThreadPoolExecutor(4) as pool:
    print(*pool.map(call, sessions))
"""


@pytest.mark.slow
@pytest.mark.parametrize("engine", [*NATIVE_ENGINES, "fused"])
@pytest.mark.parametrize("opened", ["before", "in the threads"])
def test_the_first_calls_of_a_process_may_come_from_several_threads(engine, opened):
    command = [sys.executable, "-c", FIRST_CALLS, DIGITS, engine, opened]
    assert subprocess.check_output(command, text=True).split() == ["3"] * 4


@on_each_engine
def test_closing_under_load(engine):
    session = tw.Session(DIGITS, engine)
    inputs = {"pixels": np.ones((2000, 64), np.float32)}
    expected, busy = session.run(inputs), threading.Barrier(5)

    def call_until_closed():
        busy.wait()
        with pytest.raises(tw.ClosedError):
            while True:
                assert session.run(inputs) == expected

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(call_until_closed) for _ in range(4)]
        busy.wait()
        session.run(inputs)
        session.close()
    assert [caller.result() for caller in callers] == [None] * 4


def test_any_use_after_closing_is_refused():
    with tw.Session(parse(NEGATE)) as session:
        task, rows = session.task(([1],)), session.map([(1,)])
    session.close()
    for use in (
        task.run,
        lambda: next(rows),
        lambda: session.run(([1],)),
        lambda: session.task(([1],)),
        lambda: session.map([]),
        lambda: session.tune([]),
        lambda: session.backend,
        session.explain,
        session.__enter__,
    ):
        with pytest.raises(tw.ClosedError):
            use()


@pytest.mark.slow
@on_each_engine
def test_memory_is_flat_over_400_sessions(engine):
    proto = parse("(float[n, 700] x) => (float[n, 700] y) { y = MatMul(x, w) }")
    weight = np.random.default_rng(0).random((700, 700), np.float32)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    model, closed, resident = tw.load(proto), [], []
    for _ in range(400):
        with tw.Session(model, engine) as session:
            session.run({"x": weight[:2]})
        closed.append(session)  # Closing must free the engine, whoever still holds the session.
        resident.append(psutil.Process().memory_info().rss)
    gc.collect()
    assert np.median(resident[350:]) - np.median(resident[50:100]) < 25e6  # A leak is 600 MB.


def minilm_request():
    ids = np.random.default_rng(0).integers(1000, 9000, (3, 17))
    mask = (np.arange(17) < np.array([[17], [9], [4]])).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}


@on_each_engine
@pytest.mark.parametrize(
    ("address", "inputs"),
    [
        (hub.MINILM, minilm_request()),
        pytest.param(hub.PIPER, hub.piper_request(20), marks=pytest.mark.slow),
    ],
)
def test_real_models_match_plain_onnx_runtime(engine, address, inputs):
    (expected,) = onnxruntime.InferenceSession(hub.download(address)).run(None, inputs)
    with tw.Session(f"hf://{address}", engine) as session:
        (actual,) = session.run(inputs).values()
    np.testing.assert_allclose(actual.numpy(), expected, rtol=0, atol=1e-4)
