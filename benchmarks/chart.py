"""The performance page's summary: a few rows of the results, and the versions measured."""

import json
import platform
from importlib.metadata import version
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.harness import RESULTS, Row

CHART = Path(__file__).parents[1] / "docs" / "performance" / "chart.svg"


HEADLINES = [
    ("raw", "Embedding 500 paragraphs", "sentence-transformers"),
    ("raw", "Embedding 500 paragraphs", "fastembed"),
    ("networks", "MiniLM, 40 tokens", ""),
    ("precision", "Tensorwright int8, in bulk", ""),
    ("networks", "The reranker", ""),
    ("trees", "XGBoost", "XGBoost"),
    ("raw", "Classifying", ""),
    ("training", "Fine-tuning MiniLM", ""),
    ("networks", "ResNet-50", ""),
    ("batch-process", "A million rows", ""),
]
"""The area, and the beginnings of the case and of the peer, of each row that the chart shows."""


def _headline(area: str, case: str, peer: str) -> Row:
    rows = (Row(**record) for record in json.loads((RESULTS / f"{area}.json").read_text()))
    return next(row for row in rows if row.case.startswith(case) and row.peer.startswith(peer))


def draw() -> None:
    rows = [_headline(*line) for line in reversed(HEADLINES)]
    figure = Figure(figsize=(8, 0.6 + 0.34 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        range(len(rows)),
        [row.advantage - 1 for row in rows],
        left=1,
        color=["#2a7f62" if row.advantage >= 1 else "#b23a48" for row in rows],
    )
    axes.set_yticks(range(len(rows)), [f"{row.case}\nagainst {row.peer}" for row in rows], size=8)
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
