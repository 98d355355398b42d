"""How many rows to run at a time, so that their results fit in memory."""

import sys

from tensorwright._base.errors import Error
from tensorwright._runtime.batching.batcher import Batcher, Outcome
from tensorwright._runtime.batching.work import string_bytes

_FIRST_ROWS = 8
_GROWTH = 4


class Pace:
    """Goes by the results so far. Where shapes do not tell their size, it starts small."""

    def __init__(self, batcher: Batcher, limit: int) -> None:
        self._limit, self._row_bytes = limit, 0.0
        self._trusted = sys.maxsize if batcher.knows_output_sizes else _FIRST_ROWS
        self._has_strings = any(not x.dtype.byte_size for x in batcher.signature.outputs.values())

    def next_rows(self) -> int:
        return max(min(self._trusted, int(self._limit / max(self._row_bytes, 1))), 1)

    def measured(self, outcomes: list[Outcome]) -> list[Outcome]:
        """Learn from `outcomes`, and return them."""
        rows = size = 0
        for _, start, stop, result in outcomes:
            if not isinstance(result, Error):
                rows, size = rows + stop - start, size + sum(array.nbytes for array in result)
                size += string_bytes(dict(enumerate(result))) if self._has_strings else 0
        if rows:
            # One stretch of small results does not undo what larger ones have shown.
            self._row_bytes = max(size / rows, self._row_bytes / 2)
            self._trusted = max(self._trusted, _GROWTH * rows)
        return outcomes
