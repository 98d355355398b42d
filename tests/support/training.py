"""Fine-tuning steps that the interoperability checks and the benchmark compare with PyTorch's."""

import numpy as np

import tensorwright as tw
from tensorwright import Float32, Int64, Output
from tests.support.peers import ROOT

TORCH_PEER = ROOT / "tests/support/training_peer.py"


def token_batch(rows, tokens, seed=0):
    rng = np.random.default_rng(seed)
    mask = np.arange(tokens) < rng.integers(tokens // 2, tokens + 1, (rows, 1))
    ids = rng.integers(1000, 20_000, (rows, tokens)) * mask
    return {"ids": ids, "mask": mask.astype(np.int64), "labels": rng.integers(0, 2, rows)}


def variables_of(model):
    weights = model.weights.items()
    return {n: tw.Variable(w, name=n) for n, w in weights if w.dtype is Float32 and w.numpy().ndim}


def text_loss(model, weights, ids, mask, labels):
    """Cross-entropy of a classifier's logits, or of two features of an encoder's first token."""
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": tw.zeros_like(ids)}
    [result, *_] = model({n: inputs[n] for n in model.signature.inputs}, weights=weights).values()
    return tw.mean(tw.nn.cross_entropy(result if result.rank == 2 else result[:, 0, :2], labels))


def trace_text(function):
    def step(ids: Output[Int64], mask: Output[Int64], labels: Output[Int64]):
        return function(ids, mask, labels)

    return tw.trace(step, shapes={"ids": ["n", "tokens"], "mask": ["n", "tokens"], "labels": ["n"]})


def fine_tuning_step(model, rate):
    def step(*batch):
        weights = variables_of(model)
        loss = text_loss(model, weights, *batch)
        tw.train.Adam(rate, weight_decay=0.01).minimize(loss, weights.values())
        return loss

    return trace_text(step)
