"""First starts of real exports: whole processes that find the cache empty, and their memory.

With names, only those models are measured, and nothing is saved.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import tensorwright as tw
from benchmarks import convolutions
from benchmarks.harness import Row, save, table
from benchmarks.startup import process
from benchmarks.workloads import REAL_MODELS, real_model, request_for
from tests.support import hub

ROUNDS = 3
TITLES = REAL_MODELS | {
    "smollm": "SmolLM2-135M",
    "efficientnet": "EfficientNet-B0",
    "piper": "A Piper voice",
}
OURS = """import sys, numpy as np, tensorwright as tw
request, session = dict(np.load(sys.argv[2])), tw.Session(sys.argv[1])
session.run(request)"""
BARE = """import sys, numpy as np, onnxruntime
request, session = dict(np.load(sys.argv[2])), onnxruntime.InferenceSession(sys.argv[1])
session.run(None, request)"""
OUR_ROWS = """
assert len(list(session.map([{name: x[0] for name, x in request.items()}] * 8))) == 8"""
BARE_ROWS = """
session.run(None, {name: np.concatenate([x] * 8) for name, x in request.items()})"""


def workload(name):
    if name == "piper":
        return hub.download(hub.PIPER), hub.piper_request()
    if name == "efficientnet":
        return convolutions.exported(name), {"x": convolutions.sample(name)}
    return real_model(name), request_for(tw.load(real_model(name)))


def first_start(script, arguments):
    with tempfile.TemporaryDirectory() as cache:
        return process(script, arguments, cache)


def race(name, folder):
    path, request = workload(name)
    np.savez(feeds := folder / "request.npz", **request)
    runs = [[first_start(x, [path, feeds])[0] for x in (OURS, BARE)] for _ in range(ROUNDS)]
    seconds = map(statistics.median, zip(*runs, strict=True))
    yield Row(f"{TITLES[name]}: first start", "ONNX Runtime", *seconds)
    if name in REAL_MODELS:
        peaks = (first_start(x, [path, feeds])[-1] for x in (OURS + OUR_ROWS, BARE + BARE_ROWS))
        yield Row(f"{TITLES[name]}: peak memory", "ONNX Runtime", *peaks, "MB")


def main(names):
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in names or TITLES for row in race(name, Path(folder))]
    if names:
        print(table(rows))
    else:
        save("opening", rows)


if __name__ == "__main__":
    main(sys.argv[1:])
