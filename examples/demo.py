"""Race two models against the tools that you would otherwise run them with.

The first is a transformer of MiniLM's size, written here in typed ops, with random weights. The
second is a LightGBM model, trained here on a frame with categories and missing values.
"""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

import tensorwright as tw
from tensorwright import Float32, Int64, Output

WORDS, WIDTH, HEADS, LAYERS = 30_000, 384, 12, 6
THREADS = min(os.cpu_count() or 1, 4)
random = np.random.default_rng(0)


def dense(x: Output[Float32], inputs: int, outputs: int) -> Output[Float32]:
    weights = random.standard_normal((inputs, outputs), np.float32) / inputs**0.5
    bias = random.standard_normal(outputs, np.float32) / 10
    return x @ tw.constant(weights, Float32) + tw.constant(bias, Float32)


def attention(x: Output[Float32]) -> Output[Float32]:
    texts, tokens, _ = tw.shape(x)

    def heads() -> Output[Float32]:
        split = tw.reshape(dense(x, WIDTH, WIDTH), [texts, tokens, HEADS, WIDTH // HEADS])
        return tw.permute_dims(split, (0, 2, 1, 3))

    query, key, value = heads(), heads(), heads()
    mixed = tw.nn.softmax(query @ key.mT * (WIDTH // HEADS) ** -0.5) @ value
    return dense(tw.reshape(tw.permute_dims(mixed, (0, 2, 1, 3)), tw.shape(x)), WIDTH, WIDTH)


def embed(ids: Output[Int64]) -> dict[str, Output[Float32]]:
    x = tw.constant(random.standard_normal((WORDS, WIDTH), np.float32))[ids]
    for _ in range(LAYERS):
        x = tw.nn.layer_norm(x + attention(x))
        x = tw.nn.layer_norm(x + dense(tw.nn.gelu(dense(x, WIDTH, 4 * WIDTH)), 4 * WIDTH, WIDTH))
    return {"embedding": tw.mean(x, axis=1)}


def customers(count: int) -> tuple[pd.DataFrame, Any]:
    """A frame of made-up customers, and whether each one left."""
    frame = pd.DataFrame(random.normal(size=(count, 12)), columns=[f"usage_{n}" for n in range(12)])
    frame["plan"] = pd.Categorical(random.choice(["basic", "family", "pro"], count))
    frame["pays_by_card"] = random.random(count) < 0.5
    frame["age"] = np.where(random.random(count) < 0.1, np.nan, random.integers(18, 90, count))
    risk = frame.usage_0 * frame.usage_1 + (frame.plan == "basic") - frame.pays_by_card * 0.5
    return frame, risk + random.normal(size=count) > 0


def race(title: str, rows: int, runners: dict[str, tuple[Callable[[], Any], float]]) -> None:
    """Check each runner's answer against the first one's, to its tolerance, and print its speed."""
    answers = {name: np.asarray(run()) for name, (run, _) in runners.items()}
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(7):  # In turns, so that a busy machine slows them all alike.
        for name, (run, _) in runners.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
            time.sleep(0.05)  # Idle threads spin for a while, and would slow the next runner.
    print(f"\n{title}, on {THREADS} threads")
    peer = next(iter(runners))
    for name, (_, tolerance) in runners.items():
        error = np.abs(answers[name] - answers[peer]).max() / np.abs(answers[peer]).max()
        if not error <= tolerance:
            raise SystemExit(f"{name} differs from {peer} by {error:.1e}.")
        seconds, peer_seconds = statistics.median(times[name]), statistics.median(times[peer])
        verdict = f"{peer_seconds / seconds:5.1f}x, answers within {error:.0e}" * (name != peer)
        print(f"  {name:22}{rows / seconds:11,.0f} a second {verdict}")


def race_a_transformer() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    model = tw.trace(embed, shapes={"ids": ("texts", "tokens")})
    inputs = {"ids": random.integers(WORDS, size=(32, 64))}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    peer = onnxruntime.InferenceSession(model.to_bytes(), options)
    with (
        tw.Session(model, threads=THREADS) as exact,
        tw.Session(model, threads=THREADS, precision="int16") as narrow,
    ):
        runners = {
            "ONNX Runtime": (lambda: peer.run(None, inputs)[0], 0.0),
            "Tensorwright": (lambda: exact.run(inputs)["embedding"], 1e-5),
            "Tensorwright, int16": (lambda: narrow.run(inputs)["embedding"], 1e-2),
        }
        race("Texts of 64 tokens through a transformer", 32, runners)


def race_trees() -> None:
    trained = lightgbm.LGBMClassifier(n_estimators=300, n_jobs=THREADS, verbose=-1)
    trained.fit(*customers(20_000))
    frame, _ = customers(20_000)
    with tw.batch.Predictor(trained, threads=THREADS) as predictor:
        runners = {
            "LightGBM": (lambda: np.asarray(trained.predict_proba(frame))[:, 1], 0.0),
            "Tensorwright": (lambda: predictor.predict(frame).iloc[:, -1], 1e-9),
        }
        race("Rows of a frame through 300 trees", len(frame), runners)


if __name__ == "__main__":
    race_a_transformer()
    race_trees()
