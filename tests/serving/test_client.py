"""The client's own behaviour: retries, timeouts, tasks and security."""

import asyncio
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import tensorwright as tw
from tensorwright.serving import Client, Function
from tests.support.models import DIGITS
from tests.support.serving import WAYS, Running, free_ports, mirror, serving, wait_for

TRANSPORTS = pytest.mark.parametrize("transport", ["http", "grpc"])


@TRANSPORTS
def test_a_refused_request_is_sent_again(gate, transport):
    with (
        serving(gate.function, max_queue=0) as server,
        server.client(transport=transport, retries=20) as client,
        ThreadPoolExecutor(2) as pool,
    ):
        calls = [pool.submit(client.run, ([x],)) for x in (1, 2)]
        wait_for(lambda: server.metric("request_seconds_count", code="RESOURCE_EXHAUSTED"))
        gate.opened.set()
        assert [call.result()["y"].item() for call in calls] == [2, 3]
    assert sorted(gate.calls) == [[1], [2]]


@TRANSPORTS
def test_a_request_that_ran_is_not_sent_again(transport):
    calls = []
    function = Function(
        lambda _: calls.append(1) or 1 / 0, tw.Signature([], [tw.Field("y", tw.Int8)])
    )
    with (
        serving(function) as server,
        server.client(transport=transport) as client,
        pytest.raises(tw.RunError, match="The server failed"),
    ):
        client.run({})
    assert calls == [1]


def test_a_broken_connection_is_not_retried():
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def hang_up():
            with listener.accept()[0] as link:
                link.recv(1000)

        threading.Thread(target=hang_up).start()
        client = Client(f"http://127.0.0.1:{listener.getsockname()[1]}", "m")
        with client, pytest.raises(tw.RunError, match=r"connection to .* failed"):
            client.run({})


@TRANSPORTS
def test_a_client_outlasts_a_restart(transport):
    ports = dict(zip(("http_port", "grpc_port"), free_ports(2), strict=True))
    url = f"{transport}://127.0.0.1:{ports[f'{transport}_port']}"
    with Client(url, "m", retries=0) as client, pytest.raises(tw.RunError, match="Cannot connect"):
        client.run({})
    with Client(url, "m", retries=20) as client:
        for _ in range(2):
            with serving(mirror([tw.Int8]), **ports):
                assert client.run({"int8": 5})["int8"].item() == 5


@TRANSPORTS
def test_a_timeout_leaves_the_client_usable(gate, transport):
    with serving(gate.function) as server, server.client(transport=transport) as client:
        with pytest.raises(tw.TimeoutError, match=r"0\.1 s"):
            client.run(([1],), timeout=0.1)
        gate.opened.set()
        assert client.run(([2],))["z"].item() == 4


@TRANSPORTS
def test_tasks_are_lazy_and_run_side_by_side(gate, transport):
    async def together(tasks):
        calls = asyncio.gather(*tasks)
        await asyncio.to_thread(wait_for, lambda: len(gate.calls) == len(tasks))
        gate.opened.set()
        return await calls

    with serving(gate.function, concurrency=20) as server:
        with server.client(transport=transport) as client:
            tasks = [client.task(([x],)).map(lambda r: r["z"].item()) for x in range(20)]
            assert not gate.calls
            assert asyncio.run(together(tasks)) == list(range(0, 40, 2))
        with pytest.raises(tw.ClosedError):
            tasks[0].run()


@pytest.mark.parametrize(("protocol", "transport"), WAYS)
def test_mistakes_are_input_errors(digits, protocol, transport):
    good = {"pixels": np.zeros((1, 64), np.float32)}
    with digits.client("m", protocol, transport) as client:
        with pytest.raises(tw.DTypeError, match="Input 'pixels': Expected float32"):
            client.run({"pixels": np.zeros((1, 64))})
        with pytest.raises(tw.InputError, match="Expected shape"):
            client.run({"pixels": [[0]]})
        with pytest.raises(tw.InputError, match="'pixel'"):
            client.run(good | {"pixel": [0]})
        with pytest.raises(tw.InputError, match="no output called 'y'"):
            client.run(good, outputs=["y"])
    with (
        digits.client("n", protocol, transport) as client,
        pytest.raises(tw.InputError, match="no model called 'n'"),
    ):
        client.run(good)


def test_http_at_the_grpc_port_is_told_so(digits):
    url = digits.grpc.replace("grpc:", "http:")
    with Client(url, "m") as client, pytest.raises(tw.InputError, match="write grpc://"):
        client.run({"pixels": np.zeros((1, 64), np.float32)})


def test_positions_need_an_order():
    function = mirror([tw.Int8, tw.Boolean])
    with serving(function) as server:
        with server.client("m", "tensorflow") as client, pytest.raises(tw.InputError, match="name"):
            client.run((1, True))
        with server.client("m", "tensorflow", signature=function.signature) as client:
            assert client.run((1, None))["int8"].item() == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("127.0.0.1:1", "m"), "Expected a URL"),
        (("ftp://127.0.0.1:1", "m"), "Expected a URL"),
        (("http://127.0.0.1:x", "m"), "Expected a URL"),
        (("grpc://127.0.0.1:1/v2", "m"), "no path"),
        (("http://127.0.0.1:1",), "needs the model's name"),
        (("http://127.0.0.1:1", "m", "kserv"), "Did you mean 'kserve'"),
        (("http://127.0.0.1:1", "m", "hydrosphere3"), "over gRPC"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(tw.InputError, match=cause):
        Client(*arguments)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    cert, key = (tmp_path_factory.mktemp("tls") / name for name in ("cert.pem", "key.pem"))
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=t"
    )
    options = "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    return cert, key


def test_tls_and_a_token_guard_every_protocol(certificate):
    cert, key = certificate
    with serving(mirror([tw.Int8]), tls_cert=cert, tls_key=key, token="secret") as server:
        plain = Running(server.http.replace("s:", ":"), server.grpc.replace("s:", ":"))
        known = {"signature": mirror([tw.Int8]).signature, "retries": 0}
        for way in WAYS:
            with server.client("m", *way, ca_cert=cert, token="secret") as client:
                assert client.run({"int8": 1})["int8"].item() == 1
            for token in (None, "secret2"):
                with (
                    server.client("m", *way, ca_cert=cert, token=token, **known) as client,
                    pytest.raises(tw.InputError, match="Bearer"),
                ):
                    client.run({"int8": 1})
        for way in WAYS[:2]:
            for untrusting in (server, plain):
                with (
                    untrusting.client("m", *way, token="secret", retries=0) as client,
                    pytest.raises(tw.Error, match=r"(?i)connect"),
                ):
                    client.run({"int8": 1})


def test_only_probes_need_no_token():
    with serving(mirror([tw.Int8]), token="secret") as server:
        paths = "/v2/health/live", "/v2/health/ready", "/v2", "/metrics", "/v1/models/m"
        assert [server.request(path)[0] for path in paths] == [200, 200, 401, 401, 401]
        methods = "ServerLive", "ServerReady", "ModelMetadata", "ModelStreamInfer"
        codes = [server.call(f"/inference.GRPCInferenceService/{m}", b"")[0] for m in methods]
        assert codes == ["OK", "OK", "UNAUTHENTICATED", "UNAUTHENTICATED"]


def test_a_channel_that_watches_health_needs_no_token_for_that():
    watching = ("grpc.service_config", '{"healthCheckConfig": {"serviceName": ""}}')
    settings = [watching, ("grpc.lb_policy_name", "round_robin"), ("grpc.enable_http_proxy", 0)]
    with (
        serving(mirror([tw.Int8]), token="secret") as server,
        grpc.insecure_channel(server.target, settings) as channel,
    ):
        describe = channel.unary_unary("/inference.GRPCInferenceService/ServerMetadata")
        assert b"tensorwright" in describe(b"", 30, [("authorization", "Bearer secret")])


@pytest.mark.parametrize(
    ("code", "details", "error", "attempts"),
    [
        ("UNAVAILABLE", "The queue to which this task was submitted is full", tw.RunError, 2),
        ("UNAVAILABLE", "The super-resolution backend went away", tw.RunError, 1),
        ("RESOURCE_EXHAUSTED", "OOM when allocating tensor", tw.RunError, 1),
        ("FAILED_PRECONDITION", "Serving signature key not found", tw.InputError, 1),
    ],
)
def test_other_servers_grpc_errors(code, details, error, attempts):
    def fail(request, context):
        calls.append(request)
        context.abort(grpc.StatusCode[code], details)

    calls, server = [], grpc.server(ThreadPoolExecutor(1))
    methods = {"Predict": grpc.unary_unary_rpc_method_handler(fail)}
    server.add_registered_method_handlers("tensorflow.serving.PredictionService", methods)
    url = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        with Client(url, "m", "tensorflow", retries=1) as client, pytest.raises(error):
            client.run({"x": 1})
    finally:
        server.stop(0).wait()
    assert len(calls) == attempts


FORKS = """
import asyncio, os, sys
import tensorwright as tw

client = tw.serving.Client(sys.argv[1], "m", timeout=20)

async def echoes(value):
    return (await client.task({"int8": [value]}))["int8"].tolist() == [value]

assert asyncio.run(echoes(0))
for child in (1, 2, 3):
    if not os.fork():
        os._exit(not all(asyncio.run(echoes(child)) for _ in range(20)))
assert not any(os.wait()[1] for _ in range(3)) and asyncio.run(echoes(0))
"""


def test_forked_clients_get_their_own_replies():
    with serving(mirror([tw.Int8])) as server:
        subprocess.run([sys.executable, "-c", FORKS, server.http], check=True, timeout=120)


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_the_systems_authorities_are_trusted(certificate, transport, monkeypatch):
    cert, key = certificate
    monkeypatch.setenv("SSL_CERT_FILE", str(cert))
    monkeypatch.delenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", raising=False)
    with (
        serving(DIGITS, tls_cert=cert, tls_key=key) as server,
        server.client(transport=transport) as client,
    ):
        assert "pixels" in client.signature.inputs


def test_a_grpc_call_tells_the_server_its_deadline():
    def report(request, context):
        context.abort(grpc.StatusCode.INTERNAL, f"{context.time_remaining():.0f} s remain")

    handlers = {"ModelMetadata": grpc.unary_unary_rpc_method_handler(report)}
    service = grpc.method_handlers_generic_handler("inference.GRPCInferenceService", handlers)
    server = grpc.server(ThreadPoolExecutor(1), [service])
    url = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    with (
        tw.serving.Client(url, "m", timeout=550) as client,
        pytest.raises(tw.RunError, match=r" 5\d\d s remain"),
    ):
        client.run({})
    server.stop(0)
