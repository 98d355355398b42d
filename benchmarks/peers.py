"""The other engines, each driven in its best way."""

import contextlib
import json
import queue
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.workloads import padded
from tensorwright._runtime.cpus import default_threads

THREADS = default_threads()
TOKENS_IN_A_BATCH = 256


def on_onnxruntime(path, threads=THREADS):
    """A function from feeds to the first output."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda feeds: session.run(None, feeds)[0]


def on_openvino(path, threads=THREADS, precision="f32"):
    import openvino

    properties = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
        "ENABLE_CPU_PINNING": threads == THREADS,
    }
    request = openvino.Core().compile_model(path, "CPU", properties).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True)[0]


def sorted_batches(rows):
    """Rows of like length together, the longest first, so that there is almost no padding."""
    batches = [[]]
    for row in sorted(rows, key=lambda row: len(row["input_ids"])):
        if batches[-1] and (len(batches[-1]) + 1) * len(row["input_ids"]) > TOKENS_IN_A_BATCH:
            batches.append([])
        batches[-1].append(row)
    return batches[::-1]


def in_streams(engine, path, rows, batches=None, threads=THREADS):
    """A function that runs all the rows, with one single-threaded stream for each core."""
    streams, batches = [engine(path, 1) for _ in range(threads)], batches or sorted_batches(rows)
    streams[0](padded(batches[-1]))  # OpenVINO deadlocks if its first two calls come at once.

    def run():
        pending = queue.SimpleQueue()
        for batch in [*batches, *[None] * threads]:
            pending.put(batch)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda one: [one(padded(x)) for x in iter(pending.get, None)], streams))

    return run


@contextlib.contextmanager
def ctranslate2():
    """A function that has CTranslate2, in its own environment, run MiniLM on batches of rows."""
    script = Path(__file__).parents[1] / "scripts" / "environment.sh"
    python = subprocess.check_output([script, "ctranslate2"], text=True).strip()
    command = [python, "-P", Path(__file__).with_name("ctranslate2_peer.py"), str(THREADS)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def run(precision, batches, *, in_bulk=False, wants_means=False):
            ids = [[row["input_ids"].tolist() for row in batch] for batch in batches]
            print(json.dumps([precision, ids, in_bulk, wants_means]), file=peer.stdin, flush=True)
            return np.array(json.loads(peer.stdout.readline()))

        yield run
