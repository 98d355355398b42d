"""Picture models by their hub names, from JPEG files to labels, beside transformers' pipeline.

python -m benchmarks.pictures
"""

import itertools
from pathlib import Path

import tensorwright as tw
from benchmarks.harness import Row, interleave, save
from benchmarks.raw import jpegs
from tests.support.peers import peer

SOURCE = "google/vit-base-patch16-224"


def main(torch):
    files, labels = jpegs(), {}
    with tw.Session(f"hf://{SOURCE}") as session:

        def way(name, classify):
            """The warm-up takes only a few of the photos."""
            calls = itertools.chain([files[:8]], itertools.repeat(files))
            return lambda: labels.update({name: classify(next(calls))})

        ways = {
            "ours": way("ours", lambda x: session.run({"image": x})["label"].tolist()),
            "theirs": way("theirs", lambda x: torch("classify", SOURCE, x)),
        }
        seconds = interleave(ways, rounds=3, pause=0.1)
    assert labels["ours"] == labels["theirs"]
    against = "the transformers pipeline, in batches of 8"
    save("pictures", [Row("ViT-base on 64 JPEGs", against, *seconds.values())])


if __name__ == "__main__":
    with peer("sentence-transformers", Path(__file__).with_name("pictures_peer.py")) as call:
        main(call)
