"""From tokens to pieces of text that hold whole characters, and no part of a stop string."""

from collections.abc import Sequence
from typing import Any

_INCOMPLETE = "\ufffd"


class Pieces:
    """The text of one sequence. `before` is the tokens that it goes on from, if it does."""

    def __init__(self, tokenizer: Any, before: Sequence[int], stop: Sequence[str]) -> None:
        self._tokenizer, self._stop = tokenizer, [text for text in stop if text]
        # A token's text depends on the one before it, which decides whether it begins with a space.
        self._before, self._new = [*before], list[int]()
        self._held = ""
        self.has_stopped = False

    def add(self, token: int) -> str:
        """The text that this token settles, which may be none."""
        self._new.append(token)
        text = self._decoded()
        if not text or text.endswith(_INCOMPLETE):
            return ""
        self._before, self._new = self._new, []
        return self._released(text)

    def rest(self) -> str:
        """The text that was held back, once no token follows."""
        if self.has_stopped:
            return ""
        text = self._released(self._decoded())
        return text if self.has_stopped else text + self._held

    def _decoded(self) -> str:
        decode = self._tokenizer.decode
        text: str = decode(self._before + self._new)[len(decode(self._before)) :]
        return text

    def _released(self, text: str) -> str:
        text = self._held + text
        if found := [at for stop in self._stop if (at := text.find(stop)) >= 0]:
            self.has_stopped = True
            return text[: min(found)]
        starts = range(len(text) if self._stop else 0)
        may_stop = (at for at in starts if any(x.startswith(text[at:]) for x in self._stop))
        end = next(may_stop, len(text))
        self._held = text[end:]
        return text[:end]
