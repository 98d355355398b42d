"""Queues, batches, deadlines and cancellation."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._onnx.cost import has_steady_cost
from tensorwright.serving._core import servable
from tests.support.models import parse
from tests.support.serving import serving, wait_for

INFER = "/v2/models/m/infer"
ENDLESS = """(int64 n) => (float y) <bool go = {1}, float zero = {0}> {
  y = Loop(n, go, zero) <body = step (int64 i, bool c, float a) => (bool d, float b) {
    d = Identity(c)
    b = Cos(a)
  }>
}"""


def body(*x):
    return {"inputs": [{"name": "x", "datatype": "INT64", "shape": [len(x)], "data": x}]}


@contextlib.contextmanager
def occupied(gate, **settings):
    """A server whose one thread is held by a call, and threads to make more calls with."""
    with serving(gate.function, **settings) as server, ThreadPoolExecutor(16) as pool:
        first = pool.submit(server.request, INFER, body(0))
        try:
            wait_for(lambda: gate.calls)
            yield server, pool
        finally:
            gate.opened.set()
            first.result()


def await_queue(server, length):
    wait_for(lambda: server.metric("queue_length") == length)


def test_health_is_answered_while_the_model_is_busy(gate):
    with occupied(gate) as (server, _):
        assert server.request("/v2/health/ready")[0] == 200
        assert server.call("/grpc.health.v1.Health/Check", b"")[0] == "OK"


def test_waiting_requests_share_a_batch_and_each_gets_its_own(gate):
    calls = [([1], ["y"]), ([2, 3], ["y"]), ([4], ["z"]), ([5, 6, 7], ["y"]), ([8], ["z"])]
    with occupied(gate, batch=True) as (server, pool), server.client(transport="grpc") as client:
        futures = [pool.submit(client.run, (x,), outputs=outputs) for x, outputs in calls]
        await_queue(server, len(calls))
        gate.opened.set()
        results = [{name: t.tolist() for name, t in f.result().items()} for f in futures]
    assert results == [{"y": [2]}, {"y": [3, 4]}, {"z": [8]}, {"y": [6, 7, 8]}, {"z": [16]}]
    assert [1, 2, 3, 5, 6, 7] in map(sorted, gate.calls)


def test_a_bad_request_does_not_fail_its_neighbours(gate):
    with occupied(gate, batch=True) as (server, pool):
        futures = [pool.submit(server.request, INFER, body(x)) for x in (1, -1, 2, 3)]
        await_queue(server, 4)
        gate.opened.set()
        assert [future.result()[0] for future in futures] == [200, 400, 200, 200]
    assert max(map(len, gate.calls)) == 4


def test_nothing_is_batched_unless_asked(gate):
    with occupied(gate) as (server, pool):
        for x in (1, 2, 3):
            pool.submit(server.request, INFER, body(x))
        await_queue(server, 3)
    assert sorted(gate.calls) == [[0], [1], [2], [3]]


def test_padded_requests_get_their_own_lengths(gate):
    fields = ([tw.Field(name, tw.Int64, ["n", "t"]) for name in side] for side in ("x", "yz"))
    function = tw.serving.Function(gate, tw.Signature(*fields))
    rows = [np.arange(n, 2 * n)[None] for n in range(1, 9)]
    with (
        serving(function, batch=True, pad={"x": 0}) as server,
        server.client() as client,
        ThreadPoolExecutor(len(rows)) as pool,
    ):
        calls = [pool.submit(client.run, (rows[0],))]
        wait_for(lambda: gate.calls)
        calls += [pool.submit(client.run, (row,)) for row in rows[1:]]
        await_queue(server, len(rows) - 1)
        gate.opened.set()
        assert [call.result()["y"].tolist() for call in calls] == [(x + 1).tolist() for x in rows]
    assert max(map(len, gate.calls)) == len(rows) - 1


def test_a_full_queue_refuses_at_once(gate):
    with occupied(gate, max_queue=2) as (server, pool):
        accepted = [pool.submit(server.request, INFER, body(x)) for x in (1, 2)]
        await_queue(server, 2)
        assert server.request(INFER, body(3))[0] == 429
        with (
            server.client(transport="grpc", retries=0) as client,
            pytest.raises(tw.RunError, match=r"RESOURCE_EXHAUSTED.*queue of model 'm' is full"),
        ):
            client.run(([3],))
    assert [future.result()[0] for future in accepted] == [200, 200]
    assert [3] not in gate.calls


def test_the_bytes_in_flight_are_bounded(gate):
    large = json.dumps(body(1)).encode().ljust(990)
    with occupied(gate, max_message_bytes=1000) as (server, pool):
        for _ in range(8):
            pool.submit(server.request, INFER, large)
        await_queue(server, 8)
        status, reply = server.request(INFER, large)
        assert (status, "8,000 bytes" in reply["error"]) == (429, True)
        # Its message is never read, so it need not even be valid.
        code, details = server.call("/inference.GRPCInferenceService/ModelInfer", b"?")
        assert (code, "8,000 bytes" in details) == ("RESOURCE_EXHAUSTED", True)
        assert server.request("/v2/health/ready")[0] == 200


def test_an_expired_request_never_runs(gate):
    with occupied(gate) as (server, _):
        status, reply = server.request(INFER, body(1) | {"parameters": {"timeout": 1000}})
        assert (status, "0.001 s" in reply["error"]) == (504, True)
    assert gate.calls == [[0]]


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_a_request_whose_client_left_never_runs(gate, transport):
    import asyncio

    async def leave(client, server):
        call = asyncio.ensure_future(client.task(([1],)))
        await asyncio.to_thread(await_queue, server, 1)
        call.cancel()
        await asyncio.to_thread(await_queue, server, 0)

    with occupied(gate) as (server, _), server.client(transport=transport) as client:
        asyncio.run(leave(client, server))
        assert server.metric("request_seconds_count", code="CANCELLED") == 1
    assert gate.calls == [[0]]


def test_a_deadline_stops_the_engine():
    model = tw.load(parse(ENDLESS))
    with serving(model, timeout=0.2, concurrency=1) as server, server.client() as client:
        with pytest.raises(tw.TimeoutError, match="504"):
            client.run((2**62,))
        # Only a thread that has left the endless call can answer.
        wait_for(lambda: server.request("/v1/models/m:predict", {"inputs": 1})[0] == 200)


def test_only_a_quick_call_skips_the_queue(digits, monkeypatch):
    def is_queued(rows):
        before = digits.metric("queue_seconds_count")
        client.run((np.ones((rows, 64), np.float32),))
        return digits.metric("queue_seconds_count") > before

    with digits.client() as client:
        # The threshold is set either side of any real call, so that the machine's speed is moot.
        monkeypatch.setattr(servable, "_INLINE_SECONDS", 0)
        assert is_queued(2) and is_queued(2)
        monkeypatch.setattr(servable, "_INLINE_SECONDS", 60)
        assert is_queued(2) and not is_queued(2)
        assert is_queued(3)


@pytest.mark.parametrize(
    ("graph", "steady"),
    [
        ("(float[n] x) => (float[n] y) { s = Shape(x) y = Reshape(x, s) }", True),
        ("(int64[1] x) => (float[n] y) { s = Abs(x) y = ConstantOfShape(s) }", False),
        ("(float[1] x, int64[1] s) => (float[n] y) { y = Expand(x, s) }", False),
        ("(float[n] x) => (int64[1, m] y) { y = NonZero(x) }", False),
        ("(string[n] x) => (string[n] y) { y = Identity(x) }", False),
        (ENDLESS, False),
    ],
)
def test_a_model_whose_work_depends_on_values_is_never_known_to_be_quick(graph, steady):
    model = tw.load(parse(graph))
    assert has_steady_cost(model._ir, model.signature) is steady


def test_a_function_may_refill_one_buffer():
    buffer = np.zeros(1, np.int64)

    def refill(inputs):
        buffer[:] = inputs["x"].numpy()
        return {"y": buffer}

    signature = tw.Signature([tw.Field("x", tw.Int64, [1])], [tw.Field("y", tw.Int64, [1])])
    with (
        serving(tw.serving.Function(refill, signature)) as server,
        server.client() as client,
        ThreadPoolExecutor(16) as pool,
    ):
        results = pool.map(lambda x: client.run(([x],))["y"].item(), range(200))
        assert list(results) == list(range(200))
