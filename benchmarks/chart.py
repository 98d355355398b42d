"""The performance page's summary: a few rows of the results, and the versions measured."""

import json
import platform
from importlib.metadata import version
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.harness import RESULTS, Row

CHART = Path(__file__).parents[1] / "docs" / "performance" / "chart.svg"


HEADLINES = {
    "Scoring a frame with 300 trees": ("trees", "LightGBM", "LightGBM"),
    "Embedding paragraphs with ModernBERT": ("pretrained", "ModernBERT", "sentence-transformers"),
    "The same": ("pretrained", "ModernBERT", "ONNX Runtime"),
    "Finding names in paragraphs": ("pretrained", "Entities", ""),
    "ResNet-18 on one picture": ("convolutions", "ResNet-18, one call, float32", ""),
    "The hub's int8 MiniLM on one text": ("quantized-encoders", "The hub's int8", ""),
    "Generating one sequence at int8": ("generation", "One sequence", "CTranslate2"),
    "Generating 16 sequences at int8": ("generation", "16 sequences", "openvino-genai"),
    "Transcribing with whisper-base at int8": ("generation", "openai/whisper-base", ""),
    "A whole process that embeds one text": ("startup", "MiniLM from a file: second", ""),
    "The same, before the model is cached": ("startup", "MiniLM from a file: first", ""),
}
"""Each bar's label, and its row: the area, and the beginnings of the case and of the peer."""


def _headline(area: str, case: str, peer: str) -> Row:
    rows = (Row(**record) for record in json.loads((RESULTS / f"{area}.json").read_text()))
    return next(row for row in rows if row.case.startswith(case) and row.peer.startswith(peer))


def draw() -> None:
    rows = [_headline(*line) for line in reversed(HEADLINES.values())]
    figure = Figure(figsize=(8, 0.6 + 0.34 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        range(len(rows)),
        [row.advantage - 1 for row in rows],
        left=1,
        color=["#2a7f62" if row.advantage >= 1 else "#b23a48" for row in rows],
    )
    labels = [f"{x}\nagainst {row.peer}" for x, row in zip(reversed(HEADLINES), rows, strict=True)]
    axes.set_yticks(range(len(rows)), labels, size=8)
    axes.bar_label(bars, [f"{row.advantage:.2f}x" for row in rows], padding=3, size=8)
    axes.set_xscale("log", base=2)
    axes.set_xlim(
        min(0.5, *(row.advantage / 1.6 for row in rows)), 1.6 * max(r.advantage for r in rows)
    )
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Tensorwright's advantage over the peer (left of 1x is a loss)")
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tensorwright"}):
        figure.savefig(CHART, metadata={"Date": None})
    (RESULTS / "software.md").write_text(_software() + "\n")


def _software() -> str:
    packages = ", ".join(f"{p} {version(p)}" for p in ("numpy", "onnxruntime", "openvino"))
    return f"{platform.system()}, Python {platform.python_version()}, {packages}."
