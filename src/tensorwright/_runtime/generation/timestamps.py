"""Whisper's tokens for times: the rules for choosing them, and the segments that they mark.

A window's tokens read `<0.00> words <2.40><2.40> words <5.00>`. Two times in a row end one segment
and start the next. A last segment that is left open is read again, at the next window's start.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorwright._onnx.nodes import HasAttributes, attribute
from tensorwright._tensor.incoming import Array

FRAMES_A_TICK = 2
"""Times count the encoder's positions, each of which covers two frames."""


class Segment(NamedTuple):
    start: int
    """In frames."""
    end: int
    tokens: Sequence[int]


class Grammar(NamedTuple):
    """Words come before `end`, and then other control tokens, and from `zero` on the times."""

    end: int
    zero: int
    latest_start: int | None
    never: Array
    never_first: Array

    @classmethod
    def of(cls, node: HasAttributes) -> Grammar:
        untimed = attribute(node, "no_timestamps_token_id")
        return cls(
            attribute(node, "eos_token_id"),
            untimed + 1,
            attribute(node, "max_initial_timestamp_index"),
            np.array([*attribute(node, "suppress_tokens", ()), untimed], np.int64),
            np.array(attribute(node, "begin_suppress_tokens", ()), np.int64),
        )

    def restrict(self, logits: Array, tokens: Sequence[int]) -> None:
        """Rule out, in place, whatever may not follow `tokens`."""
        zero = self.zero
        logits[self.never] = -np.inf
        if not tokens:
            logits[self.never_first] = logits[:zero] = -np.inf
            if self.latest_start is not None:
                logits[zero + self.latest_start + 1 :] = -np.inf
            return
        latest = next(token for token in reversed(tokens) if token >= zero)
        if tokens[-1] < zero:  # A segment may end, later than it began.
            logits[zero : latest + 1] = -np.inf
        elif len(tokens) > 1 and tokens[-2] < zero:  # One has ended, and another may begin.
            logits[: self.end] = logits[zero:latest] = -np.inf
        else:
            logits[zero:] = -np.inf
        # The chance of a time is spread over many tokens, so those count together.
        if log_total(logits[zero:]) > logits[:zero].max():
            logits[:zero] = -np.inf

    def segments(self, tokens: Sequence[int], frames: int) -> tuple[list[Segment], int]:
        """The finished segments of a window of this many frames, and how many they settle."""
        times = [(x - self.zero) * FRAMES_A_TICK if x >= self.zero else None for x in tokens]
        stops = [at for at in range(1, len(times)) if None not in times[at - 1 : at + 1]]
        if not stops:
            last = next((time for time in reversed(times) if time is not None), 0)
            return [Segment(0, last or frames, tokens)], frames
        is_closed = times[-1] is not None and times[-2] is None
        stops += [len(times)] * is_closed
        found = [
            Segment(times[first] or 0, times[stop - 1] or 0, tokens[first:stop])
            for first, stop in zip([0, *stops], stops, strict=False)
        ]
        return found, frames if is_closed else found[-1].end


def log_total(logits: Array) -> float:
    """The logarithm of the sum of their exponentials."""
    top = float(logits.max())
    return top + float(np.log(np.exp(logits - top).sum())) if top > -np.inf else top
