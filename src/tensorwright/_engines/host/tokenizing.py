"""`Tokenize`: text to token ids."""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from tensorwright._base.errors import InputError, ModelError, no_such
from tensorwright._base.extras import require_tokenizers
from tensorwright._engines.host.cuts import note_cut
from tensorwright._engines.host.operators import Row
from tensorwright._onnx.marks import LongText
from tensorwright._onnx.nodes import HasAttributes, attribute
from tensorwright._tensor.incoming import Array

if TYPE_CHECKING:
    import onnx_ir as ir

Encoding = Any
"""The `tokenizers` library's record of a text or a pair, with its special tokens."""

_BYTES_PER_TOKEN = 4
# Cutting a text changes only its last few tokens: at most a word, and WordPiece has 100 pieces.
_UNSURE_TOKENS = 128
_GROWTH = 4


class Tokenize:
    """Gives a row's ids, its attention mask, its type ids and the length of its prompt."""

    def __init__(self, node: ir.Node) -> None:
        self.padding: Sequence[int] = (attribute(node, "pad_id", 0), 0, 0)
        self._results = len(node.outputs)
        self._max_length: int = attribute(node, "max_length", 0)
        self._padded_length: int = attribute(node, "padded_length", 0)
        self._strips = bool(attribute(node, "strip", 0))
        self._allows_empty = bool(attribute(node, "allow_empty", 1))
        self._long_text: LongText | None = attribute(node, "long_text")
        if self._long_text not in (None, *get_args(LongText)):
            raise ModelError(no_such("long_text choice", self._long_text, get_args(LongText)))
        self._tokenizer = read_tokenizer(node)
        names, prompts = (attribute(node, key, ()) for key in ("prompt_names", "prompts"))
        if len(names) != len(prompts):
            raise ModelError("its prompts and their names differ in number.")
        named = dict(zip(names, prompts, strict=True))
        self._takes_prompt_name = bool(named)
        self._texts = len(node.inputs) - self._takes_prompt_name
        if self._texts not in (1, 2):
            raise ModelError(f"it takes one text or a pair; got {self._texts}.")
        self._prompts: dict[str, str] = named | {"": attribute(node, "prompt", "")}
        self._prompt_lengths = {x: self._prompt_length(x) for x in self._prompts.values()}
        if 0 < self._max_length <= (special := len(self._encode([""] * self._texts))):
            raise ModelError(
                f"max_length={self._max_length} leaves no room beside {special} special tokens."
            )

    def compute(self, *cells: bytes) -> Row:
        prompt, texts = self._prompted(cells)
        encoding = self._encode(self._beginnings(texts))
        kept = self._kept(encoding)
        ids, type_ids = (np.array(x, np.int64)[kept] for x in (encoding.ids, encoding.type_ids))
        row = [ids, np.ones_like(ids), type_ids]
        if (missing := self._padded_length - len(ids)) > 0:
            pairs = zip(row, self.padding, strict=True)
            row = [np.pad(values, (0, missing), constant_values=fill) for values, fill in pairs]
        return (*row, np.array(self._prompt_lengths[prompt], np.int64))[: self._results]

    def count_tokens(self, *cells: bytes, refuse_long: bool = False) -> int:
        """The tokens that are read of a row. `refuse_long` refuses cuts that nobody chose."""
        count = len(self._encode(self._beginnings(self._prompted(cells)[1])))
        if self._long_text == "windows" or not 0 < self._max_length < count:
            return count
        if refuse_long and self._long_text != "cut":
            raise self._too_long()
        return self._max_length

    def likely_shape(self, size: int) -> tuple[int, ...]:
        tokens = self._likely_tokens(size)
        return (min(tokens, self._max_length or tokens),)

    def join(self, rows: Sequence[Row]) -> list[Array]:
        shape = len(rows), max((len(row[0]) for row in rows), default=self._padded_length or 1)
        results = [np.full(shape, fill, np.int64) for fill in self.padding]
        for position, row in enumerate(rows):
            for result, values in zip(results, row, strict=False):
                result[position, : len(values)] = values
        if self._results > len(results):
            results.append(np.array([row[3] for row in rows], np.int64))
        return results

    def _likely_tokens(self, size: int) -> int:
        return max(size // _BYTES_PER_TOKEN + 2, self._padded_length)

    def _prompted(self, cells: Sequence[bytes]) -> tuple[str, list[bytes]]:
        """A row's prompt, and its texts with the prompt in front of the first."""
        name = decoded(cells[-1]) if self._takes_prompt_name else ""
        if name not in self._prompts:
            raise InputError(no_such("prompt", name, [*filter(None, self._prompts)]))
        prompt, texts = self._prompts[name], list(cells[: self._texts])
        if self._strips:
            texts[0] = decoded(texts[0]).strip().encode()
        if prompt:
            texts[0] = prompt.encode() + texts[0]
        return prompt, texts

    def _prompt_length(self, prompt: str) -> int:
        """The tokens up to the end of a prompt, as sentence-transformers counts them."""
        are_special = self._encode([prompt]).special_tokens_mask if prompt else []
        return len(are_special) - sum(are_special[-1:])

    def _encode(self, texts: Sequence[str], *, with_offsets: bool = False) -> Encoding:
        return encoded(self._tokenizer, texts, with_offsets=with_offsets)

    def _kept(self, encoding: Encoding) -> Array | slice:
        """The positions of the tokens that fit, or a refusal."""
        if not (len(encoding) or self._allows_empty):
            raise InputError("The text is empty, and the model needs at least one token.")
        if not 0 < self._max_length < len(encoding):
            return slice(None)
        if self._long_text not in (None, "cut"):
            raise self._too_long()
        note_cut()
        sources = sources_of(encoding)
        first, second = (np.flatnonzero(sources == text) for text in (0, 1))
        room = self._max_length - int(np.count_nonzero(sources < 0))
        shorter, longer = (second, first) if len(first) > len(second) else (first, second)
        of_shorter = min(len(shorter), room // 2)
        dropped = np.concatenate([shorter[of_shorter:], longer[room - of_shorter :]])
        return np.delete(np.arange(len(sources)), dropped)

    def _too_long(self) -> InputError:
        return InputError(
            f"The text is longer than the {self._max_length} tokens that the model reads. To use "
            'only its beginning, give long_text="cut" (--long-text cut). A pretrained model '
            'reads all of it with long_text="windows".'
        )

    def _beginnings(self, cells: Sequence[bytes]) -> list[str]:
        """As much of each text as decides its tokens, so that a long one costs no more."""
        size = 2 * _BYTES_PER_TOKEN * (self._max_length + _UNSURE_TOKENS)
        while self._max_length and self._long_text != "windows" and max(map(len, cells)) > size:
            texts = [decoded(cell, size) for cell in cells]
            counts = [len(self._encode([text])) for text in texts]
            of_cut = [n for n, cell in zip(counts, cells, strict=True) if len(cell) > size]
            # Of a pair, the one with more tokens may keep one more, so read on until that is plain.
            enough = max(self._max_length, min(counts) if len(cells) > 1 else 0) + _UNSURE_TOKENS
            if len(of_cut) == 1 and of_cut[0] > enough:
                return texts
            size *= _GROWTH
        return list(map(decoded, cells))


def read_tokenizer(node: HasAttributes) -> Any:
    """The `tokenizers.Tokenizer` that a node holds. It neither pads nor cuts."""
    library = require_tokenizers()
    try:
        tokenizer = library.Tokenizer.from_str(attribute(node, "tokenizer"))
    except Exception as error:  # The library raises plain exceptions.
        raise ModelError(f"its tokenizer cannot be read: {error}") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def encoded(
    tokenizer: Any,
    texts: Sequence[str],
    *,
    with_offsets: bool = False,
    add_special_tokens: bool = True,
) -> Encoding:
    """The tokens of one text or a pair, or `InputError`."""
    # Only the methods for batches let other threads run meanwhile.
    encode = tokenizer.encode_batch if with_offsets else tokenizer.encode_batch_fast
    try:
        row = texts[0] if len(texts) == 1 else tuple(texts)
        return encode([row], add_special_tokens=add_special_tokens)[0]
    except Exception as error:  # The library raises plain exceptions.
        raise InputError(f"The tokenizer cannot encode the text: {error}") from error


def sources_of(encoding: Encoding) -> Array:
    """For each token, which text of the pair it came from. A special token has -1."""
    return np.array([-1 if text is None else text for text in encoding.sequence_ids], np.int64)


def decoded(cell: bytes, size: int | None = None) -> str:
    """The characters that lie whole in the first `size` bytes."""
    try:
        return codecs.utf_8_decode(cell[:size], "strict", size is None or size >= len(cell))[0]
    except UnicodeDecodeError as error:
        raise InputError(
            f"Expected UTF-8 text, but byte {error.start} is {cell[error.start]:#x}. "
            "Decode it with its own encoding first."
        ) from None
