"""Which of a file's rows are the table's: the rules for blank rows and totals, in every format."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tensorwright._base.errors import InputError
from tensorwright._tables.chunk import Chunk, as_arrow
from tensorwright.batch._options import BlankRows
from tensorwright.batch._reading.reader import FileChunk, Reader
from tensorwright.batch._reading.totals import has_total_label, is_total


def table_rows(
    reader: Reader, parts: Iterable[FileChunk], rule: BlankRows | None, *, is_resumed: bool
) -> Iterator[FileChunk]:
    """`parts` without a row of totals, and with each blank row skipped or scored, as `rule` says.

    Without a rule, a blank row between other rows is an error. A part is held back only while
    what follows could change it: if it ends in blank rows, or in one that is labelled as a total.
    """
    has_begun = is_resumed
    held: list[FileChunk] = []

    def release(last_row: float) -> Iterator[FileChunk]:
        nonlocal has_begun
        while held:
            part = held.pop(0)
            numbers = _numbers(part)
            first_row = 0 if has_begun else min(numbers, default=last_row)
            has_begun = True
            yield _settled(part, rule, first_row, last_row)

    for part in parts:
        numbers, is_labelled = _numbers(part), has_total_label(part.last)
        if held and not _numbers(held[-1]):
            part = _joined(held.pop(), part)
        if len(numbers) > is_labelled:
            yield from release(np.inf)
        held.append(part)
        if numbers and not is_labelled and max(part.gaps, default=0) < max(numbers):
            yield from release(np.inf)
    filled = [at for at, part in enumerate(held) if _numbers(part)]
    if filled and _ends_in_totals(reader, part := held[filled[-1]]):
        chunk = replace(part.chunk.cut(0, len(part.chunk.numbers) - 1), bad=part.chunk.bad)
        held[filled[-1]] = part._replace(chunk=chunk, totals=1)
    yield from release(max((number for part in held for number in _numbers(part)), default=0))


def _numbers(part: FileChunk) -> list[int]:
    """The numbers of a part's first and last rows, and of its bad ones."""
    numbers = part.chunk.numbers
    ends = numbers if len(numbers) < 2 else numbers[[0, -1]]
    return [*ends.tolist(), *(bad.row for bad in part.chunk.bad)]


def _joined(rowless: FileChunk, part: FileChunk) -> FileChunk:
    return part._replace(gaps=[*rowless.gaps, *part.gaps], blank=rowless.blank + part.blank)


def _ends_in_totals(reader: Reader, part: FileChunk) -> bool:
    last = max(_numbers(part))
    return last in part.chunk.numbers[-1:] and is_total(reader, last, part.last)


def _settled(
    part: FileChunk, rule: BlankRows | None, first_row: float, last_row: float
) -> FileChunk:
    """Only a blank row that has a row after it moves a score when it is dropped."""
    moving = [number for number in part.gaps if number < last_row]
    if rule is None and (between := [number for number in moving if number > first_row]):
        raise InputError(
            f"Row {between[0]} is blank. If it were left out, every later score would move up a "
            "row. Pass --keep COLUMN to tell the rows apart, --blank-rows skip to leave it out, "
            "or --blank-rows score to score it as missing values."
        )
    scored = moving if rule == "score" else []
    chunk = _with_empty_rows(part.chunk, scored) if scored else part.chunk
    return part._replace(chunk=chunk, gaps=(), blank=part.blank + len(part.gaps) - len(scored))


def _with_empty_rows(chunk: Chunk, numbers: Sequence[int]) -> Chunk:
    together = np.append(chunk.numbers, numbers)
    order = np.argsort(together)
    picks = pa.array(order, mask=order >= len(chunk.numbers))
    inputs, kept = (
        {name: as_arrow(cells).take(picks) for name, cells in side.items()}
        for side in (chunk.inputs, chunk.kept)
    )
    return replace(chunk, numbers=together[order], inputs=inputs, kept=kept)
