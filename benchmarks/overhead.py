"""What the library's own Python costs: one call, and many small rows."""

import collections

import numpy as np
import onnxruntime

import tensorwright as tw
from benchmarks.harness import Row, interleave, save
from tests.support.models import DIGITS, NEGATE, parse


def one_node():
    model = parse(NEGATE).SerializeToString()
    ours, bare = tw.Session(model), onnxruntime.InferenceSession(model)
    feeds = {"x": np.arange(4, dtype=np.float32)}
    np.testing.assert_array_equal(ours.run(feeds)["y"], bare.run(None, feeds)[0])
    ways = {"ours": lambda: ours.run(feeds), "bare": lambda: bare.run(None, feeds)}
    seconds = interleave(ways, rounds=21, calls=5000)
    return Row("One call of a one-node model", "ONNX Runtime's run", *seconds.values())


def small_rows():
    ours, bare = tw.Session(DIGITS), onnxruntime.InferenceSession(DIGITS)
    table = np.random.default_rng(0).random((100_000, 64), np.float32)
    rows, calls = [{"pixels": row} for row in table], [{"pixels": row[None]} for row in table]
    mapped = [result["probabilities"].numpy() for result in ours.map(rows)]
    np.testing.assert_allclose(mapped, bare.run(None, {"pixels": table})[0], atol=1e-5)
    ways = {
        "ours": lambda: collections.deque(ours.map(rows), 0),
        "bare": lambda: collections.deque((bare.run(None, call) for call in calls), 0),
    }
    seconds = interleave(ways, rounds=5, pause=0.05)
    peer = "a loop over ONNX Runtime's run"
    return Row("map, 100,000 rows of the digits model", peer, *seconds.values())


if __name__ == "__main__":
    save("overhead", [one_node(), small_rows()])
