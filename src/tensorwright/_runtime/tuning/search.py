"""The race between candidates: check their answers, time them in turns, and drop the slow."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tensorwright._base.errors import Error
from tensorwright._runtime.agreement import error_by, first_disagreement
from tensorwright._runtime.programs import Choice, Compiled, SessionPrograms
from tensorwright._runtime.runner import Arrays
from tensorwright._runtime.tolerance import Tolerance
from tensorwright._runtime.tuning.cache import TuningCache
from tensorwright._runtime.tuning.candidates import BATCH_SCALES, candidate_choices
from tensorwright._runtime.tuning.report import Trial, Tuning
from tensorwright._runtime.tuning.workload import Pass, Workload

# Shares of the time budget: one timed pass, and the point after which no candidate is started.
_PASS_SHARE = {"latency": 1 / 300, "throughput": 1 / 60}
_ADMISSION_SHARE = 0.7
_MOST_PASS_EXAMPLES = 20_000
_MOST_ROUNDS = 15
# A candidate this many times slower than the best is dropped, and its memory freed.
_DROP_RATIO = 1.6
# Timing is noisy, so the untuned choice stays unless another beats it by this much.
_MARGIN = 1.01
# Long enough for one engine's idle threads to stop spinning before another is timed.
_SETTLE_SECONDS = 0.02


@dataclass
class _Candidate:
    choice: Choice
    verdict: str = "slower"
    compiled: Compiled | None = None
    """Set for as long as it is in the race."""
    run: Pass | None = None
    error: float | None = None
    times: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    def leave(self, verdict: str) -> None:
        self.verdict, self.compiled, self.run = verdict, None, None


def tune(
    programs: SessionPrograms,
    cache: TuningCache,
    workload: Workload,
    budget: float,
    tolerance: Tolerance | None,
) -> Tuning:
    """Race the candidates. `programs` adopt the winner, and the cache keeps it for later ones."""
    goal = workload.goal
    race = _Race(programs, workload, budget, tolerance)
    race.run()
    winner = race.best(lossy=True)
    cache.remember(goal, race.best(lossy=False).choice, None)
    if tolerance:
        cache.remember(goal, winner.choice, tolerance.metric)
    assert winner.compiled
    programs.adopt(goal, replace(winner.compiled, choice=winner.choice))
    winner.verdict = "chosen"
    trials = (
        Trial(str(one.choice), one.seconds if one.times else None, one.error, one.verdict)
        for one in race.candidates
    )
    return Tuning(goal, tuple(trials))


class _Race:
    def __init__(
        self,
        programs: SessionPrograms,
        workload: Workload,
        budget: float,
        tolerance: Tolerance | None,
    ) -> None:
        self._start = time.perf_counter()
        self._programs, self._workload, self._goal = programs, workload, workload.goal
        self._budget, self._tolerance = budget, tolerance
        self._names = tuple(programs.model.signature.outputs)
        untuned = programs.compile(programs.default(self._goal))
        choices = candidate_choices(programs, self._goal, untuned, lossy=tolerance is not None)
        self.candidates = [_Candidate(choice) for choice in choices]
        default = self.candidates[0]
        default.compiled, default.error = untuned, 0.0
        default.run = workload.pass_on(default.compiled, 1.0, 0.0)
        self._sample = self._size_sample(default.run)
        # A tolerance is a promise about all the examples, not only those that are timed.
        is_partial = tolerance is None and len(self._sample) < len(workload.examples)
        self._checked = self._sample if is_partial else workload.examples
        self._expected = default.run(self._checked)

    def run(self) -> None:
        self._time(self.candidates[0])
        for candidate in self.candidates[1:]:
            self._admit(candidate, None)
        if self._goal == "throughput":
            self._round()
            leader = self.best(lossy=True)
            for scale in BATCH_SCALES:
                self.candidates.append(_Candidate(replace(leader.choice, batch_scale=scale)))
                self._admit(self.candidates[-1], leader.compiled)
        for _ in range(_MOST_ROUNDS):
            if len(self._running()) < 2 or not self._round():
                break

    def best(self, *, lossy: bool) -> _Candidate:
        """The fastest candidate still in the race, among the exact ones unless `lossy`."""
        default = self.candidates[0]
        allowed = (one for one in self._running() if lossy or not self._is_lossy(one))
        return min(allowed, key=lambda one: one.seconds * (1 if one is default else _MARGIN))

    def _is_lossy(self, candidate: _Candidate) -> bool:
        return candidate.choice.precision != self._programs.options.precision

    def _left(self, share: float = 1.0) -> float:
        return self._start + self._budget * share - time.perf_counter()

    def _running(self) -> list[_Candidate]:
        return [candidate for candidate in self.candidates if candidate.compiled]

    def _size_sample(self, run: Pass) -> list[Arrays]:
        """Enough examples for a pass to take its share of the budget."""
        run(self._workload.sample(1))
        wanted, count = self._budget * _PASS_SHARE[self._goal], 1
        while True:
            sample = self._workload.sample(count)
            seconds = _timed(run, sample)
            if seconds > wanted / 2 or count >= _MOST_PASS_EXAMPLES:
                return sample
            count = min(int(count * min(wanted / seconds, 8)), _MOST_PASS_EXAMPLES)

    def _admit(self, candidate: _Candidate, compiled: Compiled | None) -> None:
        if self._left(1.0 if compiled else _ADMISSION_SHARE) <= 0:
            return candidate.leave("not tried: out of time")
        lossy = self._is_lossy(candidate)
        tolerance, metric = (lossy and self._tolerance) or Tolerance(0.0)
        try:
            candidate.compiled = compiled or self._programs.compile(candidate.choice)
            candidate.run = self._workload.pass_on(
                candidate.compiled, candidate.choice.batch_scale, tolerance
            )
            pairs = list(zip(self._expected, candidate.run(self._checked), strict=True))
        except Error as error:
            return candidate.leave(f"cannot run: {str(error).splitlines()[0]:.120}")
        outputs = (zip(*side, strict=True) for side in zip(*pairs, strict=True))
        candidate.error = max(map(partial(error_by, metric), *outputs))
        if lossy and candidate.error > tolerance:
            return candidate.leave(f"refused: its error exceeds the tolerance of {tolerance:g}")
        if lossy:
            candidate.choice = replace(candidate.choice, error=candidate.error)
        differences = (first_disagreement(self._names, *pair) for pair in pairs)
        if not lossy and (difference := next(filter(None, differences), None)):
            return candidate.leave(f"refused: {difference}")
        self._time(candidate)
        if candidate.seconds > _DROP_RATIO * self.best(lossy=False).seconds:
            self._time(candidate)  # One slow pass may be noise.
        return self._drop_slow()

    def _round(self) -> bool:
        """Time every candidate once more, if the budget allows."""
        running = self._running()
        cost = sum(one.seconds * len(self._sample) + _SETTLE_SECONDS for one in running)
        if cost > self._left():
            return False
        for candidate in running:
            self._time(candidate)
        self._drop_slow()
        return True

    def _time(self, candidate: _Candidate) -> None:
        assert candidate.run
        time.sleep(_SETTLE_SECONDS)
        candidate.times.append(_timed(candidate.run, self._sample) / len(self._sample))

    def _drop_slow(self) -> None:
        # The best exact candidate always stays: sessions without a tolerance will use it.
        limits = {lossy: _DROP_RATIO * self.best(lossy=lossy).seconds for lossy in (False, True)}
        for candidate in self._running():
            limit = limits[self._is_lossy(candidate)]
            if len(candidate.times) > 1 and min(candidate.times) > limit:
                candidate.leave("slower")


def _timed(run: Pass, sample: Sequence[Arrays]) -> float:
    start = time.perf_counter()
    run(sample)
    return time.perf_counter() - start
