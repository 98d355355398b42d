"""`Tokenize`: text to token ids."""

import codecs
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorwright._base.errors import InputError, ModelError
from tensorwright._base.extras import require
from tensorwright._engines.host.operators import Row
from tensorwright._onnx.nodes import attribute
from tensorwright._tensor.incoming import Array

_BYTES_PER_TOKEN = 4
# Cutting a text changes only its last few tokens: at most a word, and WordPiece has 100 pieces.
_UNSURE_TOKENS = 128
_GROWTH = 4


class Tokenize:
    """Gives a row's ids, its attention mask and its type ids."""

    def __init__(self, node: ir.Node) -> None:
        library = require("tokenizers", "text")
        self._max_length: int = attribute(node, "max_length", 0)
        self.padding: Sequence[int] = (attribute(node, "pad_id", 0), 0, 0)
        try:
            self._tokenizer = library.Tokenizer.from_str(attribute(node, "tokenizer")).compile()
            self._truncation = library.Truncation(self._max_length) if self._max_length else None
        except (ValueError, TypeError, OverflowError) as error:
            raise ModelError(f"its tokenizer cannot be read: {error}") from error
        blank = ("", "") if len(node.inputs) == 2 else ""
        if 0 < self._max_length <= (special := len(self._encode(blank, None))):
            raise ModelError(
                f"max_length={self._max_length} leaves no room beside {special} special tokens."
            )

    def compute(self, *cells: bytes) -> Row:
        texts = self._beginnings(cells)
        encoding = self._encode(texts[0] if len(texts) == 1 else texts, self._truncation)
        ids = np.from_dlpack(encoding.ids_dlpack)
        return ids, np.ones_like(ids), np.from_dlpack(encoding.type_ids_dlpack)

    def likely_shape(self, size: int) -> tuple[int, ...]:
        tokens = size // _BYTES_PER_TOKEN + 2
        return (min(tokens, self._max_length or tokens),)

    def join(self, rows: Sequence[Row]) -> list[Array]:
        shape = len(rows), max((len(row[0]) for row in rows), default=1)
        results = [np.full(shape, fill, np.int64) for fill in self.padding]
        for position, row in enumerate(rows):
            for result, values in zip(results, row, strict=True):
                result[position, : len(values)] = values
        return results

    def _encode(self, text: Sequence[str], truncation: object) -> Any:
        try:
            return self._tokenizer.encode(text, padding=None, truncation=truncation)
        except Exception as error:  # The library raises plain exceptions too.
            raise InputError(f"The tokenizer cannot encode the text: {error}") from error

    def _beginnings(self, cells: Sequence[bytes]) -> list[str]:
        """As much of each text as decides its tokens, so that a long one costs no more."""
        needed = self._max_length + _UNSURE_TOKENS
        if not self._max_length or max(map(len, cells)) <= 2 * _BYTES_PER_TOKEN * needed:
            return [_text(cell, len(cell)) for cell in cells]
        texts = [""] * len(cells)
        # Truncating a pair favours the one with more tokens, so the longer must stay the longer.
        for position in sorted(range(len(cells)), key=lambda at: len(cells[at])):
            cell, size = cells[position], 2 * _BYTES_PER_TOKEN * needed
            while True:
                texts[position] = _text(cell, size)
                count = len(self._encode(texts[position], None))
                if count > needed or size >= len(cell):
                    break
                size *= _GROWTH
            needed = max(needed, count + _UNSURE_TOKENS)
        return texts


def _text(cell: bytes, size: int) -> str:
    """The characters that lie whole in the first `size` bytes."""
    try:
        return codecs.utf_8_decode(cell[:size], "strict", size >= len(cell))[0]
    except UnicodeDecodeError as error:
        raise InputError(
            f"Expected UTF-8 text, but byte {error.start} is {cell[error.start]:#x}. "
            "Decode it with its own encoding first."
        ) from None
