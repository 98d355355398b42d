"""How the compiler's speed grows with its threads, beside a peer on as many.

python -m benchmarks.scaling [NAME...]

It is for a machine with many cores, so `make bench` leaves it out.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial

import lightgbm
import numpy as np
import pandas as pd

import tensorwright as tw
from benchmarks import convolutions, peers
from benchmarks.harness import interleave, with_unit
from benchmarks.workloads import PAD, paragraphs, real_model, request_for, token_rows

THREADS = sorted({2**n for n in range(peers.THREADS.bit_length())} | {peers.THREADS})
SECONDS_IN_A_ROUND = 0.1
loaded = cache(tw.load)


@contextmanager
def one_request(path, feeds, threads):
    with tw.Session(loaded(path), threads=threads) as session:
        theirs = partial(peers.on_onnxruntime(path, threads), feeds)
        yield lambda: next(iter(session.run(feeds).values())).numpy(), theirs


def text(name, tokens, threads):
    path = real_model(name)
    return one_request(path, request_for(path, tokens), threads)


def picture(threads):
    feeds = {"x": convolutions.sample("resnet50")}
    return one_request(convolutions.exported("resnet50"), feeds, threads)


@contextmanager
def many_texts(threads):
    path, rows = real_model("minilm"), token_rows(paragraphs(1000))
    in_streams = peers.in_streams(peers.on_onnxruntime, path, rows, threads=threads)
    first = partial(peers.on_onnxruntime(path, 1), {name: x[None] for name, x in rows[0].items()})
    with tw.Session(loaded(path), threads=threads) as session:

        def ours():
            [result], *_ = (x.values() for x in session.map(rows, PAD))
            return result.numpy()

        yield ours, lambda: (in_streams(), first()[0])[1]


@contextmanager
def many_pictures(threads):
    path, x = convolutions.exported("resnet50"), convolutions.sample("resnet50")
    streams, each = [peers.on_onnxruntime(path, 1) for _ in range(threads)], 32 // threads

    def theirs():
        with ThreadPoolExecutor(threads) as pool:
            results = list(pool.map(lambda run: [run({"x": x}) for _ in range(each)], streams))
        return results[0][0][0]

    with tw.Session(loaded(path), threads=threads) as session:

        def ours():
            [result], *_ = (y.values() for y in session.map([{"x": x[0]}] * each * threads))
            return result.numpy()

        yield ours, theirs


@cache
def trained():
    x = np.random.default_rng(0).normal(size=(200_000, 30))
    frame = pd.DataFrame(x).add_prefix("x")
    y = np.sin(x.sum(axis=1) / 3) + x[:, 0] * x[:, 1]
    return lightgbm.LGBMRegressor(n_estimators=300, verbose=-1).fit(
        frame[:20_000], y[:20_000]
    ), frame


@contextmanager
def table(threads):
    model, frame = trained()
    with tw.batch.Predictor(model, threads=threads) as predictor:
        theirs = partial(model.predict, frame, num_threads=threads)
        yield lambda: predictor.predict(frame)["prediction"].to_numpy(), theirs


CASES = {
    "minilm": ("MiniLM, 40 tokens", partial(text, "minilm", 40)),
    "bert": ("bert-base, 128 tokens", partial(text, "bert", 128)),
    "smollm": ("SmolLM2-135M, the 41st token", partial(text, "smollm", 40)),
    "resnet": ("ResNet-50, one picture", picture),
    "texts": ("MiniLM, `map` over 1,000 paragraphs", many_texts),
    "pictures": ("ResNet-50, `map` over 32 pictures", many_pictures),
    "trees": ("LightGBM, a frame of 200,000 rows", table),
}


def race(case):
    """Our time and our advantage on each number of threads. All must give the same bits."""
    answers = []
    for threads in THREADS:
        with case(threads) as (ours, theirs):
            answers.append(ours())
            np.testing.assert_array_equal(answers[-1], answers[0])
            wanted = theirs()
            np.testing.assert_allclose(answers[0], wanted, atol=1e-4 * np.abs(wanted).max())
            once = interleave({"ours": ours}, 1)["ours"]
            rounds, calls = 7 if once < 0.2 else 3, max(int(SECONDS_IN_A_ROUND / once), 1)
            seconds = interleave({"ours": ours, "theirs": theirs}, rounds, calls, 0.1)
        yield f"{with_unit(seconds['ours'], 's')} ({seconds['theirs'] / seconds['ours']:.2f}x)"


def main(names):
    print("Threads", *THREADS, sep=" | ")
    for title, case in [CASES[name] for name in names or CASES]:
        print(title, *race(case), sep=" | ", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
