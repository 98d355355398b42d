"""Embeddings of mixed texts over HTTP, one text a request and 16 in flight. It needs wrk."""

import contextlib
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import tensorwright as tw
from benchmarks.harness import Row, save
from benchmarks.serving import wrk
from benchmarks.workloads import EMBEDDER, fastembed_folder, paragraphs
from tests.support.serving import (
    Running,
    environment_python,
    free_ports,
    serve_command,
    started,
    wait_for,
)

PATH, JSON = "/v1/embeddings", {"content-type": "application/json"}
PEERS = Path(__file__).with_name("embeddings_peers.py")
ROUNDS, SECONDS = 3, 4


@contextlib.contextmanager
def peer(command, **settings):
    """`command(port)` is started, with the peers' telemetry off."""
    (port,) = free_ports(1)
    quiet = {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0"}
    with started(command(port), env=os.environ | quiet | settings) as process:
        server = Running(f"http://127.0.0.1:{port}", "")

        def answers():
            assert process.poll() is None, "The peer ended."
            with contextlib.suppress(OSError):
                return server.request(PATH, {"model": "m", "input": "a"}, JSON)[0] == 200

        wait_for(answers, 300)
        yield server


def infinity(port):
    model = "--model-id", EMBEDDER.removeprefix("hf://"), "--served-model-name", "m"
    place = "--host", "127.0.0.1", "--port", port, "--url-prefix", "/v1", "--log-level", "error"
    settings = "--device", "cpu", "--dtype", "float32", "--no-bettertransformer"
    return environment_python("infinity").with_name("infinity_emb"), "v2", *model, *place, *settings


def mosec(port):
    flags = "--address", "127.0.0.1", "--port", port, "--log-level", "error", "--timeout", 30000
    return environment_python("mosec"), "-P", PEERS, *flags


def fastembed(port):
    return environment_python("fastembed"), "-P", PEERS, "fastembed", port


def main(scratch):
    texts, folder = paragraphs(), fastembed_folder(scratch)
    bodies = [json.dumps({"model": "m", "input": text}).encode() for text in texts]
    servers = {
        "ours": serve_command(EMBEDDER, "--name", "m", "--long-text", "cut"),
        "infinity": peer(infinity),
        "mosec, batches of 16": peer(mosec, MODEL_FOLDER=folder, BATCH="16"),
        "mosec, batches of 4": peer(mosec, MODEL_FOLDER=folder, BATCH="4"),
        "fastembed behind FastAPI": peer(fastembed, MODEL_FOLDER=folder),
    }
    with tw.Session(EMBEDDER) as session:
        expected = session.run({"text": texts[:1]})["embedding"].numpy()[0]
    with contextlib.ExitStack() as stack:

        def over_http(server):
            [entry] = server.request(PATH, bodies[0], JSON)[1]["data"]
            np.testing.assert_allclose(entry["embedding"], expected, atol=1e-4)
            return wrk(scratch, server.http + PATH, bodies, SECONDS)[0]

        running = {name: stack.enter_context(server) for name, server in servers.items()}
        ways = {name: lambda x=server: over_http(x) for name, server in running.items()}
        rates = {name: [] for name in ways}
        for turn in range(ROUNDS):
            for name in [*ways][turn:] + [*ways][:turn]:
                time.sleep(1)  # The last server finishes the requests that were left in flight.
                rates[name].append(ways[name]())
    medians = {name: statistics.median(samples) for name, samples in rates.items()}
    ours = medians.pop("ours")
    case = "Embeddings over HTTP"
    return [Row(case, name, ours, rate, "texts/s") for name, rate in medians.items()]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        save("embeddings", main(Path(scratch)))
