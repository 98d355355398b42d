"""Streaming single examples through a batcher, a bounded window at a time."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error, RunError, with_context
from tensorwright._runtime.batching.batcher import Batcher, Outcome
from tensorwright._runtime.batching.intake import Intake
from tensorwright._runtime.batching.pace import Pace
from tensorwright._tensor import Inputs, Tensor
from tensorwright._tensor.tensor import TYPED_CLASSES

R = TypeVar("R")
_new = object.__new__
_WINDOW_BYTES = 64 << 20


class _Window(NamedTuple):
    """Consecutive rows that are being computed."""

    first: int
    positions: list[list[int]]
    """For each block, where its rows stand in the window."""
    outcomes: Callable[[], list[Outcome]]


def map_rows(
    batcher: Batcher, rows: Iterable[Inputs], outputs: Sequence[str]
) -> Iterator[dict[str, Tensor[Any]]]:
    """Each row's results, in order. A model that mixes rows is refused before any is read."""
    batcher.axis.refuse_mixing(outputs)
    return _stream(batcher, rows, outputs)


def _stream(
    batcher: Batcher, rows: Iterable[Inputs], outputs: Sequence[str]
) -> Iterator[dict[str, Tensor[Any]]]:
    """One window is read while the one before it runs."""
    cancellation = Cancellation()
    intake = Intake(batcher, iter(rows))

    pace = Pace(_WINDOW_BYTES, is_size_known=batcher.knows_output_sizes)

    def measured(outcomes: list[Outcome]) -> list[Outcome]:
        pace.learn(sum(x.stop - x.start for x in outcomes), sum(x.nbytes for x in outcomes))
        return outcomes

    def start() -> _Window:
        first, groups = intake.count, intake.read_window(pace.next_rows())
        wait = batcher.start([group.block() for group in groups], outputs, cancellation)
        return _Window(first, [group.positions for group in groups], lambda: measured(wait()))

    try:
        window = start()
        while intake.ending is None:
            following = start()
            yield from _results(batcher, window, outputs)
            window = following
        yield from _results(batcher, window, outputs)
        if not isinstance(intake.ending, StopIteration):
            raise intake.ending
    finally:
        cancellation.cancel(RunError("The results of map are no longer wanted."))


def with_progress(results: Iterator[R], rows: Iterable[object]) -> Iterator[R]:
    """Pass results on while a bar on standard error counts them."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        yield from bar.track(results, operator.length_hint(rows) or None, description="Rows")


def _results(
    batcher: Batcher, window: _Window, outputs: Sequence[str]
) -> Iterator[dict[str, Tensor[Any]]]:
    size = sum(map(len, window.positions))
    results: list[dict[str, Tensor[Any]]] = [{} for _ in range(size)]
    failures: dict[int, Error] = {}
    for block, start, stop, result in window.outcomes():
        positions = window.positions[block][start:stop]
        if isinstance(result, Error):
            failures[positions[0]] = result
            continue
        for name, array in zip(outputs, result, strict=True):
            typed_class = TYPED_CLASSES[batcher.signature.outputs[name].dtype]
            rows = array if array.ndim > 1 else (array[row, ...] for row in range(len(array)))
            for position, row in zip(positions, rows, strict=True):
                results[position][name] = tensor = _new(typed_class)
                tensor._array = row
    good = min(failures, default=size)
    yield from results[:good]
    if failures:
        error = failures[good]
        raise with_context(f"Row {window.first + good}", error) from error.__cause__
