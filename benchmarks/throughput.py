"""`Session.map` on MiniLM beside the loops that people write, and on ten times the rows."""

import itertools
import subprocess
import sys
import time

import numpy as np
import onnxruntime

import tensorwright as tw
from benchmarks.harness import Row, interleave, peak_megabytes, save
from benchmarks.workloads import PAD, padded, paragraphs, token_rows
from tests.support import hub

CASE = "MiniLM, 500 paragraphs"
ROUNDS = 3


def length(row):
    return len(row["input_ids"])


def in_batches_of_32(session, rows):
    return [session.run(None, padded(rows[i : i + 32]))[0] for i in range(0, len(rows), 32)]


def check(results, batches):
    for result, expected in zip(results, itertools.chain(*batches), strict=True):
        hidden = result["last_hidden_state"].numpy()
        np.testing.assert_allclose(hidden, expected[: len(hidden)], rtol=0, atol=1e-4)


def compare():
    path, rows = hub.download(hub.MINILM), token_rows(paragraphs())
    ours, defaults = tw.Session(path), onnxruntime.InferenceSession(path)
    ways = {
        "ours": lambda: list(ours.map(rows, PAD)),
        "theirs": lambda: in_batches_of_32(defaults, sorted(rows, key=length)),
    }
    seconds = interleave(ways, ROUNDS, pause=0.1)
    check(list(ours.map(rows[:8], PAD)), in_batches_of_32(defaults, rows[:8]))
    return [Row(CASE, "ONNX Runtime's defaults, sorted batches of 32", *seconds.values())]


def stream(repeats):
    """Print the seconds a row and the peak memory of mapping the paragraphs `repeats` times."""
    rows, session = token_rows(paragraphs()), tw.Session(hub.download(hub.MINILM))
    list(session.map(rows[:50], PAD))
    start = time.perf_counter()
    count = sum(1 for _ in session.map((row for _ in range(repeats) for row in rows), PAD))
    print((time.perf_counter() - start) / count, peak_megabytes())


def scaling():
    command = [sys.executable, "-m", "benchmarks.throughput"]
    few, many = (subprocess.check_output([*command, str(n)]).split() for n in (1, 10))
    return [
        Row("MiniLM, 5,000 rows: time a row", "500 rows", float(many[0]), float(few[0])),
        Row("MiniLM, 5,000 rows: peak memory", "500 rows", float(many[1]), float(few[1]), "MB"),
    ]


if __name__ == "__main__":
    if sys.argv[1:]:
        stream(int(sys.argv[1]))
    else:
        save("throughput", scaling() + compare())
