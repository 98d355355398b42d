"""A compiled network behind a session: planning, errors, threads, timeouts and forks."""

import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorwright as tw
from tests.compiler.support import arrays
from tests.compiler.transformers import LONGEST, VOCABULARY, Transformer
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
