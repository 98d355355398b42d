"""What OpenVINO's guards cost: a guarded session beside the same model with `exact=False`."""

import sys

import numpy as np

import tensorwright as tw
from benchmarks.harness import interleave, save_table, with_unit
from tests.support import hub
from tests.support.resnet import resnet


def _minilm():
    ids = np.random.default_rng(0).integers(1000, 20000, (1, 64))
    ones = np.ones_like(ids)
    feeds = {"input_ids": ids, "attention_mask": ones, "token_type_ids": 0 * ones}
    return hub.download(hub.MINILM), feeds


def _piper():
    return hub.download(hub.PIPER), hub.piper_request()


def _resnet():
    pixels = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    return resnet(), {"pixels": pixels}


CASES = {
    "MiniLM, 64 tokens": (_minilm, 200),
    "piper, one sentence": (_piper, 50),
    "ResNet-50, one image": (_resnet, 80),
}


def measure(case):
    make, rounds = CASES[case]
    source, feeds = make()
    model = tw.load(source)
    with (
        tw.Session(model, "openvino") as guarded,
        tw.Session(model, "openvino", exact=False) as bare,
    ):
        assert [part.engine for part in guarded.backend] == ["openvino"]
        for ours, theirs in zip(guarded.run(feeds).values(), bare.run(feeds).values(), strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-3)
        ways = {"guarded": lambda: guarded.run(feeds), "bare": lambda: bare.run(feeds)}
        seconds = interleave(ways, rounds)
    cost = seconds["guarded"] / seconds["bare"] - 1
    return [case, *(with_unit(x, "s") for x in seconds.values()), f"{cost:+.0%}"]


if __name__ == "__main__":
    if sys.argv[1:]:  # Only the cases that start with these words, and nothing is saved.
        for name in CASES:
            if name.startswith(tuple(sys.argv[1:])):
                print(measure(name))
    else:
        save_table("guards", [["Case", "Guarded", "`exact=False`", "Cost"], *map(measure, CASES)])
