"""From tokens to pieces of text that hold whole characters, and no part of a stop string."""

from collections.abc import Sequence
from typing import Any

_INCOMPLETE = "\ufffd"
_SPACED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
"""transformers' `clean_up_tokenization_spaces` takes the spaces out of these, in this order."""
_UNSETTLED = len(" n '")
"""The most characters at the end of a text that its continuation can change in that way."""


class Pieces:
    """The text of one sequence. `before` is the tokens that it goes on from, if it does."""

    def __init__(
        self, tokenizer: Any, before: Sequence[int], stop: Sequence[str], *, cleans_up: bool = False
    ) -> None:
        self._tokenizer, self._stop = tokenizer, [text for text in stop if text]
        # A token's text depends on the one before it, which decides whether it begins with a space.
        self._before, self._new = [*before], list[int]()
        self._held, self._cleaner = "", _SpaceCleaner() if cleans_up else None
        self.has_stopped = False

    def add(self, token: int) -> str:
        """The text that this token settles, which may be none."""
        self._new.append(token)
        text = self._decoded()
        if not text or text.endswith(_INCOMPLETE):
            return ""
        self._before, self._new = self._new, []
        return self._released(self._cleaner.add(text, _UNSETTLED) if self._cleaner else text)

    def rest(self) -> str:
        """The text that was held back, once no token follows."""
        if self.has_stopped:
            return ""
        text = self._decoded()
        text = self._released(self._cleaner.add(text, 0) if self._cleaner else text)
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


class _SpaceCleaner:
    """Takes out the spaces before punctuation, in a text that comes in pieces."""

    def __init__(self) -> None:
        self._text, self._given = "", 0

    def add(self, piece: str, held: int) -> str:
        """What is new of the clean text, but for its last `held` characters."""
        text = self._text = self._text + piece
        for spaced in _SPACED:
            text = text.replace(spaced, spaced.strip())
        start, self._given = self._given, max(len(text) - held, self._given)
        return text[start : self._given]
