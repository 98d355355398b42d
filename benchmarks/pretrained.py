"""Hub models from raw text to answers, beside their own libraries and exports on the engines.

`python -m benchmarks.pretrained [PART...]` measures some of the `PARTS`, and keeps the other rows.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import tensorwright as tw
from benchmarks.harness import RESULTS, Row, interleave, peak_megabytes, save, save_table, with_unit
from benchmarks.workloads import paragraphs
from tests.support import hub
from tests.support.peers import peer

PEER = Path(__file__).with_name("raw_peer.py")
ROUNDS = 3
LONG = 4096
MPNET, MODERNBERT = "sentence-transformers/all-mpnet-base-v2", "answerdotai/ModernBERT-base"
TAGGER, DECODER = "dslim/bert-base-NER", "HuggingFaceTB/SmolLM2-135M-Instruct"


def embedder(source, **options):
    return tw.pretrained(f"hf://{source}", "embedding", pooling="mean", **options)


def tokenizer_of(source, longest):
    tokenizer = Tokenizer.from_file(hub.download(f"{source}/tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(longest)
    return tokenizer


def directions(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def on_export(engine, path, tokenizer, texts):
    """Tokenizes, and runs batches of like length on one single-threaded stream for each core."""
    from concurrent.futures import ThreadPoolExecutor
    from queue import SimpleQueue

    from benchmarks.peers import THREADS, sorted_batches

    streams = SimpleQueue()
    for _ in range(THREADS):
        streams.put(engine(path, 1))

    def means(batch):
        ids = np.zeros((len(batch), len(batch[-1]["input_ids"])), np.int64)
        mask = np.zeros_like(ids)
        for at, row in enumerate(batch):
            ids[at, : len(row["input_ids"])], mask[at, : len(row["input_ids"])] = (
                row["input_ids"],
                1,
            )
        stream = streams.get()
        totals = (stream({"input_ids": ids, "attention_mask": mask}) * mask[..., None]).sum(axis=1)
        streams.put(stream)
        return {row["at"]: total for row, total in zip(batch, totals, strict=True)}

    def run():
        encoded = enumerate(tokenizer.encode_batch_fast(texts))
        batches = sorted_batches([{"at": at, "input_ids": x.ids} for at, x in encoded])
        with ThreadPoolExecutor(THREADS) as pool:
            found = {at: x for part in pool.map(means, batches) for at, x in part.items()}
        return np.stack([found[at] for at in range(len(texts))])

    means([{"at": 0, "input_ids": [0, 2]}])  # OpenVINO deadlocks if its first calls come at once.
    return run


def raced(case, ways, check):
    """The rows for `ways`, whose last answers `check` compares with ours."""
    answers = {}

    def keeping(name):
        answers[name] = ways[name]()

    seconds = interleave({name: partial(keeping, name) for name in ways}, ROUNDS, pause=0.1)
    peers = [name for name in ways if name != "ours"]
    for name in peers:
        check(answers["ours"], answers[name])
    return [Row(case, name, seconds["ours"], seconds[name]) for name in peers]


def same_directions(ours, theirs):
    np.testing.assert_allclose(directions(ours), directions(np.array(theirs)), atol=1e-4, rtol=0)


def embedding(title, source, export, longest):
    from benchmarks.peers import on_onnxruntime, on_openvino

    texts, path, tokenizer = paragraphs(100), hub.exported(export), tokenizer_of(source, longest)
    with tw.Session(embedder(source)) as session, peer("sentence-transformers", PEER) as torch:
        ways = {
            "ours": lambda: session.run({"text": texts})["embedding"].numpy(),
            "ONNX Runtime": on_export(on_onnxruntime, path, tokenizer, texts),
            "OpenVINO": on_export(on_openvino, path, tokenizer, texts),
            "sentence-transformers": lambda: torch("embed", source, texts),
        }
        return raced(f"{title}, 100 paragraphs", ways, same_directions)


def entities():
    texts = paragraphs(200)

    def ours():
        rows = session.map((text,) for text in texts)
        return [[*zip(x["start"].tolist(), x["end"].tolist(), strict=True)] for x in rows]

    def same_spans(ours, theirs):
        assert ours == theirs

    with tw.Session(f"hf://{TAGGER}") as session, peer("sentence-transformers", PEER) as torch:
        ways = {"ours": ours, "the transformers pipeline": lambda: torch("spans", TAGGER, texts)}
        return raced("Entities in 200 paragraphs", ways, same_spans)


def in_own_process(*arguments):
    command = [sys.executable, "-m", "benchmarks.pretrained", "--child", *arguments]
    with tempfile.TemporaryDirectory() as cache:  # A first start takes the most memory.
        environment = os.environ | {"TENSORWRIGHT_CACHE": cache}
        return json.loads(subprocess.check_output(command, env=environment))


def long_text():
    ours, theirs = (in_own_process("long_text_on", x) for x in ("ours", "onnxruntime"))
    same_directions(np.array([ours["vector"]]), [theirs["vector"]])
    case = f"ModernBERT-base, {LONG:,} tokens"
    return [
        Row(case, "ONNX Runtime", ours["seconds"], theirs["seconds"]),
        Row(f"{case}: peak memory", "ONNX Runtime", ours["peak"], theirs["peak"], "MB"),
    ]


def long_text_on(engine):
    text = "\n\n".join(paragraphs(200))
    if engine == "ours":
        session = tw.Session(embedder(MODERNBERT, max_length=LONG))

        def run():
            return session.run({"text": [text]})["embedding"].numpy()[0]
    else:
        import onnxruntime

        session = onnxruntime.InferenceSession(hub.exported("modernbert"))
        tokenizer = tokenizer_of(MODERNBERT, LONG)

        def run():
            ids = np.array([tokenizer.encode(text).ids])
            feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
            return session.run(None, feeds)[0][0].mean(axis=0)

    seconds = []
    for _ in range(2):
        start, vector = time.perf_counter(), run()
        seconds.append(time.perf_counter() - start)
    return {"seconds": min(seconds), "peak": peak_megabytes(), "vector": vector.tolist()}


def opening():
    lines = [
        [x.partition("/")[2], *(with_unit(size, "MB") for size in in_own_process("opened", x))]
        for x in (MPNET, MODERNBERT, DECODER)
    ]
    save_table("pretrained-memory", [["Model", "Its weights in float32", "Peak memory"], *lines])
    return []


def opened(source):
    model = embedder(source)
    with tw.Session(model) as session:
        session.run({"text": ["A quiet film."]})
        peak = peak_megabytes()
    return sum(x.numpy().nbytes for x in model.weights.values()) / 2**20, peak


PARTS = {
    "mpnet": partial(embedding, "all-mpnet-base-v2", MPNET, "mpnet", 384),
    "modernbert": partial(embedding, "ModernBERT-base", MODERNBERT, "modernbert", 8192),
    "long": long_text,
    "entities": entities,
    "opening": opening,
}


def main(parts):
    file = RESULTS / "pretrained.json"
    earlier = (
        [Row(**row) for row in json.loads(file.read_text())] if parts and file.exists() else []
    )
    measured = [row for part in parts or PARTS for row in PARTS[part]()]
    save("pretrained", [*{(row.case, row.peer): row for row in earlier + measured}.values()])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(globals()[sys.argv[2]](sys.argv[3])))
    else:
        main(sys.argv[1:])
