"""Building and exporting graphs, beside spox."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, interleave, peak_megabytes, save, save_table, with_unit

SHAPE = ("batch", "tokens")


def our_chain(length):
    import tensorwright as tw

    y = x = tw.placeholder(tw.Float32, ["n"], "x")
    for _ in range(length // 2):
        y = tw.tanh(y + x)
    return tw.Model.from_outputs({"y": y}).to_bytes()


def spox_chain(length):
    import spox
    import spox.opset.ai.onnx.v21 as op

    y = x = spox.argument(spox.Tensor(np.float32, ("n",)))
    for _ in range(length // 2):
        y = op.tanh(op.add(y, x))
    return spox.build({"x": x}, {"y": y}).SerializeToString()


def our_wrapper():
    import onnx_ir  # noqa: F401  Imported on first use otherwise, inside the timing.

    import tensorwright as tw

    def wrap(source, target):
        ids, mask = (tw.placeholder(tw.Int64, SHAPE, name) for name in ("ids", "mask"))
        tokens = tw.load(source)((ids, mask, tw.zeros_like(ids)))
        weight = mask.cast(tw.Float32)[..., None]
        mean = tw.sum(tokens["last_hidden_state"] * weight, axis=1) / tw.sum(weight, axis=1)
        embedding = mean / tw.linalg.vector_norm(mean, axis=-1, keepdims=True)
        tw.Model.from_outputs({"embedding": embedding}).save(target)

    return wrap


def spox_wrapper():
    import onnx
    import spox
    import spox.opset.ai.onnx.v21 as op

    def wrap(source, target):
        ids, mask = (spox.argument(spox.Tensor(np.int64, SHAPE)) for _ in range(2))
        tokens = spox.inline(onnx.load(source))(ids, mask, op.mul(ids, op.const(0)))
        weight = op.unsqueeze(op.cast(mask, to=np.float32), op.const([-1]))
        total = partial(op.reduce_sum, axes=op.const([1]), keepdims=0)
        mean = op.div(total(op.mul(tokens["last_hidden_state"], weight)), total(weight))
        embedding = op.div(mean, op.reduce_l2(mean, op.const([-1])))
        onnx.save(spox.build({"ids": ids, "mask": mask}, {"embedding": embedding}), target)

    return wrap


def wrap_once(library, source, target):
    """In a process of its own: the seconds after imports, and the process's peak memory."""
    wrap = {"ours": our_wrapper, "spox": spox_wrapper}[library]()
    start = time.perf_counter()
    wrap(source, target)
    print(json.dumps([time.perf_counter() - start, peak_megabytes()]))


def assert_same_answers(models, feeds):
    import onnxruntime

    results = [onnxruntime.InferenceSession(model).run(None, feeds)[0] for model in models]
    np.testing.assert_allclose(*results, atol=1e-6)


def chain_rows():
    assert_same_answers([our_chain(100), spox_chain(100)], {"x": np.float32([0.5, -1])})
    ways = {
        "short": lambda: [our_chain(10_000) for _ in range(10)],
        "long": partial(our_chain, 100_000),
        "spox": partial(spox_chain, 10_000),
    }
    seconds = interleave(ways, rounds=3)
    short, long = seconds["short"] / 100_000, seconds["long"] / 100_000
    line = ["Build and export, per op", with_unit(short, "s"), with_unit(long, "s")]
    save_table("graphs-length", [["Case", "10,000 ops", "100,000 ops"], line])
    return [Row("Build and export 10,000 ops, per op", "spox", short, seconds["spox"] / 10_000)]


def minilm_rows():
    from tests.support import hub  # Not at the top, where it would add pytest to every peak.

    source, runs = hub.download(hub.MINILM), {"ours": [], "spox": []}
    with tempfile.TemporaryDirectory() as folder:
        targets = {library: Path(folder, f"{library}.onnx") for library in runs}
        for library in [*runs] * 3:
            command = [sys.executable, "-m", "benchmarks.graphs", library, source, targets[library]]
            runs[library].append(json.loads(subprocess.check_output(command)))
        ids = np.array([[101, 7592, 102]])
        assert_same_answers(targets.values(), {"ids": ids, "mask": np.ones_like(ids)})
    seconds, memory = (
        [statistics.median(run[at] for run in runs[name]) for name in runs] for at in (0, 1)
    )
    return [
        Row("Load, wrap and save MiniLM", "spox", *seconds),
        Row("The same, peak memory", "spox", *memory, "MB"),
    ]


if __name__ == "__main__":
    if sys.argv[1:]:
        wrap_once(*sys.argv[1:])
    else:
        save("graphs", chain_rows() + minilm_rows())
