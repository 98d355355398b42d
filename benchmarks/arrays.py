"""The graph that NumPy code exports, beside that of the strict ops and that of ndonnx."""

from functools import partial

import numpy as np
import onnx
import onnxruntime

import tensorwright as tw
import tensorwright.array_api as xp
from benchmarks import arrays_peer
from benchmarks.harness import interleave, save_table, with_unit
from tensorwright import Float32, Int64, Output
from tests.support.peers import peer

SHAPES = {"x": ["n", 16], "seconds": ["n"]}


def as_arrays(x: Output[Float32], seconds: Output[Int64]):
    return arrays_peer.features(xp, xp.asarray(x), xp.asarray(seconds))


def strict(x: Output[Float32], seconds: Output[Int64]):
    filled = tw.where(tw.isnan(x), 0.0, x)
    scaled = tw.clip((filled - tw.mean(filled, axis=0)) / tw.std(filled, axis=0), -3.0, 3.0)
    weekday = ((seconds // 86400 + 3) % 7).to_float32()
    positive = tw.sum((filled > 0).to_float32(), axis=1, keepdims=True)
    return tw.concat([scaled, tw.log(tw.abs(filled) + 1), weekday[:, None], positive], axis=1)


def main():
    with peer("arrays", arrays_peer.__file__) as ndonnx:
        files = {
            "`tensorwright.array_api`": tw.trace(as_arrays, SHAPES).to_bytes(),
            "Strict ops, by hand": tw.trace(strict, SHAPES).to_bytes(),
            "ndonnx": ndonnx("exported_by_ndonnx"),
        }
    rng = np.random.default_rng(0)
    feeds = {
        "x": rng.normal(size=(20_000, 16)).astype("f4"),
        "seconds": rng.integers(0, 2e9, 20_000),
    }
    feeds["x"][::9, ::3] = np.nan
    ways = {
        name: partial(onnxruntime.InferenceSession(data).run, None, feeds)
        for name, data in files.items()
    }
    for way in ways.values():
        np.testing.assert_allclose(way()[0], arrays_peer.features(np, **feeds), atol=1e-3)
    seconds = interleave(ways, 21, 10, pause=0.05)
    nodes = {name: len(onnx.load_from_string(data).graph.node) for name, data in files.items()}
    lines = [[name, str(nodes[name]), with_unit(seconds[name], "s")] for name in files]
    return [["Exported through", "Nodes", "20,000 rows on plain ONNX Runtime"], *lines]


if __name__ == "__main__":
    save_table("arrays", main())
