"""What each precision gains in speed, and what it costs in accuracy."""

import re
import tempfile
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from onnxruntime.quantization import quantize_dynamic
from tokenizers import Tokenizer

import tensorwright as tw
from benchmarks import peers
from benchmarks.harness import interleave, save_table, with_unit
from benchmarks.workloads import PAD, padded, paragraphs, real_model, request_for, token_rows
from tensorwright._compiler.kernels.formats import available, choose_format
from tensorwright._compiler.llvm import jit
from tests.compiler.support import PROCESSORS, compiled
from tests.support import hub

CHART = Path(__file__).parents[1] / "docs" / "performance" / "precision.svg"
NATIVE = [x for x in ("float32", "int16", "bfloat16", "int8") if available(x, jit.host()) == x]
BASELINE = "ONNX Runtime float32"


def in_format(path, precision):
    """The first output. A CPU without int8's instruction computes the same bits, slowly."""
    vnni = PROCESSORS["avx512-vnni"]
    run = compiled(path, format_of=partial(choose_format, precision, vnni))
    return lambda feeds: next(iter(run(feeds).values()))


def worst_angle(found, wanted):
    a, b = (np.array(x, float) for x in (found, wanted))
    return (1 - (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).max()


def pooled(run, calls):
    return [run(call)[0].mean(axis=0) for call in calls]


def speeds(rows, ctranslate2):
    """Each way's seconds in bulk, its seconds for one request, and its error."""
    path, int8 = real_model("minilm"), hub.download(hub.MINILM_QUANTIZED)
    sessions = {f"Tensorwright {x}": tw.Session(path, precision=x) for x in NATIVE}
    others = {
        BASELINE: (peers.on_onnxruntime, path),
        "ONNX Runtime int8": (peers.on_onnxruntime, int8),
        "OpenVINO float32": (peers.on_openvino, path),
    }
    if "bfloat16" in NATIVE:
        others["OpenVINO bfloat16"] = partial(peers.on_openvino, precision="bf16"), path
    single = {name: engine(file) for name, (engine, file) in others.items()}
    single |= {
        name: lambda x, s=s: s.run(x)["last_hidden_state"].numpy() for name, s in sessions.items()
    }
    ways = {name: lambda s=s: list(s.map(rows, PAD)) for name, s in sessions.items()}
    ways |= {name: peers.in_streams(*pair, rows) for name, pair in others.items()}
    calls = [padded([row]) for row in rows[:40]]
    means = {name: pooled(run, calls) for name, run in single.items()}
    for precision in ("float32", "int8"):
        name = f"CTranslate2 {precision}"
        ways[name] = partial(ctranslate2, precision, peers.sorted_batches(rows), in_bulk=True)
        means[name] = ctranslate2(precision, [[row] for row in rows[:40]], wants_means=True)
    bulk, request = interleave(ways, 5, pause=0.1), request_for(path)
    one = interleave({name: partial(run, request) for name, run in single.items()}, 11, 10, 0.1)
    return bulk, one, {x: worst_angle(means[x], means[BASELINE]) for x in bulk}


def decoding():
    path = real_model("distilgpt2")
    request = request_for(path)
    ways = {f"Tensorwright {x}": tw.Session(path, precision=x).run for x in NATIVE}
    ways[BASELINE] = peers.on_onnxruntime(path)
    return interleave({name: partial(run, request) for name, run in ways.items()}, 11, 3, 0.1)


def calls_for(name, texts):
    path = real_model(name)
    file = (
        hub.download(hub.MINILM_TOKENIZER) if name == "minilm" else path.with_name("tokenizer.json")
    )
    tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_padding()
    calls, inputs = [], tw.load(path).signature.inputs
    for found in tokenizer.encode_batch(texts):  # A reranker's are pairs.
        ids, types = (np.array([values[:256]]) for values in (found.ids, found.type_ids))
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": types}
        calls.append({key: feeds[key] for key in inputs})
    return calls


def accuracies():
    """Keep a table of each format's error, beside that of ONNX Runtime's dynamic int8."""
    texts = [" ".join(text.split()) for text in paragraphs(1200)]
    sentences = [x for text in texts for x in re.findall(r"[A-Z][^.]{30,200}\.", text)]
    sentences = list(dict.fromkeys(sentences))[:1000]
    pairs = [(query, text) for query in sentences[:10] for text in sentences[100:150]]

    def embeddings(found, wanted):
        return (
            f"{worst_angle(*([x[0].mean(axis=0) for x in side] for side in (found, wanted))):.1e}"
        )

    def labels(found, wanted):
        return f"{np.mean(np.argmax(found, -1) == np.argmax(wanted, -1)):.1%}"

    def best_ten(found, wanted):
        tops = (np.reshape(side, (10, -1)).argsort()[:, -10:] for side in (found, wanted))
        return f"{np.mean([len({*a} & {*b}) for a, b in zip(*tops, strict=True)]) / 10:.0%}"

    lines = [["Model", "Measure", "int16", "int8 and int16", "int8", "ONNX Runtime's int8"]]
    for name, title, measure, given, compare in [
        ("minilm", "MiniLM", "worst 1 - cos of 40 embeddings", texts[:40], embeddings),
        ("bert", "bert-base", "the same", texts[:40], embeddings),
        ("roberta", "roberta-base", "the same", texts[:40], embeddings),
        (
            "distilbert",
            "DistilBERT SST-2",
            f"labels kept, of {len(sentences):,}",
            sentences,
            labels,
        ),
        ("reranker", "The reranker", "top 10 of 50 kept, for 10 queries", pairs, best_ten),
    ]:
        path, calls = real_model(name), calls_for(name, given)
        wanted, cells = list(map(in_format(path, "float32"), calls)), []
        with tempfile.TemporaryDirectory() as folder:
            quantize_dynamic(
                path,
                f"{folder}/int8.onnx",
                ["MatMul", "Gemm"],
                per_channel=True,
                reduce_range="int8" not in NATIVE,
            )
            theirs = peers.on_onnxruntime(f"{folder}/int8.onnx")
        for way in ("int16", "mixed", "int8", None):
            cells.append(compare(list(map(in_format(path, way) if way else theirs, calls)), wanted))
        lines.append([title, measure, *cells])
    save_table("precision-accuracy", lines, text_columns=2)


def draw(points):
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for name, (speed, error) in points.items():
        place = max(error, 1e-12), speed
        axes.plot(*place, "o", color="#2a7f62" if name.startswith("Tensorwright") else "#777777")
        axes.annotate(name, place, (6, -3), textcoords="offset points", size=8)
    axes.set(xscale="log", xlim=(3e-13, 3), xlabel="Error: the worst 1 - cos of 40 embeddings")
    axes.set_ylabel("MiniLM in bulk, against ONNX Runtime at float32")
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tensorwright"}):
        figure.savefig(CHART, metadata={"Date": None})


def main():
    accuracies()
    with peers.ctranslate2() as ctranslate2:
        bulk, one, errors = speeds(token_rows(paragraphs())[:300], ctranslate2)
    draw({x: (bulk[BASELINE] / bulk[x], errors[x]) for x in bulk})
    columns = {
        "MiniLM, 300 paragraphs": bulk,
        "MiniLM, 40 tokens": one,
        "DistilGPT2, a token": decoding(),
    }
    lines = [
        [way, *(with_unit(x[way], "s") if way in x else "" for x in columns.values())]
        for way in bulk
    ]
    save_table("precision", [["Engine and precision", *columns], *lines])


if __name__ == "__main__":
    main()
