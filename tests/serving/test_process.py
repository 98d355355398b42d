"""The real command in a process of its own: starting, stopping, workers and overload."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import tensorwright as tw
from tensorwright.serving import serve
from tensorwright.serving._server.ports import Ports
from tests.support import hub
from tests.support.models import DIGITS
from tests.support.serving import ROOT, free_ports, options, serve_command, wait_for

NAP = "tests.support.served_functions:nap"
FREE = {"http_port": 0, "grpc_port": 0}


def test_the_command_serves_on_loopback_and_logs_text_as_text():
    forged = '\n{"event": "stopped"}\x1b[2J'
    flags = "--access-log", "--limit", "max_rank=2"
    with serve_command(DIGITS, *flags, env={"TENSORWRIGHT_TOKEN": "secret"}) as server:
        listening = [c for c in psutil.Process(server.process.pid).net_connections() if not c.raddr]
        assert {c.laddr.ip.removeprefix("::ffff:") for c in listening} == {"127.0.0.1"}
        with server.client("digits", token="secret") as client:
            assert client.run(([[0] * 64],))["probabilities"].shape == tw.Shape([1, 10])
            with pytest.raises(tw.InputError, match="max_rank"):
                client.run({forged: [[[1]]]})
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
        wait_for(lambda: server.events("stopped"))
    events = [json.loads(line)["event"] for line in server.lines]
    assert events == ["loaded", "listening", "request", "request", "draining", "stopped"]
    assert "secret" not in "".join(server.lines)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("absent.onnx", {}, "no such file or folder"),
        (ROOT / "README.md", {}, "Cannot load"),
        (ROOT / "scripts", {}, "There is no model in"),
        ("absent_module:f", {}, "Cannot import absent_module"),
        ("tests.support.served_functions:naps", {}, "Did you mean 'nap'"),
        ("tests.support.served_functions:_nap", {}, "to be a tw.serving.Function"),
        (print, {}, "Give a function its signature"),
        (DIGITS, {"pad": {"pixels": 0}}, "--batch"),
        (DIGITS, {"batch": True, "pad": {"pixel": 0}}, "Did you mean 'pixels'"),
        (DIGITS, {"workers": 0}, "workers is an integer"),
        (DIGITS, {"token": ""}, "A token is one or more"),
        (DIGITS, {"tls_cert": DIGITS}, "both a certificate and its key"),
        (DIGITS, {"tls_cert": DIGITS, "tls_key": DIGITS}, "Expected a PEM certificate"),
        (lambda: 0, {"workers": 2}, "Give a path or 'module:object'"),
    ],
)
def test_mistakes_stop_the_start(source, options, cause):
    with pytest.raises(tw.Error, match=cause):
        serve(source, **FREE | options)


@pytest.mark.parametrize("port", FREE)
def test_a_port_in_use_stops_the_start(port):
    with (
        socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken,
        pytest.raises(tw.InputError, match="already in use"),
    ):
        serve(DIGITS, **FREE | {port: taken.getsockname()[1]})


def test_two_servers_that_are_still_loading_cannot_take_one_port():
    http, grpc = free_ports(2)
    with Ports(options(http_port=http, grpc_port=grpc)) as first:
        with pytest.raises(tw.InputError, match=r"gRPC.*already in use"):
            Ports(options(grpc_port=grpc))
        with Ports(options(http_port=http)) as second:
            first.open()
            with pytest.raises(tw.InputError, match="already in use"):
                second.open()


def test_importing_loads_no_server():
    heavy = "{'grpc', 'uvicorn', 'asyncio', 'prometheus_client', 'google.protobuf', 'ssl'}"
    code = f"import sys, tensorwright as tw; tw.serving.Client; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_under_load_loses_no_accepted_request(tmp_path, workers):
    ledger, ids, answered = tmp_path / "ledger", itertools.count(), []

    def hammer(transport):
        with server.client("nap", transport=transport, retries=0) as client:
            while True:
                number = next(ids)
                try:
                    client.run({"seconds": 0.05, "id": number})
                except tw.RunError:
                    return
                answered.append(number)

    with (
        ThreadPoolExecutor(16) as pool,
        serve_command(NAP, "--workers", workers, env={"LEDGER": str(ledger)}) as server,
    ):
        loads = [pool.submit(hammer, transport) for transport in ("http", "grpc") * 8]
        wait_for(lambda: len(answered) > 16)
        before = len(answered)
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert [load.result() for load in loads] == [None] * 16
    assert sorted(answered) == sorted(map(int, ledger.read_text().split()))
    assert len(answered) >= before + 8  # The queue was answered, not only the call that ran.


@pytest.mark.slow
def test_a_stuck_call_holds_up_the_exit_only_until_the_drain_timeout():
    with ThreadPoolExecutor(2) as pool, serve_command(NAP, "--drain-timeout", 0.2) as server:
        clients = [server.client("nap", transport=t, retries=0) for t in ("http", "grpc")]
        calls = [pool.submit(client.run, {"seconds": 600}) for client in clients]
        wait_for(lambda: server.metric("queue_length") == 1)
        server.process.terminate()
        assert server.process.wait(45) == 0
        assert all(isinstance(call.exception(), tw.RunError) for call in calls)


@pytest.mark.slow
def test_a_dead_worker_is_replaced_and_orphans_stop():
    def pids(transport):
        def ask(_):
            with server.client("nap", transport=transport) as client:
                return client.run({"seconds": 0})["pid"].item()

        with ThreadPoolExecutor(8) as pool:
            return set(pool.map(ask, range(8)))

    with serve_command(NAP, "--workers", 2) as server:
        first, second = (event["pid"] for event in server.events("worker_ready"))
        os.kill(first, signal.SIGKILL)
        wait_for(lambda: len(server.events("worker_ready")) == 3)
        third = server.events("worker_ready")[2]["pid"]
        assert server.events("worker_died")[0]["worker"] == first
        assert pids("http") | pids("grpc") <= {second, third}
        assert server.metric("request_seconds_count", code="OK") == 16
        for transport in ("http", "grpc"):
            wait_for(lambda transport=transport: third in pids(transport))
        server.process.kill()
        wait_for(lambda: len(server.events("draining")) == 2)


@pytest.mark.slow
def test_a_worker_that_cannot_start_stops_the_server():
    with pytest.raises(tw.ModelError, match="no such file"):
        serve("absent.onnx", workers=2, **FREE)


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_past_capacity_memory_is_bounded_and_the_excess_is_refused_without_waiting(transport):
    inputs = {"seconds": 600, "ballast": np.zeros(2**18, np.uint8)}

    def refused(_):
        with pytest.raises(tw.RunError, match="is full"):
            client.run(inputs)
        return process.memory_info().rss

    with (
        ThreadPoolExecutor(50) as pool,
        serve_command(NAP, "--max-queue", 4, "--drain-timeout", 0) as server,
        server.client("nap", transport=transport, retries=0, timeout=280) as client,
    ):
        client.run(inputs | {"seconds": 0})
        process = psutil.Process(server.process.pid)
        idle, accepted = process.memory_info().rss, [pool.submit(client.run, inputs)]
        wait_for(lambda: server.metric("queue_seconds_count") == 2)
        accepted += [pool.submit(client.run, inputs) for _ in range(4)]
        wait_for(lambda: server.metric("queue_length") == 4)
        try:
            assert max(pool.map(refused, range(800))) - idle < 128 * 2**20  # They bring 200 MiB.
            assert not any(call.done() for call in accepted)
        finally:
            server.process.terminate()


@pytest.mark.slow
def test_a_pretrained_model_takes_text():
    hub.download("sentence-transformers/all-MiniLM-L6-v2/config.json")
    texts = ["A cat sat on the mat.", "A kitten is sitting on a rug.", "Interest rates rose again."]
    with (
        serve_command("hf://sentence-transformers/all-MiniLM-L6-v2", "--name", "embed") as server,
        server.client("embed") as client,
    ):
        vectors = client.run({"text": texts})["embedding"].numpy()
        alone = server.request("/v1/models/embed:predict", {"instances": texts[:1]})[1]
        assert client.run({"text": []})["embedding"].shape == tw.Shape([0, 384])
    np.testing.assert_allclose(alone["predictions"], vectors[:1], atol=1e-5)
    assert vectors[0] @ vectors[1] > 0.5 > 0.2 > vectors[0] @ vectors[2]
