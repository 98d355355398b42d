"""A compiled network behind a session: planning, errors, threads, timeouts and forks."""

import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import tensorwright as tw
from tensorwright._compiler.kernels import packing
from tests.compiler.support import arrays
from tests.compiler.transformers import LONGEST, VOCABULARY, Transformer
from tests.support.fused import Sketch
from tests.support.importing import TINY, assert_close, feeds_for, interpreted

CHOSEN = {"mask": "additive", "cached": False, "head": 8, "width": 33, "layers": 2}


@pytest.fixture(scope="module")
def network():
    return Transformer(0, pooling="none", **CHOSEN)


@pytest.fixture(scope="module")
def session(network):
    with tw.Session(network.model, threads=3) as session:
        yield session


def engines(session):
    return [part.engine for part in session.backend]


@pytest.mark.parametrize("index", [VOCABULARY, -VOCABULARY - 1, 2**62, -(2**63)])
def test_an_index_out_of_range_is_an_error_and_the_session_lives_on(network, session, index):
    feeds = network.feeds([100, 100, 100])
    good = session.run(feeds)
    bad = {**feeds, "ids": feeds["ids"].copy()}
    bad["ids"][2, 99] = index
    with pytest.raises(tw.RunError, match=rf"out of range: its table has {VOCABULARY} entries"):
        session.run(bad)
    assert session.run(feeds) == good


@pytest.mark.parametrize("use", [lambda y: y[:, 0], lambda y: y[:, :1]])
def test_a_bad_index_is_an_error_even_where_its_result_is_unused(use):
    ids = tw.placeholder(tw.Int64, ["rows", "tokens"], "ids")
    table = tw.constant(np.eye(512, dtype="float32"))
    with tw.Session(tw.Model.from_outputs({"y": use(table[ids] @ table)})) as session:
        assert engines(session) == ["fused"]
        with pytest.raises(tw.RunError, match="out of range"):
            session.run({"ids": [[0, 512]]})


def test_the_diagonal_of_rows_and_tokens():
    h = tw.placeholder(tw.Float32, ["rows", "tokens", 512], "x") @ np.eye(512, dtype="float32")
    rows = tw.arange(tw.shape(h)[0])
    x = np.arange(12, dtype="float32").reshape(3, 4, 1).repeat(512, 2)
    with tw.Session(tw.Model.from_outputs({"y": h[rows, rows]})) as session:
        assert engines(session) == ["fused"]
        assert session.run({"x": x})["y"].numpy()[:, 0].tolist() == [0, 5, 10]


@pytest.mark.parametrize("half", [tw.Float16, tw.BFloat16])
def test_a_network_of_16_bit_floats_is_computed_in_float32(half):
    random = np.random.default_rng(0)
    table, weights = (random.standard_normal((512, 512)).astype(half.numpy) for _ in range(2))
    sketch, like = Sketch(), table[:2]
    rows = sketch.op(
        "Gather", [sketch.constant(table, half.numpy), sketch.feed(np.array([3, 7]))], like
    )
    matrix, scale = sketch.constant(weights, half.numpy), sketch.constant(32, half.numpy)
    scaled = sketch.op("Div", [sketch.op("MatMul", [rows, matrix], like), scale], like)
    [found] = sketch.run([sketch.op("MatMul", [sketch.op("Tanh", [scaled], like), matrix], like)])
    wide = weights.astype(float)
    wanted = np.tanh(table[[3, 7]].astype(float) @ wide / 32) @ wide
    assert found.dtype == half.numpy
    np.testing.assert_allclose(
        found.astype(float), wanted, ml_dtypes.finfo(half.numpy).eps * 0.51, 1e-4
    )


@pytest.mark.parametrize("shape", [(1, 2, 1), (7, 5, 3), (100, 130, 70)])
def test_products_of_two_computed_tensors(shape):
    rows, depth, columns = shape
    a = tw.placeholder(tw.Float32, ["stack", "rows", "depth"], "a")
    b = tw.placeholder(tw.Float32, ["columns", "depth"], "b")
    stored = np.random.default_rng(0).standard_normal((2, 1, 70, 9), "float32")
    y = tw.nn.relu(a @ tw.matrix_transpose(b))
    outputs = {
        "y": y,
        "gram": tw.matrix_transpose(a) @ a,
        "stored": tw.sum(y) * tw.ones((4, 70)) @ stored,
    }
    model, random = tw.Model.from_outputs(outputs), np.random.default_rng(1)
    shapes = {"a": (3, rows, depth), "b": (columns, depth)}
    feeds = {name: random.standard_normal(x, "float32") for name, x in shapes.items()}
    with tw.Session(model, "fused") as session:
        assert_close(arrays(session.run(feeds)), interpreted(model, feeds, float64=True))


def test_sessions_of_one_model_pack_its_weights_once(monkeypatch):
    model, packed, pack = tw.load(TINY / "bert.onnx"), [], packing.pack
    monkeypatch.setattr(packing, "pack", lambda *x: packed.append(pack(*x)))
    with tw.Session(model, threads=1):
        count = len(packed)
        with tw.Session(model, threads=2) as other:
            assert engines(other) == ["fused"]
    assert 0 < count == len(packed)


def test_too_many_tokens_is_an_error_that_gives_the_shapes(network, session):
    with pytest.raises(tw.RunError, match=rf"'ids' \[1, {LONGEST + 1}\]"):
        session.run(network.feeds([LONGEST + 1]))


def test_an_empty_batch_has_an_empty_result(session):
    empty = np.zeros((0, 4), np.int64)
    assert session.run({"ids": empty, "mask": empty})["y"].shape == (0, 4, 33)


def test_a_call_that_broadcasts_unusually_goes_to_another_engine():
    path = TINY / "bert.onnx"
    feeds = feeds_for(path, 3)
    feeds["token_type_ids"] = feeds["token_type_ids"][:1]
    model = tw.load(path)
    with tw.Graph():
        inputs = {name: tw.placeholder(tw.Int64, [None, None], name) for name in feeds}
        loose = tw.Model.from_outputs(model(inputs))
    with tw.Session(loose) as session:
        assert engines(session) == ["fused"]
        assert_close(arrays(session.run(feeds)), interpreted(loose, feeds))


def test_strided_inputs_and_chosen_outputs():
    network = Transformer(0, **CHOSEN | {"cached": True})
    feeds = {name: np.asfortranarray(x) for name, x in network.feeds([5, 3]).items()}
    wanted = interpreted(network.model, feeds)
    with tw.Session(network.model, "fused") as session:
        for name in wanted:
            assert_close(arrays(session.run(feeds, outputs=[name])), {name: wanted[name]})


def test_map_computes_each_row_at_its_own_length():
    path = TINY / "bert.onnx"
    calls = [feeds_for(path, 1, tokens) for tokens in (3, 9, 4, 8, 5, 7) * 3]
    rows = [{name: x[0] for name, x in call.items()} for call in calls]
    with tw.Session(path) as session:
        # This padding would fail if it were looked up.
        results = session.map(rows, pad=dict.fromkeys(rows[0], 10**6))
        for call, result in zip(calls, results, strict=True):
            for name, alone in session.run(call).items():
                np.testing.assert_array_equal(result[name], alone.numpy()[0])
        assert "Rows share batches" in session.explain()


def test_concurrent_callers_get_their_own_answers(network, session):
    calls = [network.feeds([1 + n % 50] * (1 + n % 7)) for n in range(120)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(session.run, calls)) == list(map(session.run, calls))


def test_a_timeout_stops_the_native_call(network):
    feeds = network.feeds([LONGEST] * 3000)
    with tw.Session(network.model, threads=2) as session:
        with pytest.raises(tw.TimeoutError):
            session.run(feeds, timeout=0.02)
        assert session.run(network.feeds([2]))["y"].shape == (1, 2, 33)


def test_closing_ends_the_helpers(network):
    def helpers():
        return {x for x in threading.enumerate() if x.name == "tensorwright-fused"}

    before = helpers()
    with tw.Session(network.model, threads=3) as session:
        session.run(network.feeds([9]))
        list(session.map([{k: x[0] for k, x in network.feeds([200]).items()}] * 200))
        started = helpers() - before
        assert len(started) == 2
    deadline = time.monotonic() + 10
    while any(x.is_alive() for x in started) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not any(x.is_alive() for x in started)


def test_a_forked_child_runs_the_same_session(network, session):
    feeds, forks = network.feeds([60, 60, 60, 60]), multiprocessing.get_context("fork")
    wanted, queue = session.run(feeds), forks.SimpleQueue()
    child = forks.Process(target=lambda: queue.put(session.run(feeds) == wanted))
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert queue.get()
