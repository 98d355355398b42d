"""What it costs to open a real model: start-up, peak memory, and how importing scales."""

import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np
import onnx
import onnx.compose

import tensorwright as tw
from benchmarks.harness import Row, interleave, peak_megabytes, save
from benchmarks.workloads import REAL_MODELS, real_model, request_for
from tests.support.importing import TINY

ROUNDS = 3
ROWS = 8


def ours(path, request):
    # Imports aside: a tiny model loads the modules and shared routines that a real one needs.
    with tw.Session(TINY / "bert.onnx") as warm:
        warm.run(warm.signature.example())
    start = time.perf_counter()
    session = tw.Session(path)
    seconds = time.perf_counter() - start
    session.run(request)
    rows = [{name: array[0] for name, array in request.items()}] * ROWS
    assert sum(1 for _ in session.map(rows)) == ROWS
    return seconds


def bare(path, request):
    import onnxruntime

    start = time.perf_counter()
    session = onnxruntime.InferenceSession(path)
    seconds = time.perf_counter() - start
    session.run(None, request)
    session.run(None, {name: np.concatenate([array] * ROWS) for name, array in request.items()})
    return seconds


def in_new_process(way, path, request):
    given = json.dumps({name: [array.shape, array.dtype.name] for name, array in request.items()})
    if way == "bare":  # Importing this module would load our library too.
        script = (
            f"import time, numpy as np; from pathlib import Path\n{_source(bare, peak_megabytes)}"
        )
    else:
        script = "from benchmarks.opening import *\nfrom benchmarks.opening import peak_megabytes"
    script += f"""
ROWS = {ROWS}
request = {{name: np.ones(*spec) for name, spec in {given}.items()}}
print({way}({str(path)!r}, request), peak_megabytes())"""
    return [float(word) for word in subprocess.check_output([sys.executable, "-c", script]).split()]


def _source(*functions):
    import inspect

    return "\n".join(map(inspect.getsource, functions))


def import_seconds(model):
    from tensorwright._convert.importing import import_model

    return interleave({"import": lambda: import_model(model._ir)}, rounds=5)["import"]


def ten_times_deeper(path):
    """Ten copies of a model side by side, on the same inputs."""
    proto = onnx.load(path)
    whole = onnx.ModelProto()
    whole.CopyFrom(proto)
    for copy in range(9):
        graph = onnx.compose.add_prefix_graph(proto.graph, f"{copy}/", rename_inputs=False)
        for part in ("node", "initializer", "output"):
            getattr(whole.graph, part).extend(getattr(graph, part))
    return tw.load(whole)


def main():
    os.environ["TENSORWRIGHT_CACHE_GB"] = "0"
    rows = []
    for name, title in REAL_MODELS.items():
        path = real_model(name)
        model = tw.load(path)
        request = request_for(model)
        runs = {"ours": [], "bare": []}
        for _ in range(ROUNDS):
            for way, found in runs.items():
                found.append(in_new_process(way, path, request))
        seconds, memory = (
            [statistics.median(run[at] for run in found) for found in runs.values()]
            for at in (0, 1)
        )
        rows += [
            Row(f"{title}: start-up", "ONNX Runtime", *seconds),
            Row(f"{title}: peak memory", "ONNX Runtime", *memory, "MB"),
        ]
    path = TINY / "gpt2.onnx"
    one, ten = import_seconds(tw.load(path)), import_seconds(ten_times_deeper(path))
    rows.append(Row("Importing 5,390 nodes, for each node", "539 nodes", ten / 5390, one / 539))
    save("opening", rows)


if __name__ == "__main__":
    main()
