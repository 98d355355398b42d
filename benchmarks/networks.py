"""The compiler at float32, untuned, beside ONNX Runtime, OpenVINO and CTranslate2."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import psutil

import tensorwright as tw
from benchmarks import peers
from benchmarks.harness import Row, interleave, peak_megabytes, save, save_table, with_unit
from benchmarks.workloads import (
    PAD,
    REAL_MODELS,
    padded,
    paragraphs,
    real_model,
    request_for,
    token_rows,
)
from tensorwright._compiler.kernels.formats import tile_vectors
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.llvm.assembly import Assembly, module_text
from tensorwright._compiler.llvm.types import FLOAT32
from tensorwright._engines.fused import storing
from tests.support.importing import assert_close, feeds_for, interpreted

ENGINES = {"ONNX Runtime": peers.on_onnxruntime, "OpenVINO": peers.on_openvino}
TITLES = {**REAL_MODELS, "bert": "bert-base", "roberta": "roberta-base"}
LAYERS, HIDDEN, WIDE = 6, 384, 1536


def against_the_faster(case, seconds):
    faster = min(ENGINES, key=seconds.get)
    return Row(case, faster, seconds["ours"], seconds[faster])


def race(path, requests, rounds, calls, *, check=True):
    """The seconds that each engine takes over each request."""
    engines = {name: engine(path) for name, engine in ENGINES.items()}
    with tw.Session(path) as session:
        for request in requests:
            if check:
                results = {name: x.numpy() for name, x in session.run(request).items()}
                assert_close(results, interpreted(path, request, float64=True, may_assume=True))
            ways = {name: partial(run, request) for name, run in engines.items()}
            yield interleave({"ours": partial(session.run, request), **ways}, rounds, calls, 0.1)


def single_requests(ctranslate2):
    path, lengths = real_model("minilm"), (12, 40, 128)
    requests = [request_for(path, tokens) for tokens in lengths]
    with tw.Session(path) as session:
        for tokens, request, seconds in zip(
            lengths, requests, race(path, requests, 15, 10), strict=True
        ):
            case, batches = (
                f"MiniLM, {tokens} tokens",
                [[{"input_ids": request["input_ids"][0]}]] * 10,
            )
            yield against_the_faster(case, seconds)
            ways = {
                "ours": lambda request=request: [session.run(request) for _ in range(10)],
                "peer": partial(ctranslate2, "float32", batches),
            }
            yield Row(
                case, "CTranslate2", *(x / 10 for x in interleave(ways, 7, pause=0.1).values())
            )
    for name in ("bert", "roberta", "dinov2", "distilgpt2"):
        path = real_model(name)
        [seconds] = race(path, [request_for(path)], 11, 3)
        work = {"dinov2": "one picture", "distilgpt2": "the 41st token"}
        yield against_the_faster(f"{TITLES[name]}, {work.get(name, '40 tokens')}", seconds)


def padded_batches(rows):
    for name in ("reranker", "distilbert", "distilbert-dynamo"):
        path, batch = real_model(name), padded(rows[:16])
        request = {key: batch[key] for key in tw.load(path).signature.inputs}
        [seconds] = race(path, [request], 5, 1, check=False)
        with tw.Session(path) as session:
            [logits] = session.run(request).values()
        assert_close({"y": logits.numpy()}, {"y": peers.on_onnxruntime(path)(request)})
        yield against_the_faster(f"{TITLES[name]}, 16 padded paragraphs", seconds)


def peak_rate():
    """A function that does nothing but multiply and add on every core, and its operations."""
    processor, steps = jit.host(), 10_000_000
    code, lanes, chains = Assembly(processor, 1), processor.lanes, 6 * tile_vectors(processor)
    places = [code.parameters[0] + 4 * lanes * at for at in range(chains)]
    factor, *_ = sums = [code.load(place, FLOAT32, lanes) for place in places]

    def step(_, totals):
        return [factor.intrinsic("fmuladd", factor, total) for total in totals]

    for place, total in zip(
        places, code.count(code.constant(0), code.constant(steps), 1, step, sums), strict=True
    ):
        code.store(place, total)
    function = jit.MachineCode(module_text({"f": code}), processor).function("f", 1)
    memory = np.zeros((peers.THREADS, 4096), np.float32)

    def run():
        with ThreadPoolExecutor(peers.THREADS) as pool:
            list(pool.map(function, [row.ctypes.data for row in memory]))

    return run, 2 * lanes * chains * steps * peers.THREADS


def bulk(rows, ctranslate2):
    path, case = real_model("minilm"), f"MiniLM, `map` over {len(rows)} paragraphs"
    usual, (at_peak, operations) = peers.on_onnxruntime(path), peak_rate()
    with tw.Session(path) as session:
        ways = {
            "ours": lambda: list(session.map(rows, PAD)),
            **{name: peers.in_streams(engine, path, rows) for name, engine in ENGINES.items()},
            "CTranslate2": partial(
                ctranslate2, "float32", peers.sorted_batches(rows), in_bulk=True
            ),
            "usual": lambda: [usual(padded(rows[at : at + 32])) for at in range(0, len(rows), 32)],
            "peak": at_peak,
        }
        seconds = interleave(ways, 5, pause=0.1)
    lengths = np.array([len(row["input_ids"]) for row in rows])
    useful = LAYERS * np.sum(4 * HIDDEN * lengths * (2 * HIDDEN + WIDE + lengths)).item()
    yield against_the_faster(case, seconds)
    yield Row(case, "CTranslate2", seconds["ours"], seconds["CTranslate2"])
    yield Row(case, "ONNX Runtime on padded batches of 32", seconds["ours"], seconds["usual"])
    save_rates("networks-peak", {case: (useful / seconds["ours"], operations / seconds["peak"])})


def save_rates(name, rates):
    """Keep each case's operations a second, beside those of the CPU at its peak."""
    lines = [
        [case, *(with_unit(x / 1e9, "GFLOP/s") for x in (ours, peak)), f"{ours / peak:.0%}"]
        for case, (ours, peak) in rates.items()
    ]
    save_table(name, [["Case", "Products", "The CPU's peak", "Share"], *lines])


def large_request_megabytes(way):
    path = real_model("minilm")
    run = tw.Session(path).run if way == "ours" else peers.on_onnxruntime(path)
    storing.finish()  # So that the weights that the session ends up with count as idle.
    request = feeds_for(path, 128, 512)
    run(request_for(path))
    idle = psutil.Process().memory_info().rss / 2**20
    run(request)
    return peak_megabytes() - idle


def large_request():
    command = [sys.executable, "-m", "benchmarks.networks"]
    memory = (float(subprocess.check_output([*command, way])) for way in ("ours", "peer"))
    return Row("MiniLM, 128 rows of 512 tokens: memory above idle", "ONNX Runtime", *memory, "MB")


def main():
    rows = token_rows(paragraphs())
    with peers.ctranslate2() as ctranslate2:
        found = [*bulk(rows[:300], ctranslate2), *single_requests(ctranslate2)]
    save("networks", [*found, *padded_batches(rows), large_request()])


if __name__ == "__main__":
    print(large_request_megabytes(sys.argv[1])) if sys.argv[1:] else main()
