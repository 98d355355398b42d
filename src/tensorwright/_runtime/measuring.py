"""A session's latency, throughput and memory."""

import array
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tensorwright._runtime.runner import Arrays
from tensorwright._runtime.session import Session, core_of
from tensorwright._runtime.tuning.workload import Workload
from tensorwright._tensor import Inputs

_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
_MOST_ROWS = 1 << 17


@dataclass(frozen=True)
class Measurement:
    """What `tensorwright bench` reports."""

    shapes: dict[str, list[int]]
    calls: int
    latency_seconds: dict[str, float]
    calls_per_second: float
    rows_per_second: float | None
    """Through `map`, on copies of the call's rows. `None` if it has none, or they mix."""
    peak_memory_bytes: int | None
    """Of the whole process, where the system tells."""


def measure(
    session: Session,
    inputs: Inputs,
    budget: float,
    pad: Mapping[str, object],
    batchable: bool | None,
) -> Measurement:
    """Spend half of `budget` seconds on single calls, and about half on `map`."""
    call: Arrays = core_of(session).checker.check(inputs)
    session.run(call)
    seconds = array.array("d")
    deadline = time.perf_counter() + budget / 2
    while (start := time.perf_counter()) < deadline or not seconds:
        session.run(call)
        seconds.append(time.perf_counter() - start)
    batcher = core_of(session).batcher(pad, batchable)
    has_rows = any(name in batcher.axis.inputs and call[name].size for name in call)
    rate = None
    if has_rows and not batcher.axis.mixed:
        workload = Workload("throughput", [call], batcher, pad)
        rate = _rows_per_second(session, workload, budget / 2, pad, batchable)
    return Measurement(
        {name: list(value.shape) for name, value in call.items()},
        len(seconds),
        {name: float(np.percentile(seconds, rank)) for name, rank in _PERCENTILES.items()},
        len(seconds) / sum(seconds),
        rate,
        _peak_memory(),
    )


def _rows_per_second(
    session: Session,
    workload: Workload,
    budget: float,
    pad: Mapping[str, object],
    batchable: bool | None,
) -> float:
    """The best rate over doubling numbers of rows, so that one-off compiling does not count."""
    best, count, long_passes = 0.0, 1, 0
    while long_passes < 2:
        rows = workload.sample(count)
        start = time.perf_counter()
        done = sum(1 for _ in session.map(rows, pad, batchable=batchable))
        elapsed = time.perf_counter() - start
        best = max(best, done / elapsed)
        if elapsed > budget / 5 or count == _MOST_ROWS:
            long_passes += 1
        count = min(2 * count, _MOST_ROWS)
    return best


def _peak_memory() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
