"""What a job that has ended knows about itself, on its way to a `Summary`."""

from typing import NamedTuple

from tensorwright._sources.options import ModelOptions
from tensorwright._tables.categories import described
from tensorwright.batch._processor import Tally
from tensorwright.batch._reading.files import Files
from tensorwright.batch._reading.source import TableSource
from tensorwright.batch._summary import Summary, describe_cuts


class Report(NamedTuple):
    tally: Tally
    resumed: int
    source: TableSource
    files: Files
    parts: int = 0

    def summary(
        self, output: str, errors: str | None, seconds: float, options: ModelOptions
    ) -> Summary:
        tally, columns = self.tally, self.source.columns
        warnings = [*described(tally.unknown, tally.respelt).values()]
        if tally.cut:
            warnings.append(describe_cuts(tally.cut, "--long-text refuse"))
        prompts = options.given.get("prompts")
        if prompts and "defaults" not in options.given and "prompt_name" in columns.unfed:
            warnings.append(
                "No column is called prompt_name, so no row chose a prompt. To give one to all "
                f"rows, add --default prompt_name={next(iter(prompts))}."
            )
        if tally.obstacle:
            warnings.append(
                f"Rows ran singly: {tally.obstacle.replace('batchable=True', '--batchable')}."
            )
        return Summary(
            output=output,
            errors=errors,
            scored=tally.scored,
            bad=tally.bad,
            blank=tally.blank,
            totals=tally.totals,
            resumed=self.resumed,
            titles=self.source.titles,
            parts=self.parts,
            seconds=seconds,
            matched={name: tuple(columns.inputs[name]) for name in columns.matched},
            unknown={column: count for column, (count, _) in tally.unknown.items()},
            respelt={column: count for column, (count, _) in tally.respelt.items()},
            cut=tally.cut,
            ignored=tuple(map(str, self.files.ignored)),
            warnings=tuple(warnings),
        )
