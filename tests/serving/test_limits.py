"""Every byte and every wait belongs to some limit."""

import contextlib
import gzip
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest

import tensorwright as tw
from tensorwright.serving._protocols.tensorflow import codec as tensorflow
from tensorwright.serving._server import connection, uploads
from tensorwright.serving._transport.errors import NotRunError, error_for
from tests.support import hub
from tests.support.models import DIGITS, parse
from tests.support.raw_inputs import EXPORTS
from tests.support.serving import ROOT, WAYS, Running, serve_command, serving, started, wait_for

PREDICT = "/v1/models/m:predict"
GRPC_INFER = "/inference.GRPCInferenceService/ModelInfer"
WIDE = """(float[n, 1] x) => (float[n, 250000] y) <int64[2] s = {1, 250000}> { y = Expand(x, s) }"""
SQUARE = """(float[n, t] x) => (float[n] y)
<int64[1] a = {1}, int64[1] b = {2}, int64[2] c = {1, 2}> {
  u = Unsqueeze(x, a)  v = Unsqueeze(x, b)  w = Max(u, v)  y = ReduceMax<keepdims = 0>(w, c)
}"""


def opened(server, data=b""):
    address = urlsplit(server.http)
    link = socket.create_connection((address.hostname, address.port), 30)
    link.sendall(data)
    return link


def head(length, path=PREDICT):
    return f"POST {path} HTTP/1.1\r\nhost: x\r\ncontent-length: {length}\r\n\r\n".encode()


def posted(document, path=PREDICT):
    body = json.dumps(document).encode()
    return head(len(body), path) + body


def string_fill(count):
    """A few bytes that TensorFlow's fill rule makes into `count` strings."""
    tensor = tw.tensor([b""]).to_proto("tensorflow")
    tensor.tensor_shape.dim[0].size = count
    entries = [{"name": "x", "tensor": tensor.SerializeToString()}]
    return tensorflow.MESSAGES.write("PredictRequest", inputs=entries)


@pytest.mark.parametrize("batch", [False, True])
def test_a_request_that_needs_too_much_memory_is_divided_or_refused(batch):
    x = np.random.default_rng(0).random((32, 1500), np.float32)
    with serving(tw.load(parse(SQUARE)), max_call_bytes=2**27, batch=batch) as server:
        with server.client(transport="grpc") as client:
            assert client.run((x[:2],))["y"].tolist() == x[:2].max(axis=1).tolist()
            with pytest.raises(tw.InputError, match="max_call_bytes"):
                client.run((np.ones((1, 9000), np.float32),))
        status, reply = server.request(PREDICT, {"inputs": x.tolist()})
    if batch:
        assert np.float32(reply["outputs"]).tolist() == x.max(axis=1).tolist()
    else:
        assert (status, "--batch" in reply["error"]) == (413, True)


@pytest.mark.slow
@pytest.mark.parametrize(("protocol", "transport"), WAYS[:4])
def test_long_replies_arrive_whole(protocol, transport):
    graph = "(float[n, a, b] x) => (float[n, a, b] y, float[n, a, b] z) { y = Neg(x) z = Abs(x) }"
    with (
        serving(tw.load(parse(graph))) as server,
        server.client("m", protocol, transport) as client,
    ):
        for shape in [(2, 3, 70_000), (70_000, 1, 2)]:
            x = np.random.default_rng(0).random(shape, np.float32)
            np.testing.assert_array_equal(client.run({"x": x})["y"], -x)
            if (protocol, transport) == ("tensorflow", "http"):
                rows = server.request(PREDICT, {"instances": x.tolist()})[1]["predictions"]
                np.testing.assert_array_equal(np.float32([row["z"] for row in rows]), x)


def test_clients_that_do_not_read_lose_their_replies_and_others_get_theirs(monkeypatch):
    monkeypatch.setattr(connection, "_SHORT_STALL_SECONDS", 0.2)
    request = posted({"inputs": [[0.123]] * 8})
    with serving(tw.load(parse(WIDE)), max_call_bytes=42_000_000) as server:
        with contextlib.ExitStack() as stack:
            deaf = [stack.enter_context(opened(server, request)) for _ in range(5)]
            wait_for(lambda: server.metric("request_seconds_count", code="OK") == 5)
            assert len(server.request(PREDICT, {"inputs": [[1]] * 8})[1]["outputs"]) == 8
            ends = [b"".join(iter(lambda x=x: read_some(x), b""))[-5:] for x in deaf[:1]]
        assert ends != [b"0\r\n\r\n"]


def read_some(link):
    with contextlib.suppress(ConnectionError):
        return link.recv(1 << 20)
    return b""


def test_a_client_that_stalls_is_cut_off(monkeypatch):
    monkeypatch.setattr(connection, "STALL_SECONDS", 0.2)
    monkeypatch.setattr(connection, "KEEP_ALIVE_SECONDS", 0.2)
    with serving(DIGITS) as server:
        links = [opened(server, start) for start in (head(10), head(10) + b"{", b"POST /v", b"")]
        assert [read_some(link)[:12] for link in links] == [b"HTTP/1.1 408"] * 3 + [b""]
        for link in links:
            link.close()


@pytest.mark.slow
def test_stalled_uploads_leave_room_for_other_requests():
    size = 2**20
    with serving(DIGITS, max_message_bytes=size) as server, contextlib.ExitStack() as stack:
        for _ in range(10):
            stack.enter_context(opened(server, head(size) + b" " * (size - 1)))
        assert server.request(PREDICT, {"inputs": [[0] * 64]})[0] == 200
        large = json.dumps({"inputs": [[0] * 64]}).encode().ljust(size)
        wait_for(lambda: server.request(PREDICT, large)[0] == 200)


def test_stalled_grpc_calls_lose_their_turn(digits, monkeypatch):
    monkeypatch.setattr(uploads, "_PATIENCE_SECONDS", 0.1)
    never = threading.Event()
    with digits.channel() as channel, digits.client(transport="grpc") as client:
        calls = [channel.stream_unary(GRPC_INFER).future(iter(never.wait, True)) for _ in range(6)]
        try:
            assert client.run((np.zeros((1, 64), np.float32),))
            assert (
                wait_for(lambda: [x for x in calls if x.done()])[0].code().name
                == "RESOURCE_EXHAUSTED"
            )
        finally:
            never.set()


def test_idle_connections_make_room_for_new_ones():
    with serving(DIGITS, max_connections=4) as server, contextlib.ExitStack() as stack:
        idle = [stack.enter_context(opened(server)) for _ in range(8)]
        assert server.request("/v2/health/live")[0] == 200
        assert read_some(idle[0]) == b""


@pytest.mark.slow
def test_a_body_of_millions_of_values_arrives_whole_with_or_without_compression():
    model = parse("(int64[n] x) => (int64 y) { y = ReduceSum<keepdims = 0>(x) }")
    values = np.random.default_rng(0).integers(0, 10, 3_200_000)
    body, compressed = (
        json.dumps({"inputs": values.tolist()}).encode(),
        {"content-encoding": "gzip"},
    )
    short = gzip.compress(body, 1)
    with serving(tw.load(model)) as server:
        for sent in ((body,), (short, compressed)):
            assert server.request(PREDICT, *sent) == (200, {"outputs": values.sum()})
        for damaged in (short[:-1], short + short):
            status, reply = server.request(PREDICT, damaged, compressed)
            assert (status, "one whole gzip stream" in reply["error"]) == (400, True)


def test_messages_that_would_swell_are_refused():
    model = tw.load(parse("(string[n] x) => (string[n] y) { y = Identity(x) }"))
    with serving(model) as server:
        lists = gzip.compress(b'{"inputs": [' + b"[]," * 3_000_000 + b"[]]}", 1)
        status, reply = server.request(PREDICT, lists, {"content-encoding": "gzip"})
        assert (status, "so many values" in reply["error"]) == (400, True)
        method = f"{tensorflow.PREDICTION_SERVICE}Predict"
        assert server.call(method, string_fill(50_000))[0] == "OK"
        code, details = server.call(method, string_fill(8_000_000))
        assert (code, "max_bytes" in details) == ("INVALID_ARGUMENT", True)


def test_a_log_that_nobody_reads_stops_nothing(tmp_path):
    (tmp_path / "app.py").write_text(
        "import tensorwright as tw\n"
        "field = tw.Field('x', tw.Int64, ['n'])\n"
        "m = tw.serving.Function(lambda x: int('x' * 1000), tw.Signature([field], [field]))"
    )
    ports = "--http-port", 0, "--grpc-port", 0
    command = sys.executable, "-m", "tensorwright", "serve", f"{tmp_path}/app.py:m", *ports
    with started(command, stderr=subprocess.PIPE, cwd=ROOT) as process:
        urls = next(json.loads(line) for line in process.stderr if b'"listening"' in line)
        server = Running(urls["http"], urls["grpc"])
        assert {server.request(PREDICT, {"inputs": [1]})[0] for _ in range(100)} == {500}
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0


@pytest.mark.parametrize("engine", ["auto", "onnxruntime"])
@pytest.mark.parametrize("name", ["bert", "roberta"])
def test_an_input_past_the_models_bounds_is_the_callers_fault(name, engine):
    model = tw.load(EXPORTS / f"{name}.onnx")

    def inputs(ids):
        ids = np.array([ids])
        blank = {key: np.full_like(ids, key == "attention_mask") for key in model.signature.inputs}
        return blank | {"input_ids": ids}

    with tw.Session(model, engine) as session, serving(session) as server:
        for caller in (session, server.client(), server.client(transport="grpc")):
            with pytest.raises(tw.RunError, match=r"'input_ids'.*has 5000.*0 to \d+") as caught:
                caller.run(inputs([5, 5000]))
            assert isinstance(caught.value, tw.InputError)
            with pytest.raises(tw.InputError, match=r"'input_ids'.*length 900.*most is") as caught:
                caller.run(inputs([5] * 900))
            most = int(str(caught.value).partition("the most is ")[2].partition(".")[0])
            assert caller.run(inputs([5] * most))
            with pytest.raises(tw.RunError):
                caller.run(inputs([5] * (most + 1)))
        assert not server.metric("request_seconds_count", code="INTERNAL")


@pytest.mark.parametrize(
    ("message", "is_resent"),
    [
        ("upstream connect error or disconnect/reset before headers", False),
        ("OOM when allocating tensor with shape[9,9]", False),
        ("no healthy upstream", True),
        ("Exceeds maximum queue size", True),
        ("The batch scheduling queue to which this task was submitted is full", True),
    ],
)
def test_only_a_request_that_never_ran_is_sent_again(digits, message, is_resent):
    from tensorwright.serving._status import Status

    with digits.client() as client:
        for status in (Status.UNAVAILABLE, Status.RESOURCE_EXHAUSTED):
            error = error_for(client._stub.transport._address, status, status.http, message)
            assert (isinstance(error, tw.RunError), type(error) is NotRunError) == (True, is_resent)


@pytest.mark.slow
def test_under_every_load_at_once_it_fits_the_manifests_memory_and_stays_live(tmp_path):
    (tmp_path / "minilm.onnx").write_bytes(tw.load(hub.download(hub.MINILM)).to_bytes())
    tw.load(parse(WIDE)).save(tmp_path / "m.onnx")
    ids = np.ones((128, 512), int).tolist()
    tokens = {"inputs": {"input_ids": ids, "attention_mask": ids, "token_type_ids": ids}}
    lists = gzip.compress(b'{"inputs": [' + b"[]," * 22_000_000 + b"[]]}")
    nested = b'{"inputs": [' + b"[]," * 2_000_000 + b"[]]}"
    floats = b'{"inputs": [' + b"0.12345," * 8_000_000 + b"oops]}"
    fill = f"{tensorflow.PREDICTION_SERVICE}Predict", string_fill(8_000_000)
    with (
        serve_command(tmp_path) as server,
        ThreadPoolExecutor(24) as pool,
        contextlib.ExitStack() as stack,
    ):

        def stall(data):
            with contextlib.suppress(OSError):
                stack.enter_context(opened(server, data))

        def status(*arguments):
            with contextlib.suppress(OSError), contextlib.closing(server.connection()) as link:
                link.timeout = 600
                link.request("POST", *arguments)
                reply = link.getresponse()
                while reply.read(1 << 20):
                    pass
                return reply.status

        big = pool.submit(status, "/v1/models/minilm:predict", json.dumps(tokens))
        time.sleep(0.5)
        work = [big, *(pool.submit(stall, posted({"inputs": [[0.123]] * 25})) for _ in range(60))]
        work += [pool.submit(stall, head(2**26) + b" " * (2**26 - 1)) for _ in range(8)]
        for _ in range(5):
            work += [pool.submit(status, PREDICT, lists, {"content-encoding": "gzip"})]
            work += [pool.submit(status, PREDICT, body) for body in (nested, floats)]
            work += [pool.submit(server.call, *fill) for _ in range(2)]
        slowest, process = 0, psutil.Process(server.process.pid)
        while not all(future.done() for future in work):
            start = time.perf_counter()
            assert server.request("/v2/health/live")[0] == 200
            slowest = max(slowest, time.perf_counter() - start)
            time.sleep(0.05)
        report = (ROOT / f"/proc/{process.pid}/status").read_text()
        peak = int(report.partition("VmHWM:")[2].split()[0]) / 1024
        print(f"{peak:.0f} MiB at most, and liveness within {slowest:.2f} s")
        assert big.result() == 200
        assert peak < 2048
