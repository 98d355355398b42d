"""`Summary`: what became of every row of a job."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tensorwright._base.errors import listing


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What became of every row of a job. Printing it gives the command's own words."""

    output: str
    errors: str | None
    """The file that lists the bad rows, if one was asked for."""
    scored: int
    bad: int
    blank: int
    totals: int
    """The last rows of files that were left out, because they sum the others."""
    resumed: int
    """The rows among `scored` that earlier runs had done."""
    titles: int
    """The lines that were skipped above headers."""
    parts: int
    """The files in the output, if that is a folder."""
    seconds: float
    matched: Mapping[str, tuple[str, ...]]
    """The columns, in order, of each input that is optional or that a pattern feeds."""
    unknown: Mapping[str, int]
    """For each column, the cells that are not among the model's categories."""
    respelt: Mapping[str, int]
    """Likewise, those that were read as the one category that differs only in case or spaces."""
    cut: int
    """The rows whose text was too long for the model, and lost its end."""
    ignored: tuple[str, ...]
    """The files in the input's folders that were left out."""
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        total = counted(self.scored + self.bad + self.blank + self.totals, "row")
        totals = f", {self.totals:,} of totals left out" if self.totals else ""
        yield (
            f"Read {total}: {self.scored:,} scored, {self.bad:,} bad, {self.blank:,} blank{totals}."
        )
        for name, columns in self.matched.items():
            yield f"Input {name!r} took {counted(len(columns), 'column')}: {listing(columns)}."
        if self.titles:
            yield f"Skipped {counted(self.titles, 'line')} above the header."
        if self.ignored:
            yield f"Left out files that are empty or of another kind: {listing(self.ignored)}."
        if self.resumed:
            yield f"Resumed after {counted(self.resumed, 'scored row')}."
        yield from self.warnings
        if self.bad:
            yield f"The bad rows are listed in {self.errors}."
        what = f"{counted(self.parts, 'part')} to {self.output}" if self.parts else self.output
        rate = (self.scored - self.resumed) / self.seconds
        speed = f", at {rate:,.0f} rows a second" if rate >= 10 else ""
        yield f"Wrote {what} in {self.seconds:.1f} s{speed}."


def describe_cuts(rows: int, option: str) -> str:
    return (
        f"Cut the end off {counted(rows, 'text')} that the model cannot take whole. "
        f"With {option}, such a row is bad."
    )


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
