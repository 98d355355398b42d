"""Running a forest's region: a few calls of kernels and of NumPy. It needs nothing of ONNX."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error, RunError
from tensorwright._compiler.runtime.thread_pool import ThreadPool
from tensorwright._compiler.trees.launching import Workers
from tensorwright._compiler.trees.reading import Array
from tensorwright._engines.protocol import Executable, Feeds, Recipe, Settings

WORKERS = 0
"""The value by which a kernel learns who runs the call."""
_MOST_SCHEDULES = 64
_FAILURES = (IndexError, ValueError, TypeError, MemoryError)


class Call(NamedTuple):
    """What computes one value."""

    node: str
    """Its description, for errors."""
    function: Callable[..., Any]
    operands: Sequence[int]


class Calls(NamedTuple):
    """A region as plain data, with its values numbered."""

    values: Sequence[Call | Array | str | None]
    """Each is computed, constant, or fed under a name."""
    outputs: Mapping[str, int]


def side_by_side(*columns: Array) -> list[Array]:
    """A matrix that is never made, since the kernels read its columns where they are."""
    shapes = {column.shape for column in columns}
    if len(shapes) > 1 or columns[0].ndim != 1:
        raise ValueError(f"its columns have the shapes {sorted(shapes)}")
    return list(columns)


class _Schedule(NamedTuple):
    """The calls that some outputs need, on values that are numbered."""

    start: list[Any]
    """Each value before the run: a constant, or `None`. The first is for the workers."""
    feeds: list[tuple[int, str]]
    calls: list[tuple[int, Callable[..., Any], list[int], list[int], str]]
    """The result, the function, its operands, the values that nothing later reads, and the node."""
    outputs: list[int]
    picks: list[Callable[..., Any]]
    """If the first call gives trees a feed and the rest only pick results, each output's pick."""


class ForestExecutable(Executable):
    def __init__(self, calls: Calls, settings: Settings) -> None:
        self._calls, self._pool = calls, ThreadPool(settings.threads, settings.streams)
        self._workers = Workers(self._pool, settings.threads_per_call, None)
        self._schedules: dict[tuple[str, ...], _Schedule] = {}

    def recipe(self) -> Recipe:
        return partial(_from_calls, self._calls)

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        schedule = self._schedules.get(tuple(outputs)) or self._schedule(tuple(outputs))
        if cancellation is not None or not schedule.picks:
            return self._follow(schedule, feeds, cancellation)
        # Following the schedule would add a quarter to the time of one row.
        _, trees, _, _, node = schedule.calls[0]
        try:
            results = trees(feeds[schedule.feeds[0][1]], self._workers)
        except _FAILURES as error:
            raise _failure(node, error) from None
        return [pick(results) for pick in schedule.picks]

    @np.errstate(all="ignore")
    def _follow(
        self, schedule: _Schedule, feeds: Feeds, cancellation: Cancellation | None
    ) -> list[Any]:
        values = schedule.start.copy()
        workers = self._workers
        values[0] = workers if cancellation is None else Workers(*workers[:2], cancellation)
        for place, name in schedule.feeds:
            values[place] = feeds[name]
        value_at = values.__getitem__
        for result, function, operands, spent, node in schedule.calls:
            try:
                values[result] = function(*map(value_at, operands))
            except _FAILURES as error:
                raise _failure(node, error) from None
            for place in spent:
                values[place] = None
        if cancellation is not None:
            cancellation.check()
        return [*map(np.asarray, map(value_at, schedule.outputs))]

    def _schedule(self, outputs: tuple[str, ...]) -> _Schedule:
        values, wanted = self._calls.values, [self._calls.outputs[name] for name in outputs]
        places, schedule, pending = {WORKERS: 0}, _Schedule([None], [], [], [], []), wanted[::-1]
        while pending:
            source = values[value := pending[-1]]
            call = source if isinstance(source, Call) else None
            if call and (waiting := [x for x in call.operands if x not in places]):
                pending += reversed(waiting)
            elif pending.pop() not in places:
                places[value] = len(places)
                schedule.start.append(source if isinstance(source, np.ndarray) else None)
                if call:
                    operands = [places[operand] for operand in call.operands]
                    schedule.calls.append((places[value], call.function, operands, [], call.node))
                elif isinstance(source, str):
                    schedule.feeds.append((places[value], source))
        schedule.outputs.extend(places[value] for value in wanted)
        picks = {x[0]: x[1] for x in schedule.calls if isinstance(x[1], itemgetter)}
        others = [x[2] for x in schedule.calls if x[0] not in picks]
        if others == [[*dict(schedule.feeds), places[WORKERS]]]:
            schedule.picks.extend(picks[place] for place in schedule.outputs)
        needed = set(schedule.outputs)
        for _, _, operands, spent, _ in reversed(schedule.calls):
            spent += [x for x in {*operands} - needed if schedule.start[x] is None]
            needed.update(operands)
        if len(self._schedules) < _MOST_SCHEDULES:
            self._schedules[outputs] = schedule
        return schedule

    def close(self) -> None:
        self._pool.close()


def _failure(node: str, error: Exception) -> Exception:
    return error if isinstance(error, Error) else RunError(f"{node} failed: {error}")


def _from_calls(calls: Calls, model: object, settings: Settings) -> ForestExecutable:
    return ForestExecutable(calls, settings)
