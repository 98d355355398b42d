"""`TokenizeWindows`: a text of any length as overlapping windows, with each token's place in it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tensorwright._base.errors import InputError, ModelError
from tensorwright._engines.host.operators import Row
from tensorwright._engines.host.tokenizing import Encoding, Tokenize, sources_of
from tensorwright._onnx.marks import SPAN_COLUMNS
from tensorwright._onnx.nodes import attribute
from tensorwright._tensor.incoming import Array

if TYPE_CHECKING:
    import onnx_ir as ir

NUMBER, START, END, WORD, CONTINUES = range(SPAN_COLUMNS)
"""The columns of a token's span. `NUMBER` counts from 1, and is 0 for a token outside the text."""


class TokenizeWindows(Tokenize):
    """A row's results have an axis for its windows. Each repeats the prompt, or the first text."""

    def __init__(self, node: ir.Node) -> None:
        super().__init__(node)
        self._window: int = attribute(node, "window", self._max_length)
        self._overlap: int = attribute(node, "overlap", 0)
        if not 0 <= self._overlap < self._window:
            raise ModelError(f"windows of {self._window} tokens cannot share {self._overlap}.")
        model = self._tokenizer.model
        self._marks_pieces = bool(getattr(model, "continuing_subword_prefix", None))
        self._unknown_id: int = attribute(node, "unknown_id", -1)

    def compute(self, *cells: bytes) -> Row:
        prompt, cells_with_prompt = self._prompted(cells)
        texts = self._beginnings(cells_with_prompt)
        encoding = self._encode(texts, with_offsets=True)
        spans = self._spans(encoding, texts, len(prompt) if len(texts) == 1 else 0)
        ids, type_ids = (np.array(x, np.int64) for x in (encoding.ids, encoding.type_ids))
        windows = self._windows(encoding, spans[:, NUMBER] > 0)
        shape = len(windows), max(len(ids[windows[0]]), self._padded_length)
        results = [np.full(shape, fill, np.int64) for fill in self.padding]
        results.append(np.zeros((*shape, SPAN_COLUMNS), np.int64))
        for result, values in zip(results, (ids, np.ones_like(ids), type_ids, spans), strict=True):
            for at, kept in enumerate(windows):
                part = values[kept]
                result[at, : len(part)] = part
        prompt_lengths = np.full(len(windows), self._prompt_lengths[prompt], np.int64)
        return *results[:3], prompt_lengths, np.zeros_like(prompt_lengths), results[3]

    def lengths(self, mask: Array) -> Array:
        """The number of tokens that the network reads of each window."""
        lengths: Array = np.maximum(mask.sum(axis=1), self._padded_length)
        return lengths

    def likely_windows(self, size: int) -> int:
        if self._long_text != "windows":
            return 1
        return 1 + self._likely_tokens(size) // (self._window - self._overlap)

    def join(self, rows: Sequence[Row]) -> list[Array]:
        windows = [[result[at] for result in row] for row in rows for at in range(len(row[0]))]
        *tokens, prompt_lengths = super().join([tuple(window[:4]) for window in windows])
        spans = np.zeros((*tokens[0].shape, SPAN_COLUMNS), np.int64)
        for at, window in enumerate(windows):
            spans[at, : len(window[-1])] = window[-1]
        owners = np.arange(len(rows)).repeat(np.array([len(row[0]) for row in rows], np.int64))
        return [*tokens, prompt_lengths, owners, spans]

    def _windows(self, encoding: Encoding, is_text: Array) -> list[Array | slice]:
        """The positions of each window's tokens."""
        if self._long_text != "windows" or len(encoding) <= self._window:
            return [self._kept(encoding)]
        moving, fixed = np.flatnonzero(is_text), np.flatnonzero(~is_text)
        if (room := self._window - len(fixed)) < max(self._window // 4, 1):
            raise InputError(
                f"What goes before the text takes {len(fixed)} of the {self._window} tokens that "
                "are read at once, which leaves too few for its windows. Shorten the question, "
                "the query or the prompt."
            )
        overlap = min(self._overlap, room * 3 // 4)
        starts = range(0, len(moving) - overlap, room - overlap)
        return [np.sort(np.concatenate([fixed, moving[at : at + room]])) for at in starts]

    def _spans(self, encoding: Encoding, texts: Sequence[str], skipped: int) -> Array:
        """The tokens' places in the last text, which begins after a prompt of `skipped` letters."""
        offsets = np.array(encoding.offsets, np.int64).reshape(-1, 2)
        is_text = sources_of(encoding) == len(texts) - 1
        if skipped:
            is_text &= offsets[:, 1] > skipped
        spans = np.zeros((len(offsets), SPAN_COLUMNS), np.int64)
        spans[:, NUMBER] = np.cumsum(is_text)
        spans[:, [START, END]] = (offsets - skipped).clip(0)
        spans[:, WORD] = [word or 0 for word in encoding.word_ids]
        pairs = zip(encoding.tokens, offsets.tolist(), strict=True)
        spans[:, CONTINUES] = [self._continues(token, texts[-1], *span) for token, span in pairs]
        spans[np.equal(encoding.ids, self._unknown_id), CONTINUES] = 0
        spans[~is_text] = 0
        return spans

    def _continues(self, token: str, text: str, start: int, end: int) -> bool:
        """Whether a token goes on with a word, as transformers judges that for entities."""
        if self._marks_pieces:
            return len(token) != end - start
        return start > 0 and " " not in text[start - 1 : start + 1]
