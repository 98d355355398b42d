"""The performance page's summary: the headline rows of every area, and the hardware."""

import json
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.harness import RESULTS, Row

CHART = Path(__file__).parents[1] / "docs" / "performance" / "chart.svg"


def draw() -> None:
    rows = [
        Row(**record)
        for path in sorted(RESULTS.glob("*.json"))
        for record in json.loads(path.read_text())
        if record["headline"]
    ][::-1]
    figure = Figure(figsize=(10, 0.8 + 0.42 * len(rows)), layout="constrained")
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
    (RESULTS / "hardware.md").write_text(_hardware() + "\n")


def _hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    vectors = next((f" with {kind.upper()}" for kind in ("avx512f", "avx2") if kind in text), "")
    packages = ", ".join(f"{p} {version(p)}" for p in ("numpy", "onnxruntime", "openvino"))
    return (
        f"{os.cpu_count()} cores of {name[1] if name else platform.processor()}{vectors}, "
        f"{platform.system()}, Python {platform.python_version()}, {packages}."
    )
