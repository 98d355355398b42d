"""`python -m benchmarks [AREA...]`: run the benchmarks, and redraw the performance page's chart."""

import subprocess
import sys

from benchmarks.chart import draw

AREAS = (
    "networks",
    "convolutions",
    "regions",
    "precision",
    "quantized",
    "generation",
    "trees",
    "raw",
    "streaming",
    "pretrained",
    "pictures",
    "training",
    "startup",
    "opening",
    "overhead",
    "graphs",
    "arrays",
    "wire",
    "guards",
    "fused",
    "serving",
    "embeddings",
    "batch",
    "workbooks",
)


def main(areas: list[str]) -> None:
    if unknown := set(areas) - {*AREAS, "chart"}:
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join(AREAS)}, or chart.")
    for area in [area for area in AREAS if area in areas or not areas]:
        print(f"\n== {area}", flush=True)
        # A process each, so that no benchmark inherits another's threads or memory.
        subprocess.run([sys.executable, "-m", f"benchmarks.{area}"], check=True)
    draw()


main(sys.argv[1:])
