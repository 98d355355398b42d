"""Fuzz the tensor, signature and JSON decoders with atheris, starting from the test vectors.

Usage: $(scripts/environment.sh fuzz) -m fuzz.decoders -max_total_time=600
The corpus and any failing input are kept in build/fuzz/.
"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tensorwright"]):
    import tensorwright as tw

from fuzz.targets import TARGETS, check
from tests.support.wire import vectors

FOLDER = Path("build/fuzz")
JSON_SEEDS = [
    b'[[1.5, "NaN"], [-Infinity, 1e3]]',
    b"[18446744073709551615, 0]",
    b'["a\\u00e9", {"b64": "/w=="}]',
    b'[{"a": [1, 2], "b": {"c": true}}]',
    b"[[], []]",
]


def seeds(kind, variant):
    if kind == "tensor":
        return [bytes.fromhex(vector["proto_hex"]) for vector in vectors(variant)]
    if kind == "json":
        return JSON_SEEDS
    text = tw.Field("text", tw.String, ["n", None, 3], profile="text")
    nested = tw.Field("person", tw.Map, [], fields=[text, tw.Field("age", tw.UInt8)])
    return [tw.Signature([nested], [text], name="predict").to_bytes(variant)]


def main():
    corpus = FOLDER / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for selector, target in enumerate(TARGETS):
        for index, seed in enumerate(seeds(*target)):
            (corpus / f"seed-{selector}-{index}").write_bytes(bytes([selector]) + seed)
    atheris.Setup([*sys.argv, f"-artifact_prefix={FOLDER}/", "-max_len=2048", str(corpus)], check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
