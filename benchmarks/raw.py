"""From raw text and JPEG files to results, beside the libraries that people use for that."""

import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

import tensorwright as tw
from benchmarks.harness import Row, interleave, save
from benchmarks.workloads import EMBEDDER, fastembed_folder, paragraphs
from tests.support import hub
from tests.support.peers import peer

PEER = Path(__file__).with_name("raw_peer.py")
ROUNDS = 3


def text(torch):
    texts = paragraphs()
    with (
        tempfile.TemporaryDirectory() as scratch,
        peer("fastembed", PEER) as fastembed,
        tw.Session(EMBEDDER) as raw,
    ):
        folder = fastembed_folder(Path(scratch))
        ways = {
            "ours": lambda: raw.run({"text": texts})["embedding"].numpy()[:8],
            "fastembed": lambda: fastembed("fastembed", folder, texts),
            "sentence-transformers": lambda: torch("sentence_transformers", texts),
        }
        seconds = interleave(ways, ROUNDS, pause=0.1)
        expected = ways.pop("ours")()
        for way in ways.values():
            np.testing.assert_allclose(way(), expected, atol=1e-4, rtol=0)
    case = "Embedding 500 paragraphs"
    return [Row(case, name, seconds["ours"], seconds[name]) for name in ways]


def jpegs(count=64):
    files = []
    for turn in range(count):
        pixels = np.roll(load_sample_images().images[turn % 2], 9 * turn, axis=1)
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(file.getvalue())
    return files


def pictures(torch):
    files = jpegs()
    with tw.Session(hub.exported("resnet").parent) as session:
        ways = {
            "ours": lambda: session.run({"image": files})["label"].tolist(),
            "theirs": lambda: torch("classify", files),
        }
        seconds = interleave(ways, ROUNDS, pause=0.1)
        assert ways["ours"]() == ways["theirs"]()
    return [Row("Classifying 64 JPEGs", "the transformers pipeline", *seconds.values())]


if __name__ == "__main__":
    with peer("sentence-transformers", PEER) as call:
        save("raw", text(call) + pictures(call))
