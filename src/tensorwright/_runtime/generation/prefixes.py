"""Finding the first tokens that a new sequence shares with others, and need not read again."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tensorwright._engines.fused.stepping import Cache

SHORTEST_SHARED = 16
"""Fewer tokens are cheaper to read again than to look for."""
_MOST_KEPT = 16


class Prefix(NamedTuple):
    """A cache, and the tokens that it holds or will hold."""

    tokens: list[int]
    cache: Cache


def shared_length(first: list[int], second: list[int]) -> int:
    """The number of tokens that both begin with, or 0 if those are too few to matter."""
    length = min(len(first), len(second))
    if length < SHORTEST_SHARED or first[:SHORTEST_SHARED] != second[:SHORTEST_SHARED]:
        return 0
    differing = np.flatnonzero(np.not_equal(first[:length], second[:length]))
    return int(differing[0]) if len(differing) else length


def longest_shared(tokens: list[int], others: Iterable[Prefix]) -> tuple[int, Prefix | None]:
    """The most tokens that one of `others` shares. Among equals, one that has read them wins."""
    found = ((shared_length(tokens, other.tokens), other) for other in others)
    return max(found, key=lambda pair: (pair[0], pair[1].cache.length), default=(0, None))


class FinishedPrefixes:
    """The caches of the latest sequences, for the next turn of a conversation."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.kept: list[Prefix] = []

    @property
    def nbytes(self) -> int:
        return sum(prefix.cache.nbytes for prefix in self.kept)

    def add(self, tokens: list[int], cache: Cache) -> None:
        tokens = tokens[: cache.length]
        if len(tokens) >= SHORTEST_SHARED and cache.nbytes <= self._limit:
            others = [x for x in self.kept if x.tokens != tokens[: len(x.tokens)]]
            self.kept = [*others, Prefix(tokens, cache)][-_MOST_KEPT:]
            self.shrink(self._limit)

    def shrink(self, limit: int) -> None:
        """Drop the oldest until the rest take no more than `limit` bytes."""
        while self.kept and self.nbytes > limit:
            del self.kept[0]
