"""Whole processes, imports included, from their start to a first answer and their end."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import tensorwright as tw
from benchmarks.harness import Row, save, save_table, table, with_unit
from benchmarks.workloads import EMBEDDER, real_model
from tests.support import hub
from tests.support.serving import serve_command

ROUNDS = 5
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEAK = """
import time
peak = int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) / 1024
print(time.monotonic(), peak)"""
OUR_EMBEDDING = """import sys, tensorwright as tw
tw.Session(sys.argv[1]).run({"text": ["A cat sat on the mat."]})"""
OUR_TOKEN = """import sys, tensorwright as tw
tw.Session(sys.argv[1]).run({"prompt": ["Hello."], "max_tokens": [1]})"""
BARE = """import sys, numpy as np, onnxruntime, tokenizers
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[2])
tokenizer.no_padding()
ids = np.array([tokenizer.encode("A cat sat on the mat.").ids])
session = onnxruntime.InferenceSession(sys.argv[1])
known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
known["position_ids"] = np.arange(ids.size)[None]
session.run(None, {
    x.name: known[x.name] if x.name in known else np.zeros((1, x.shape[1], 0, x.shape[3]), "f4")
    for x in session.get_inputs()
})"""
OUR_JOB = """import runpy, sys
sys.argv[1:] = ["batch", sys.argv[1], sys.argv[2], "-o", sys.argv[3], "--overwrite"]
try:
    runpy.run_module("tensorwright", run_name="__main__")
except SystemExit as end:
    assert not end.code"""
LIGHTGBM_JOB = """import sys, lightgbm, pandas
scores = lightgbm.Booster(model_file=sys.argv[1]).predict(pandas.read_csv(sys.argv[2]))
pandas.DataFrame({"prediction": scores}).to_csv(sys.argv[3], index=False)"""


def process(script, arguments, cache):
    """A new process's seconds to its end and to its answer, and its peak megabytes."""
    command = [sys.executable, "-P", "-c", script + PEAK, *map(str, arguments)]
    variables = os.environ | {"TENSORWRIGHT_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}
    start = time.monotonic()
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    answered, peak = map(float, done.stdout.split()[-2:])
    return time.monotonic() - start, answered - start, peak


def race(case, peer, ours, theirs, folder, firsts=1):
    """Rows for a first start, which finds the cache empty, and for later ones."""
    cache, runs = folder / "cache", {"first": [], "second": [], "peer": []}
    process(*theirs, cache)
    for turn in range(ROUNDS):
        if turn < firsts:
            shutil.rmtree(cache, ignore_errors=True)
            runs["first"].append(process(*ours, cache))
        runs["second"].append(process(*ours, cache))
        runs["peer"].append(process(*theirs, cache))
    first, second, bare = ([*map(statistics.median, zip(*x, strict=True))] for x in runs.values())
    yield Row(f"{case}: first start", peer, first[0], bare[0])
    yield Row(f"{case}: first start, until the answer", peer, first[1], bare[1])
    yield Row(f"{case}: second start", peer, second[0], bare[0])
    yield Row(f"{case}: peak memory of a second start", peer, second[2], bare[2], "MB")


def minilm(folder):
    tw.load(EMBEDDER).save(path := folder / "minilm.onnx")
    bare = BARE, [real_model("minilm"), hub.download(hub.MINILM_TOKENIZER)]
    for case, source in (("MiniLM from a file", path), ("MiniLM by hub name", EMBEDDER)):
        yield from race(case, "ONNX Runtime", (OUR_EMBEDDING, [source]), bare, folder, 3)


def smollm(folder):
    tw.load(f"hf://{SMOLLM}").save(path := folder / "smollm.onnx")
    bare = BARE, [real_model("smollm"), hub.download(f"{SMOLLM}/tokenizer.json")]
    yield from race("SmolLM2-135M from a file", "ONNX Runtime", (OUR_TOKEN, [path]), bare, folder)


def trees(folder):
    import lightgbm
    import numpy as np
    import pandas

    frame = pandas.DataFrame(np.random.default_rng(0).normal(size=(5000, 30))).add_prefix("x")
    files = folder / "model.txt", folder / "rows.csv"
    trained = lightgbm.LGBMRegressor(verbose=-1).fit(frame, frame["x0"] * frame["x1"])
    trained.booster_.save_model(files[0])
    frame[:100].to_csv(files[1], index=False)
    ways = (OUR_JOB, [*files, folder / "ours.csv"]), (LIGHTGBM_JOB, [*files, folder / "peer.csv"])
    yield from race("`batch` on 100 rows, 100 trees", "pandas and LightGBM", *ways, folder)


def server_megabytes(workers):
    """The memory of a server's processes after some requests, with shared pages counted once."""
    path = real_model("bert")
    request = tw.load(path).signature.example({"sequence_length": 40})
    with serve_command(path, "--name", "bert", "--workers", workers) as server:
        for _ in range(20):
            with server.client("bert") as client:
                client.run(request)
        main = psutil.Process(server.process.pid)
        family = main, *main.children(recursive=True)
        return sum(member.memory_full_info().pss for member in family) / 2**20


def workers(folder):
    os.environ["TENSORWRIGHT_CACHE"] = str(folder / "cache")
    _, two, one = map(server_megabytes, (1, 2, 1))
    sizes = (with_unit(size, "MB") for size in (one, two))
    headings = ["Server", "One worker", "Two workers", "Ratio"]
    save_table("startup-workers", [headings, ["bert-base", *sizes, f"{two / one:.2f}"]])
    return []


CASES = {case.__name__: case for case in (minilm, smollm, trees, workers)}


def main(names):
    with tempfile.TemporaryDirectory() as folder:
        rows = []
        for name in names or CASES:
            rows += (found := list(CASES[name](Path(folder))))
            print(table(found) if found else "", flush=True)
    if not names:
        save("startup", rows)


if __name__ == "__main__":
    main(sys.argv[1:])
