"""The server beside MLServer and mosec: one worker each, on loopback, 16 requests in flight.

Usage: python -m benchmarks.serving [tiny] [minilm]
It needs wrk and h2load (Debian's wrk and nghttp2-client), and builds the peers' environments.
A peer runs with and without batching; its best figure counts, unless a row names the setting.
"""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import tensorwright as tw
from benchmarks.harness import Row, save
from tensorwright._runtime.cpus import default_threads
from tensorwright.serving._codecs.streaming import joined
from tensorwright.serving._protocols.kserve import codec as kserve
from tests.support import hub
from tests.support.models import DIGITS
from tests.support.serving import (
    Running,
    await_answer,
    environment_python,
    free_ports,
    mlserver,
    serve_command,
    started,
)

IN_FLIGHT = 16
INFER = "/v2/models/m/infer"
WRK_SCRIPT = """
local requests, position = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    table.insert(requests, wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body))
  end
end
function request()
  position = position % #requests + 1
  return requests[position]
end
function done(summary, latency)
  local e = summary.errors
  print("RESULT", summary.requests / summary.duration * 1e6, latency:percentile(99) / 1e6,
        e.connect + e.read + e.write + e.status + e.timeout)
end
"""


def wrk(folder, url, bodies, seconds):
    """Post the bodies in turn. Returns requests a second, and their 99th percentile in seconds."""
    (folder / "bodies").write_bytes(b"\n".join(bodies))
    (folder / "wrk.lua").write_text(WRK_SCRIPT)
    flags = "-t1", f"-c{IN_FLIGHT}", f"-d{seconds}s", "--timeout=30s", "-swrk.lua"
    report = subprocess.check_output(["wrk", *flags, url, "--", "bodies"], cwd=folder, text=True)
    rate, p99, errors = map(float, re.search(r"RESULT(.*)", report)[1].split())
    assert not errors, report
    return rate, p99


class Load:
    """Requests in both encodings, and the tools that send them."""

    def __init__(self, folder, model, requests, seconds):
        self.folder, self.seconds = folder, seconds
        records = [{n: (tw.dtype(a.dtype), a) for n, a in inputs.items()} for inputs in requests]
        self.bodies = [joined(kserve.write_body({}, "inputs", inputs, ())[0]) for inputs in records]
        request = kserve.MESSAGES.message_class("ModelInferRequest")(model_name="m")
        kserve.write_protos(records[0], request.inputs, request.raw_input_contents, typed=True)
        self.message = request.SerializeToString()
        (folder / "frame").write_bytes(b"\0" + len(self.message).to_bytes(4) + self.message)
        with tw.Session(model) as session:
            (self.expected,) = (tensor.numpy() for tensor in session.run(requests[0]).values())

    def http(self, server):
        """Requests a second, and the 99th percentile of their seconds."""
        (output,) = server.request(INFER, self.bodies[0], {"content-type": "application/json"})[1][
            "outputs"
        ]
        np.testing.assert_allclose(output["data"], self.expected.ravel(), atol=1e-4)
        return wrk(self.folder, server.http + INFER, self.bodies, self.seconds)

    def grpc(self, server):
        method = f"{kserve.INFERENCE_SERVICE}ModelInfer"
        reply = kserve.MESSAGES.message_class("ModelInferResponse").FromString(
            server.call(method, self.message)[1]
        )
        values = reply.outputs[0].contents.fp32_contents
        np.testing.assert_allclose(values, self.expected.ravel(), atol=1e-4)
        log = self.folder / "latencies"
        log.unlink(missing_ok=True)
        flags = "-c1", f"-m{IN_FLIGHT}", f"-D{self.seconds}", "-dframe", f"--log-file={log}"
        headers = "-Hcontent-type: application/grpc", "-Hte: trailers"
        report = self._run("h2load", *flags, *headers, f"http://{server.target}{method}")
        microseconds = np.loadtxt(log, usecols=2)
        # A failed call also has HTTP status 200, but no message.
        received = int(re.search(r"\((\d+)\) data", report)[1])
        assert received >= len(microseconds) * self.expected.nbytes, report
        return len(microseconds) / self.seconds, np.percentile(microseconds, 99) / 1e6

    def _run(self, *command):
        return subprocess.check_output(command, cwd=self.folder, text=True)


@contextlib.contextmanager
def mosec(model, threads, batch):
    (port,) = free_ports(1)
    flags = "--address", "127.0.0.1", "--port", port, "--log-level", "error"
    command = environment_python("mosec"), Path(__file__).with_name("serving_mosec.py"), *flags
    settings = {"MODEL": str(model), "THREADS": str(threads), "BATCH": str(batch), "ROUTE": INFER}
    with started(command, env=os.environ | settings) as process:
        server = Running(f"http://127.0.0.1:{port}", "")
        await_answer(server, "/", process)
        yield server


def lean_mlserver(folder, model, threads, batch):
    parameters = {"uri": str(model), "extra": {"threads": threads}}
    settings = {"name": "m", "implementation": "runtimes.Onnx", "parameters": parameters}
    batching = {"max_batch_size": batch, "max_batch_time": 0.001} if batch > 1 else {}
    return mlserver(folder / f"mlserver-{batch}", [settings | batching])


def measure(load, servers, transports, rounds):
    """The median rate and p99 of each server over each transport, measured in rotating order."""
    with contextlib.ExitStack() as stack:
        running = {key: stack.enter_context(server) for key, server in servers.items()}
        cases = [(key, t) for t in transports for key in running if getattr(running[key], t)]
        samples = {case: [] for case in cases}
        for turn in range(rounds):
            for key, transport in cases[turn:] + cases[:turn]:
                samples[key, transport].append(getattr(load, transport)(running[key]))
    medians = {
        case: tuple(map(statistics.median, zip(*samples[case], strict=True))) for case in cases
    }
    for ((name, setting), transport), (rate, p99) in medians.items():
        print(f"{name} ({setting}), {transport}: {rate:,.0f} requests/s, p99 {p99 * 1e3:.1f} ms")
    return medians


def compare(case, medians, ours, transport, peer, setting=None):
    """Our figures beside the peer's in one setting, or else beside its best in any."""
    rate, p99 = medians[ours, transport]
    theirs = [
        figures
        for ((name, its_setting), its_transport), figures in medians.items()
        if (name, its_transport) == (peer, transport) and setting in (None, its_setting)
    ]
    label = f"{peer}, {setting}" if setting else peer
    return [
        Row(case, label, rate, max(rate for rate, _ in theirs), "requests/s"),
        Row(f"{case}, p99", label, p99, min(p99 for _, p99 in theirs)),
    ]


def tiny(folder):
    pixels = np.random.default_rng(0).random((64, 1, 64), np.float32)
    load = Load(folder, DIGITS, [{"pixels": row} for row in pixels], seconds=1)
    ours = "Tensorwright", "defaults"
    two = "Tensorwright", "two workers"
    servers = {
        ours: serve_command(DIGITS, "--name", "m"),
        two: serve_command(DIGITS, "--name", "m", "--workers", 2),
    }
    for batch in (1, IN_FLIGHT):
        servers["MLServer", f"batch {batch}"] = lean_mlserver(folder, DIGITS, 1, batch)
        servers["mosec", f"batch {batch}"] = mosec(DIGITS, 1, batch)
    medians = measure(load, servers, ["http", "grpc"], rounds=5)
    return [
        *compare("Serving a tiny model, HTTP", medians, ours, "http", "MLServer"),
        *compare("Serving a tiny model, HTTP", medians, ours, "http", "mosec", "batch 1"),
        *compare("Serving a tiny model, HTTP", medians, ours, "http", "mosec", "batch 16"),
        *compare("The same with --workers 2", medians, two, "http", "mosec", "batch 16"),
        *compare("Serving a tiny model, gRPC", medians, ours, "grpc", "MLServer"),
    ]


def minilm(folder):
    encoder, model = tw.load(hub.download(hub.MINILM)), folder / "embed.onnx"

    def embed(ids: tw.Output[tw.Int64], mask: tw.Output[tw.Int64]) -> tw.Output[tw.Float32]:
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": tw.zeros_like(ids)}
        hidden = encoder(feeds)["last_hidden_state"].expect(tw.Float32)
        weight = mask.cast(tw.Float32)[..., None]
        return tw.sum(hidden * weight, axis=1) / tw.sum(weight, axis=1)

    tw.trace(embed, shapes=dict.fromkeys(("ids", "mask"), ("batch", "tokens"))).save(model)
    rng = np.random.default_rng(0)
    lengths = np.clip(rng.lognormal(3.0, 0.7, 64), 4, 128).astype(int)
    requests = [
        {"ids": rng.integers(1000, 30000, (1, length)), "mask": np.ones((1, length), np.int64)}
        for length in lengths
    ]
    plain, batched, threads = (
        ("Tensorwright", "defaults"),
        ("Tensorwright", "batch"),
        default_threads(),
    )
    batching = "--batch", "--batchable", "--pad", "ids=0", "--pad", "mask=0"
    servers = {
        plain: serve_command(model, "--name", "m"),
        batched: serve_command(model, "--name", "m", *batching),
        # Its batching cannot pad, so it cannot join requests of different lengths.
        ("MLServer", "batch 1"): lean_mlserver(folder, model, threads, 1),
        **{("mosec", f"batch {batch}"): mosec(model, threads, batch) for batch in (1, IN_FLIGHT)},
    }
    medians = measure(Load(folder, model, requests, seconds=2), servers, ["http"], rounds=3)
    return [
        row
        for ours, case in ((plain, "Serving MiniLM"), (batched, "Serving MiniLM with --batch"))
        for peer in ("MLServer", "mosec")
        for row in compare(case, medians, ours, "http", peer)
    ]


if __name__ == "__main__":
    for workload in (tiny, minilm):
        if workload.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                save(f"serving-{workload.__name__}", workload(Path(scratch)))
