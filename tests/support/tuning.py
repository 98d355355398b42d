"""Tuning against a clock that the test controls, so that no outcome depends on the machine."""

from types import SimpleNamespace

from tensorwright._runtime.tuning import search
from tensorwright._runtime.tuning.workload import Workload

_REAL_PASS = Workload.pass_on


def set_speeds(monkeypatch, ticks=lambda description: 1.0):
    """Candidates really run, but by the clock an example takes `ticks(candidate)` hundredths."""
    now = [0.0]

    def pass_on(workload, compiled, *options):
        run = _REAL_PASS(workload, compiled, *options)

        def timed(examples):
            now[0] += len(examples) * ticks(str(compiled.choice)) / 100
            return run(examples)

        return timed

    monkeypatch.setattr(Workload, "pass_on", pass_on)
    clock = SimpleNamespace(perf_counter=lambda: now[0], sleep=lambda seconds: None)
    monkeypatch.setattr(search, "time", clock)
