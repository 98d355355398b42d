"""A training step, beside eager PyTorch's. Each side has a process of its own."""

import itertools
import statistics
import time

import numpy as np

import tensorwright as tw
from benchmarks.harness import Row, peak_megabytes, save
from tensorwright import Float32, Int64, Output
from tensorwright._runtime.cpus import default_threads
from tests.support import hub, training
from tests.support.peers import peer

PEER, ROUNDS = "PyTorch, eager", 7


def compare(step, start, batches):
    """The median seconds of a step and the peak megabytes, ours and PyTorch's."""
    ours, theirs = [], []
    with peer("sentence-transformers", training.TORCH_PEER) as torch, tw.Session(step) as trainer:
        torch("use_threads", default_threads())
        torch(*start)
        for turn in range(ROUNDS + 1):
            time.sleep(0.2)  # Lets the other side's threads stop spinning.
            before = time.perf_counter()
            losses = [trainer.run(batch)["output"].item() for batch in batches]
            ours.append(time.perf_counter() - before)
            time.sleep(0.2)
            expected, seconds = torch("steps", batches)
            theirs.append(seconds)
            if not turn:
                np.testing.assert_allclose(losses[:20], expected[:20], atol=1e-3)
        peak = peak_megabytes(torch("status"))
    return *(statistics.median(side[1:]) / len(batches) for side in (ours, theirs)), peak


def minilm():
    step = training.fine_tuning_step(tw.load(hub.download(hub.MINILM)), 2e-5)
    start = "start_fine_tuning", "AutoModel", "sentence-transformers/all-MiniLM-L6-v2", 2e-5
    ours, theirs, peak = compare(step, start, [training.token_batch(16, 64, n) for n in range(3)])
    case = "Fine-tuning MiniLM, 16 rows of 64 tokens"
    return [
        Row(f"{case}: a step", PEER, ours, theirs),
        Row(f"{case}: peak memory", PEER, peak_megabytes(), peak, "MB"),
    ]


def dense():
    rng, shapes = np.random.default_rng(0), itertools.pairwise([64, 128, 64, 10])
    weights = [rng.normal(0, 0.1, s).astype("f4") for shape in shapes for s in (shape, shape[1])]
    variables = [tw.Variable(weight) for weight in weights]

    def step(x: Output[Float32], labels: Output[Int64]) -> Output[Float32]:
        for at in range(0, len(variables), 2):
            x = (tw.nn.relu(x) if at else x) @ variables[at] + variables[at + 1]
        loss = tw.mean(tw.nn.cross_entropy(x, labels))
        tw.train.Adam(1e-3, weight_decay=0.01).minimize(loss, variables)
        return loss

    batches = [
        {"x": rng.normal(size=(32, 64)).astype("f4"), "labels": rng.integers(0, 10, 32)}
        for _ in range(500)
    ]
    model = tw.trace(step, shapes={"x": ["n", 64], "labels": ["n"]})
    ours, theirs, _ = compare(model, ("start_dense", weights, 1e-3), batches)
    return [Row("A dense network of three layers, 32 rows: a step", PEER, ours, theirs)]


if __name__ == "__main__":
    save("training", minilm() + dense())
