"""Streaming single examples through a batcher, a bounded window at a time."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tensorwright._engines.cancellation import Cancellation
from tensorwright._errors import Error, InputError, RunError, with_context
from tensorwright._runtime.batching.batcher import Batcher, Outcome
from tensorwright._runtime.calls import InputChecker
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor import Inputs, Tensor
from tensorwright._tensor.incoming import Array
from tensorwright._tensor.tensor import TYPED_CLASSES

MOST_WINDOW_ROWS = 2048
# Enough batches that sorting finds rows of nearly one length, and that every stream has some.
_WINDOW_BATCHES = 32
_WINDOW_BATCHES_PER_STREAM = 4

R = TypeVar("R")
_new = object.__new__


@dataclass
class _Group:
    """A window's rows of one shape."""

    names: list[str]
    work: float
    positions: list[int] = field(default_factory=list)
    values: list[Array] = field(default_factory=list)
    """Each row's inputs in turn."""

    def block(self) -> Arrays:
        count = len(self.names)
        return {name: _stack(self.values[i::count]) for i, name in enumerate(self.names)}


@dataclass
class _Window:
    """Consecutive rows that are being computed."""

    first: int
    size: int
    positions: list[list[int]]
    """For each block, where its rows stand in the window."""
    outcomes: Callable[[], list[Outcome]]
    ending: Exception | None
    """What stopped the reading: `StopIteration`, a bad row, or the iterable's own error."""


def map_rows(
    batcher: Batcher, rows: Iterable[Inputs], outputs: Sequence[str]
) -> Iterator[dict[str, Tensor[Any]]]:
    """Yield each row's results in order. One window is read while the one before it runs."""
    cancellation = Cancellation()
    checker = InputChecker(batcher.packer.row_fields)
    remaining = iter(rows)

    def read(first: int) -> _Window:
        return _read_window(batcher, checker, remaining, first, outputs, cancellation)

    try:
        window = read(0)
        while window.ending is None:
            following = read(window.first + window.size)
            yield from _results(batcher, window, outputs)
            window = following
        yield from _results(batcher, window, outputs)
        if not isinstance(window.ending, StopIteration):
            raise window.ending
    finally:
        cancellation.cancel(RunError("The results of map are no longer wanted."))


def with_progress(results: Iterator[R], rows: Iterable[object]) -> Iterator[R]:
    """Pass results on while a bar on standard error counts them."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        yield from bar.track(results, operator.length_hint(rows) or None, description="Rows")


def _read_window(
    batcher: Batcher,
    checker: InputChecker,
    rows: Iterator[Inputs],
    first: int,
    outputs: Sequence[str],
    cancellation: Cancellation,
) -> _Window:
    batches = max(_WINDOW_BATCHES, _WINDOW_BATCHES_PER_STREAM * batcher.lanes.streams)
    room = batches * batcher.work.budget
    groups: dict[tuple[object, ...], _Group] = {}
    size, ending = 0, None
    while size < MOST_WINDOW_ROWS and room > 0:
        try:
            row = next(rows)
            try:
                arrays = checker.check(row)
                if not arrays:
                    raise InputError("A row must give at least one input.")
            except Error as error:
                raise with_context(f"Row {first + size}", error) from None
        except Exception as error:
            ending = error
            break
        key: tuple[object, ...] = ()
        for name in arrays:
            key += (name, arrays[name].shape)
        group = groups.get(key)
        if group is None:
            work = batcher.packer.work_of({name: array[None] for name, array in arrays.items()})
            group = groups[key] = _Group(list(arrays), work)
        group.positions.append(size)
        for array in arrays.values():
            group.values.append(array.copy())  # A generator may refill one buffer for every row.
        size += 1
        room -= group.work
    outcomes = batcher.start([group.block() for group in groups.values()], outputs, cancellation)
    return _Window(first, size, [group.positions for group in groups.values()], outcomes, ending)


def _results(
    batcher: Batcher, window: _Window, outputs: Sequence[str]
) -> Iterator[dict[str, Tensor[Any]]]:
    results: list[dict[str, Tensor[Any]]] = [{} for _ in range(window.size)]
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
    good = min(failures, default=window.size)
    yield from results[:good]
    if failures:
        raise with_context(f"Row {window.first + good}", failures[good]) from failures[
            good
        ].__cause__


def _stack(arrays: list[Array]) -> Array:
    # np.array is three times as fast, but would look inside the elements of object arrays.
    return np.stack(arrays) if arrays[0].dtype.hasobject else np.array(arrays, arrays[0].dtype)
