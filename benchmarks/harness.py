"""What the benchmarks share: interleaved timing, and tables saved for the performance page."""

import json
import os
import re
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
_VECTORS = ("avx2", "avx512f", "avx512_vnni", "avx512_bf16")


@dataclass(frozen=True)
class Row:
    """One figure of ours beside a peer's, from the same run."""

    case: str
    peer: str
    ours: float
    theirs: float
    unit: str = "s"
    """Seconds ("s") or any other unit. Less is better unless it ends in "/s"."""

    @property
    def advantage(self) -> float:
        """How many times better we are. Below 1, we lose."""
        return self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours


def interleave(
    ways: Mapping[str, Callable[[], object]], rounds: int = 7, calls: int = 1, pause: float = 0.0
) -> dict[str, float]:
    """The median seconds a call of each way, warmed up and then timed in rotating order.

    `pause` lets one engine's spinning threads go to sleep before the next is timed.
    """
    for way in ways.values():
        way()
    names = list(ways)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            way = ways[name]
            time.sleep(pause)
            start = time.perf_counter()
            for _ in range(calls):
                way()
            seconds[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(samples) for name, samples in seconds.items()}


def peak_megabytes(status: str = "") -> float:
    """A process's peak resident memory, from its /proc status. By default it is this process's.

    Unlike `getrusage`, it does not inherit the parent's.
    """
    status = status or Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def table(rows: list[Row]) -> str:
    """The rows as a Markdown table."""
    lines = [["Case", "Peer", "Tensorwright", "Peer's figure", "Advantage"]]
    for row in rows:
        ours, theirs = (with_unit(value, row.unit) for value in (row.ours, row.theirs))
        verdict = f"{row.advantage:.2f}x" + (" (a loss)" if row.advantage < 0.995 else "")
        lines.append([row.case, row.peer, ours, theirs, verdict])
    return _markdown(lines, text_columns=2)


def save(name: str, rows: list[Row]) -> None:
    """Keep a comparison with peers as a table, and as `results/NAME.json` for the chart."""
    _keep(name, table(rows))
    (RESULTS / f"{name}.json").write_text(
        json.dumps([asdict(row) for row in rows], indent=1) + "\n"
    )


def save_table(name: str, lines: list[list[str]], text_columns: int = 1) -> None:
    """Keep measurements that have no peer: a line of headings, and then the rows' cells."""
    _keep(name, _markdown(lines, text_columns))


def _markdown(lines: list[list[str]], text_columns: int) -> str:
    headings, *rows = (f"| {' | '.join(cells)} |" for cells in lines)
    rule = "|---" * text_columns + "|--:" * (len(lines[0]) - text_columns) + "|"
    return "\n".join([headings, rule, *rows])


def _keep(name: str, text: str) -> None:
    """A page shows the table with the line `--8<-- "benchmarks/results/NAME.md"`."""
    print(text)
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.md").write_text(f"{text}\n\nMeasured on {_processor()}.\n")


def _processor() -> str:
    # Imported late, so that it adds nothing to the memory of a peer's process.
    from tensorwright._compiler.llvm import jit

    host, cpuinfo = jit.host(), Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    kinds = [kind.upper() for kind in _VECTORS if host.has(kind.replace("_", ""))]
    vectors = f" with {', '.join(kinds)}" if kinds else ""
    return f"{os.cpu_count()} cores of {name[1] if name else 'a CPU'} ({host.name}){vectors}"


def with_unit(value: float, unit: str) -> str:
    """A figure as the tables show it. Seconds are scaled to "ms" or "us"."""
    if unit == "s":
        scale, unit = next(
            (step for step in ((1, "s"), (1e3, "ms")) if value * step[0] >= 1), (1e6, "us")
        )
        value *= scale
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"
