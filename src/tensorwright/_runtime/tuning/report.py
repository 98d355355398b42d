"""`Tuning`: what `Session.tune` measured and chose."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Trial:
    """One way to run the model, and how it did."""

    description: str
    seconds: float | None
    """The median time for one call or one row, if it was timed."""
    error: float | None
    """Its largest deviation from the untuned session's answers, relative to their scale."""
    verdict: str
    """`"chosen"`, `"slower"`, or why it was ruled out."""


@dataclass(frozen=True, repr=False)
class Tuning:
    """The outcome of `Session.tune`. It prints as a table."""

    goal: str
    trials: tuple[Trial, ...]
    """Every candidate, starting with the untuned one."""

    @property
    def chosen(self) -> Trial:
        """The trial that the session now uses."""
        return next(trial for trial in self.trials if trial.verdict == "chosen")

    @property
    def speedup(self) -> float:
        """How many times as fast as the untuned session the chosen trial was."""
        return (self.trials[0].seconds or 1) / (self.chosen.seconds or 1)

    def __repr__(self) -> str:
        unit = "ms a call" if self.goal == "latency" else "ms a row"
        rows = [("candidate", unit, "error", "")]
        for trial in self.trials:
            seconds = "" if trial.seconds is None else f"{trial.seconds * 1e3:.4g}"
            error = "" if trial.error is None else f"{trial.error:.1e}"
            rows.append((trial.description, seconds, error, trial.verdict))
        width = max(len(row[0]) for row in rows)
        lines = [f"{a:{width}}  {b:>10}  {c:>8}  {d}".rstrip() for a, b, c, d in rows]
        return "\n".join([*lines, f"Tuned for {self.goal}: {self.speedup:.2f}x the untuned speed."])
