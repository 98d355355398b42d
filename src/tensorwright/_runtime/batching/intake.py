"""Reading single examples into blocks. Rows are copied, as a generator may refill one buffer."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy import ndarray

from tensorwright._base.errors import Error, InputError, with_context
from tensorwright._runtime.arguments import InputChecker
from tensorwright._runtime.batching.batcher import Batcher
from tensorwright._runtime.batching.work import string_bytes
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor import Inputs
from tensorwright._tensor.incoming import is_plain, object_array

MOST_WINDOW_ROWS = 2048
# Enough batches that sorting finds rows of nearly one length, and that every stream has some.
_WINDOW_BATCHES = 64
_WINDOW_BATCHES_PER_STREAM = 4


class Group:
    """A window's rows of one shape."""

    def __init__(self, first: Arrays, work: float) -> None:
        self.work = work
        self.positions: list[int] = []
        self._layout = [(name, array.dtype, array.shape) for name, array in first.items()]
        self._plain = all(is_plain(array.dtype) for array in first.values())
        self._copies: dict[str, list[Any]] = {name: [] for name in first}

    def add(self, arrays: Arrays) -> None:
        """Take a checked row."""
        for name, array in arrays.items():
            if array.dtype.hasobject:
                self._copies[name] += array.ravel().tolist()
            else:
                self._copies[name].append(array.tobytes())

    def add_matching(self, rows: Iterator[Any], position: int) -> list[Any]:
        """Take rows while they are laid out as the first was, and return the one that is not.

        Such rows need no other check, and this loop is most of what a small model's row costs.
        """
        layout, copies, positions = self._layout, list(self._copies.items()), self.positions
        count = len(layout) if self._plain else -1
        for place, row in enumerate(rows, position):
            if type(row) is not dict or len(row) != count:
                return [row]
            for name, dtype, shape in layout:
                value = row.get(name)
                if type(value) is not ndarray or value.shape != shape or value.dtype != dtype:
                    return [row]
            for name, chunks in copies:
                chunks.append(row[name].tobytes())
            positions.append(place)
        return []

    def block(self) -> Arrays:
        """The rows, stacked."""
        block = {}
        for name, dtype, shape in self._layout:
            copies = self._copies[name]
            flat = (
                object_array(copies) if dtype.hasobject else np.frombuffer(b"".join(copies), dtype)
            )
            block[name] = flat.reshape(len(self.positions), *shape)
        return block


class Intake:
    """Reads and checks rows, a window at a time."""

    def __init__(self, batcher: Batcher, rows: Iterator[Inputs]) -> None:
        self._batcher, self._packer, self._rows = batcher, batcher.packer, rows
        self._checker = InputChecker(batcher.packer.row_fields)
        batches = max(_WINDOW_BATCHES, _WINDOW_BATCHES_PER_STREAM * batcher.streams.count)
        self._window_work = batches * batcher.work.budget
        self.count = 0
        self.ending: Exception | None = None
        """What stopped the reading: `StopIteration`, a bad row, or the iterable's own error."""

    def read_window(self, most: int) -> list[Group]:
        """Up to `most` more rows. A group's positions count from the window's first row."""
        groups: dict[frozenset[object], Group] = {}
        try:
            self._fill(groups, min(most, MOST_WINDOW_ROWS))
        except Exception as error:
            self.ending = error
        self.count += sum(len(group.positions) for group in groups.values())
        return list(groups.values())

    def _fill(self, groups: dict[frozenset[object], Group], most: int) -> None:
        size, room = 0, self._window_work
        waiting: list[Inputs] = []
        while waiting or (size < most and room > 0):
            arrays = self._check(waiting.pop() if waiting else next(self._rows), size)
            key = frozenset[object]((name, array.shape) for name, array in arrays.items())
            if key not in groups:
                work = self._packer.work_of({name: array[None] for name, array in arrays.items()})
                groups[key] = Group(arrays, work)
            group = groups[key]
            is_batch = group.work >= self._batcher.work.budget
            if is_batch:  # Stacking such rows would only copy them once more.
                groups[frozenset([size])] = groups.pop(key)
            before = len(group.positions)
            group.add(arrays)
            group.positions.append(size)
            room -= self._batcher.work_of_bytes(string_bytes(arrays))
            more = 0 if is_batch else max(min(most - size, int(room / group.work)) - 1, 0)
            waiting = group.add_matching(itertools.islice(self._rows, more), size + 1)
            size += len(group.positions) - before
            room -= (len(group.positions) - before) * group.work

    def _check(self, row: Inputs, position: int) -> Arrays:
        try:
            arrays = self._checker.check(row)
            if not arrays:
                raise InputError("A row must give at least one input.")
        except Error as error:
            raise with_context(f"Row {self.count + position}", error) from None
        return arrays
