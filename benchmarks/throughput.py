"""`Session.map` on MiniLM beside the loops that people write, and on ten times the rows."""

import contextlib
import itertools
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import tensorwright as tw
from benchmarks.harness import Row, interleave, peak_megabytes, save
from benchmarks.workloads import MOST_TOKENS, PAD, padded, paragraphs, token_rows
from tensorwright._runtime.cpus import default_threads
from tests.support import hub
from tests.support.models import parse

CASE = "MiniLM, 500 paragraphs"
ROUNDS = 3
LAYERS, HIDDEN, WIDE = 6, 384, 1536


def length(row):
    return len(row["input_ids"])


def one_thread_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def in_batches_of_32(session, rows):
    return [session.run(None, padded(rows[i : i + 32]))[0] for i in range(0, len(rows), 32)]


def by_hand(session, pool, rows, tokens):
    """Sorted, cut into batches of about `tokens` tokens, and run on one thread a core."""
    batches = [[]]
    for row in sorted(rows, key=length):
        if batches[-1] and (len(batches[-1]) + 1) * length(row) > tokens:
            batches.append([])
        batches[-1].append(row)
    return list(pool.map(lambda batch: session.run(None, padded(batch)), batches[::-1]))


def product_rate(pool, cores):
    """The most float32 operations a second that ONNX Runtime's matrix product reaches here."""
    proto = parse(f"(float[n, {HIDDEN}] x) => (float[n, {WIDE}] y) {{ y = MatMul(x, w) }}")
    weight = np.ones((HIDDEN, WIDE), np.float32)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    session, calls = one_thread_session(proto.SerializeToString()), 40 * cores

    def way(rows):
        feeds = {"x": np.ones((rows, HIDDEN), np.float32)}
        return lambda: list(pool.map(lambda _: session.run(None, feeds) and None, range(calls)))

    seconds = interleave({str(rows): way(rows) for rows in (192, 384, 768)}, rounds=3)
    return max(2 * int(rows) * HIDDEN * WIDE * calls / s for rows, s in seconds.items())


def useful_operations(rows):
    """Multiplications and additions in MiniLM's matrix products, without any padding."""
    dense = 2 * (4 * HIDDEN * HIDDEN + 2 * HIDDEN * WIDE)
    return LAYERS * sum(dense * length(row) + 4 * HIDDEN * length(row) ** 2 for row in rows)


@contextlib.contextmanager
def sentence_transformers(texts):
    """A function that has sentence-transformers, in its own environment, embed the texts."""
    script = Path(__file__).parents[1] / "scripts" / "environment.sh"
    python = subprocess.check_output([script, "sentence-transformers"], text=True).strip()
    peer = Path(__file__).with_name("sentence_transformers_peer.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, "-P", peer, str(MOST_TOKENS)], **pipes) as process:

        def embed():
            print(json.dumps(texts), file=process.stdin, flush=True)
            return np.array(json.loads(process.stdout.readline()))

        yield embed


def check(results, batches, first_embedding):
    for result, expected in zip(results, itertools.chain(*batches), strict=True):
        hidden = result["last_hidden_state"].numpy()
        np.testing.assert_allclose(hidden, expected[: len(hidden)], rtol=0, atol=1e-4)
    mean = results[0]["last_hidden_state"].numpy().mean(axis=0)
    np.testing.assert_allclose(mean / np.linalg.norm(mean), first_embedding, rtol=0, atol=1e-4)


def compare():
    path, texts, cores = hub.download(hub.MINILM), paragraphs(), default_threads()
    rows = token_rows(texts)
    ours, defaults = tw.Session(path), onnxruntime.InferenceSession(path)
    single, latest = one_thread_session(path), {}
    with ThreadPoolExecutor(cores) as pool, sentence_transformers(texts) as embed:
        ways = {
            "map": lambda: list(ours.map(rows, PAD)),
            "unsorted": lambda: in_batches_of_32(defaults, rows),
            "sorted": lambda: in_batches_of_32(defaults, sorted(rows, key=length)),
            "hand 256": lambda: by_hand(single, pool, rows, 256),
            "hand 512": lambda: by_hand(single, pool, rows, 512),
            "sentence-transformers": embed,
        }
        keeping = {
            name: lambda n=name, w=way: latest.update({n: w()}) for name, way in ways.items()
        }
        seconds = interleave(keeping, ROUNDS, pause=0.1)
        rate = product_rate(pool, cores)
    check(latest["map"], latest["unsorted"], latest["sentence-transformers"])
    by_hand_seconds = min(seconds["hand 256"], seconds["hand 512"])
    return [
        Row(CASE, peer, seconds["map"], theirs, headline=headline)
        for peer, theirs, headline in [
            ("ONNX Runtime's defaults, batches of 32", seconds["unsorted"], True),
            ("the same, sorted by length", seconds["sorted"], True),
            ("sentence-transformers", seconds["sentence-transformers"], True),
            ("the best loop tuned by hand", by_hand_seconds, False),
            ("its matrix products alone, at the peak rate", useful_operations(rows) / rate, False),
        ]
    ]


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
