"""The race between candidates: check their answers, time them in turns, and drop the slow."""

import dataclasses
import statistics
import time
from collections.abc import Sequence

from tensorwright._base.errors import Error, ModelError
from tensorwright._runtime.agreement import deviation, first_disagreement
from tensorwright._runtime.choice import Choice, Goal
from tensorwright._runtime.compiled import Compiled, Target
from tensorwright._runtime.programs import SessionPrograms
from tensorwright._runtime.runner import Arrays
from tensorwright._runtime.tuning.candidates import BATCH_SCALES, candidates
from tensorwright._runtime.tuning.report import Trial, Tuning
from tensorwright._runtime.tuning.variants import Rewrites
from tensorwright._runtime.tuning.workload import Pass, Workload

# Shares of the time budget: one timed pass, and the point after which no candidate is started.
_PASS_SHARE = {"latency": 1 / 300, "throughput": 1 / 60}
_ADMISSION_SHARE = 0.7
# A rewrite that finds nothing can take long over it, and must leave time for the others.
_REWRITE_SHARE = 0.3
_MOST_PASS_EXAMPLES = 20_000
_MOST_CALIBRATION_CALLS = 32
_MOST_ROUNDS = 15
# A candidate this many times slower than the best is dropped, and its memory freed.
_HOPELESS = 1.6
# Timing is noisy, so the untuned choice stays unless another beats it by this much.
_MARGIN = 1.01
# Long enough for one engine's idle threads to stop spinning before another is timed.
_SETTLE_SECONDS = 0.02


@dataclasses.dataclass
class _Entrant:
    choice: Choice
    verdict: str = "slower"
    compiled: Compiled | None = None
    """Set for as long as it is in the race."""
    run: Pass | None = None
    error: float | None = None
    times: list[float] = dataclasses.field(default_factory=list)

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    def leave(self, verdict: str) -> None:
        self.verdict, self.compiled, self.run = verdict, None, None


def tune(
    programs: SessionPrograms,
    workload: Workload,
    goal: Goal,
    budget: float,
    tolerance: float | None,
) -> Tuning:
    """Race the candidates, then switch the programs to the winner and cache the choice."""
    race = _Race(programs.target, workload, goal, budget, tolerance)
    race.run()
    winner = race.best(lossy=True)
    winners = {False: race.best(lossy=False)} | ({} if tolerance is None else {True: winner})
    for lossy, entrant in winners.items():
        rewritten = race.rewritten_bytes(entrant.choice)
        programs.cache.remember(goal, entrant.choice, _cost(entrant), rewritten, lossy=lossy)
    assert winner.compiled
    tuned = dataclasses.replace(winner.compiled, choice=winner.choice, tuned=True)
    programs.adopt(goal, dataclasses.replace(tuned, error=_cost(winner)))
    winner.verdict = "chosen"
    trials = (
        Trial(str(one.choice), one.seconds if one.times else None, one.error, one.verdict)
        for one in race.entrants
    )
    return Tuning(goal, tuple(trials))


def _cost(entrant: _Entrant) -> float:
    return 0.0 if entrant.choice.precision == "exact" else entrant.error or 0.0


class _Race:
    def __init__(
        self, target: Target, workload: Workload, goal: Goal, budget: float, tolerance: float | None
    ) -> None:
        self._start = time.perf_counter()
        self._target, self._workload, self._goal = target, workload, goal
        self._budget, self._tolerance = budget, tolerance
        # Calibrating on every other call leaves the rest to show an honest error.
        self._rewrites = Rewrites(target.model, workload.calls[::2][:_MOST_CALIBRATION_CALLS])
        self._names = tuple(target.model.signature.outputs)
        choices = candidates(target, goal, lossy=tolerance is not None)
        self.entrants = [_Entrant(choice) for choice in choices]
        default = self.entrants[0]
        default.compiled, default.error = target.compile(default.choice), 0.0
        default.run = workload.pass_on(default.compiled, 1.0, 0.0)
        self._sample = self._size_sample(default.run)
        # A tolerance is a promise about all the examples, not only those that are timed.
        partial = tolerance is None and len(self._sample) < len(workload.examples)
        self._checked = self._sample if partial else workload.examples
        self._expected = default.run(self._checked)

    def run(self) -> None:
        self._time(self.entrants[0])
        for entrant in self.entrants[1:]:
            self._admit(entrant, None)
        if self._goal == "throughput":
            self._round()
            leader = self.best(lossy=True)
            for scale in BATCH_SCALES:
                self.entrants.append(
                    _Entrant(dataclasses.replace(leader.choice, batch_scale=scale))
                )
                self._admit(self.entrants[-1], leader.compiled)
        for _ in range(_MOST_ROUNDS):
            if len(self._running()) < 2 or not self._round():
                break

    def best(self, *, lossy: bool) -> _Entrant:
        """The fastest entrant still in the race, among the exact ones unless `lossy`."""
        default = self.entrants[0]
        allowed = (one for one in self._running() if lossy or one.choice.precision == "exact")
        return min(allowed, key=lambda one: one.seconds * (1 if one is default else _MARGIN))

    def rewritten_bytes(self, choice: Choice) -> bytes | None:
        return self._rewrites.apply(choice.rewrites, 0).to_bytes() if choice.rewrites else None

    def _left(self, share: float = 1.0) -> float:
        return self._start + self._budget * share - time.perf_counter()

    def _running(self) -> list[_Entrant]:
        return [entrant for entrant in self.entrants if entrant.compiled]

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

    def _admit(self, entrant: _Entrant, compiled: Compiled | None) -> None:
        if self._left(1.0 if compiled else _ADMISSION_SHARE) <= 0:
            return entrant.leave("not tried: out of time")
        lossy = entrant.choice.precision != "exact"
        tolerance = (self._tolerance or 0.0) if lossy else 0.0
        try:
            entrant.compiled = compiled or self._compile(entrant.choice)
            entrant.run = self._workload.pass_on(
                entrant.compiled, entrant.choice.batch_scale, tolerance
            )
            pairs = list(zip(self._expected, entrant.run(self._checked), strict=True))
        except Error as error:
            return entrant.leave(f"cannot run: {str(error).splitlines()[0]:.120}")
        entrant.error = max(max(map(deviation, *pair)) for pair in pairs)
        if lossy and entrant.error > tolerance:
            return entrant.leave(f"refused: its error exceeds the tolerance of {tolerance:g}")
        differences = (first_disagreement(self._names, *pair) for pair in pairs)
        if not lossy and (difference := next(filter(None, differences), None)):
            return entrant.leave(f"refused: {difference}")
        self._time(entrant)
        if entrant.seconds > _HOPELESS * self.best(lossy=False).seconds:
            self._time(entrant)  # One slow pass may be noise.
        return self._drop_hopeless()

    def _compile(self, choice: Choice) -> Compiled:
        seconds = min(self._left(), self._budget * _REWRITE_SHARE)
        source = self._rewrites.apply(choice.rewrites, seconds)
        compiled = self._target.compile(choice, source._ir)
        engines = {part.engine for part in compiled.program.parts}
        if choice.engine != self.entrants[0].choice.engine and choice.engine not in engines:
            raise ModelError(f"the plan gives {choice.engine} no part of the model")
        return compiled

    def _round(self) -> bool:
        """Time every entrant once more, if the budget allows."""
        running = self._running()
        cost = sum(one.seconds * len(self._sample) + _SETTLE_SECONDS for one in running)
        if cost > self._left():
            return False
        for entrant in running:
            self._time(entrant)
        self._drop_hopeless()
        return True

    def _time(self, entrant: _Entrant) -> None:
        assert entrant.run
        time.sleep(_SETTLE_SECONDS)
        entrant.times.append(_timed(entrant.run, self._sample) / len(self._sample))

    def _drop_hopeless(self) -> None:
        # The best exact entrant always stays: sessions without a tolerance will use it.
        limits = {lossy: _HOPELESS * self.best(lossy=lossy).seconds for lossy in (False, True)}
        for entrant in self._running():
            limit = limits[entrant.choice.precision != "exact"]
            if len(entrant.times) > 1 and min(entrant.times) > limit:
                entrant.leave("slower")


def _timed(run: Pass, sample: Sequence[Arrays]) -> float:
    start = time.perf_counter()
    run(sample)
    return time.perf_counter() - start
