"""Large requests run a part at a time, so that other callers get their turns."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._base.cancellation import Cancellation
from tensorwright._runtime.batching import Batcher, Streams, find_row_axis
from tensorwright.serving._core import dividing
from tests.support.models import parse
from tests.support.raw_inputs import text_models
from tests.support.serving import serving, wait_for

PREDICT = "/v1/models/m:predict"
ROWS = 35_000


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(dividing, "_BATCHES_PER_STREAM", 0.2)
    monkeypatch.setattr(dividing, "perf_counter", lambda: 0.0)


class Turnstile:
    """A function that lets one batch through for each permit, and notes whose it was."""

    def __init__(self):
        self.callers, self.permits = [], threading.Semaphore(0)
        fields = [tw.Field("x", tw.Int64, ["n"])]
        self.function = tw.serving.Function(self, tw.Signature(fields, fields))

    def __call__(self, inputs):
        x = inputs["x"].numpy()
        self.callers.append(int(x[0]) // ROWS)
        assert self.permits.acquire(timeout=60)
        if (x == -1).any():
            raise tw.InputError("x must not be -1.")
        return {"x": -x}

    def open(self):
        self.permits.release(10_000)


def rows_of(caller, count=ROWS):
    return list(range(caller * ROWS, caller * ROWS + count))


@pytest.mark.parametrize("as_records", [False, True])
def test_a_small_request_takes_its_turn_between_two_large_ones(as_records):
    def ask(x):
        if as_records:
            records = server.request("/models/m/predict", [{"x": value} for value in x])[1]
            return [record["x"] for record in records]
        return server.request(PREDICT, {"inputs": x})[1]["outputs"]

    turnstile, requests = Turnstile(), [rows_of(0), rows_of(1), rows_of(2, 1)]
    with serving(turnstile.function, batch=True) as server, ThreadPoolExecutor(3) as pool:
        replies = []
        for waiting, x in enumerate(requests):
            replies.append(pool.submit(ask, x))
            wait_for(lambda n=waiting: turnstile.callers and server.metric("queue_length") == n)
        turnstile.open()
        assert [reply.result() for reply in replies] == [[-v for v in x] for x in requests]
        assert server.metric("queue_length") == 0
        assert server.metric("queue_seconds_count") == 3
    turns = [caller for caller, _ in itertools.groupby(turnstile.callers)]
    assert turns[:7] == [0, 1, 2, 0, 1, 0, 1]


@pytest.mark.parametrize(
    ("call_seconds", "row_seconds", "rows"),
    [(0, 0.001, 250), (0, 0.01, 25), (0, 1, 1), (1, 0.01, 700)],
)
def test_a_turn_is_short_unless_every_call_is_long(monkeypatch, call_seconds, row_seconds, rows):
    clock, fields = [0], [tw.Field("x", tw.Int64, ["n"])]

    def run(arrays, outputs, cancellation):
        clock[0] += call_seconds + len(arrays["x"]) * row_seconds
        return [arrays["x"]]

    monkeypatch.setattr(dividing, "_BATCHES_PER_STREAM", 2)
    monkeypatch.setattr(dividing, "perf_counter", lambda: clock[0])
    signature, blocks = tw.Signature(fields, fields), [{"x": np.arange(ROWS)}]
    batcher = Batcher(signature, find_row_axis(signature), Streams(run))
    divider = dividing.Divider(batcher, is_text=False)
    for part in itertools.islice(divider.divide(blocks), 20):
        divider.run(blocks, part, ["x"], Cancellation(), call_seconds)
    assert len(part.rows[0].positions) == pytest.approx(rows, rel=0.05)


def test_a_bad_row_of_a_large_request_is_named_by_its_own_number():
    turnstile, x = Turnstile(), rows_of(0)
    x[27_777] = -1
    turnstile.open()
    with serving(turnstile.function, batch=True) as server:
        assert server.request(PREDICT, {"inputs": x}) == (
            400,
            {"error": "Row 27777: x must not be -1."},
        )


def test_a_large_request_whose_client_left_runs_no_further():
    turnstile = Turnstile()
    with serving(turnstile.function, batch=True) as server:
        link = server.connection()
        link.request("POST", PREDICT, f'{{"inputs": {rows_of(0)}}}')
        wait_for(lambda: turnstile.callers)
        link.close()
        wait_for(lambda: server.metric("request_seconds_count", code="CANCELLED"))
        turnstile.open()
        assert server.request(PREDICT, {"inputs": rows_of(1, 1)})[0] == 200
    assert turnstile.callers == [0, 1]


@pytest.mark.parametrize("concurrency", [1, 3])
def test_large_requests_that_cannot_share_the_memory_all_end(concurrency):
    model = tw.load(parse("(int64[n] x) => (int64[n] y) { y = Neg(x) }"))
    x = np.arange(200_000)
    settings = {"batch": True, "threads": 1, "concurrency": concurrency, "max_call_bytes": 10**7}
    with (
        serving(model, **settings) as server,
        server.client() as client,
        ThreadPoolExecutor(6) as pool,
    ):
        for k, y in enumerate(pool.map(lambda k: client.run((x + k,))["y"], range(12))):
            np.testing.assert_array_equal(y, -x - k)


def test_texts_that_are_sorted_into_parts_come_back_in_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(dividing, "_BATCHES_PER_STREAM", 0.05)
    random, path = np.random.default_rng(0), text_models(tmp_path) / "embed.onnx"
    words = ["a", "quiet", "loud", "film"]
    texts = [" ".join(random.choice(words, random.integers(12))) for _ in range(1500)]
    with tw.Session(path) as session, serving(session) as server, server.client() as client:
        found, wanted = (caller.run({"text": texts})["embedding"] for caller in (client, session))
    np.testing.assert_allclose(found, wanted, atol=1e-5)
