"""How many rows to run at a time, so that their results fit in memory."""

import sys

_FIRST_ROWS = 8
_GROWTH = 4


class Pace:
    """Goes by the results so far. Where nothing tells their size beforehand, it starts small."""

    def __init__(self, limit: int, *, is_size_known: bool) -> None:
        self._limit, self._row_bytes = limit, 0.0
        self._trusted = sys.maxsize if is_size_known else _FIRST_ROWS

    def next_rows(self) -> int:
        return max(min(self._trusted, int(self._limit / max(self._row_bytes, 1))), 1)

    def learn(self, rows: int, size: int) -> None:
        """Note that the results of `rows` rows took `size` bytes."""
        if rows:
            # Lower the estimate slowly, since large results may come again.
            self._row_bytes = max(size / rows, self._row_bytes / 2)
        self._trusted = max(self._trusted, _GROWTH * rows)
