"""`Tokenizer`: a model's own tokenizer, as an op."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, Literal, Protocol, Self, runtime_checkable

from tensorwright._base.errors import InputError, ModelError, no_such, with_context
from tensorwright._graph import Output
from tensorwright._ops.text import tokenize
from tensorwright._sources import hub, tokenizer_files
from tensorwright._sources.repository import Repository, Settings, parse_json
from tensorwright._sources.tokenizer_files import Definition
from tensorwright.dtypes import Int64, String

_NO_LIMIT = 10**9  # transformers writes 1e30 where a model has no longest length.


@runtime_checkable
class _LibraryTokenizer(Protocol):
    def to_str(self) -> str: ...


class Tokenizer:
    """Turns text into token ids inside a graph. It is saved in the model's file.

    Running it needs the `text` extra.

    Args:
        source: `hf://owner/repo`, a folder, a `tokenizer.json` file, or a `tokenizers.Tokenizer`.
        max_length: The most tokens to keep of a row, special ones included. By default it is what
            the source states, and there is no limit if it states none.
        long_text: `"cut"` or `"refuse"` a longer text. By default it is cut if `max_length` is
            given, and otherwise refused.
    """

    _long_text: str | None = None  # A tokenizer that was pickled without a choice cuts.

    def __init__(
        self,
        source: str | os.PathLike[str] | _LibraryTokenizer,
        max_length: int | None = None,
        *,
        long_text: Literal["cut", "refuse"] | None = None,
    ) -> None:
        if long_text not in (None, "cut", "refuse"):
            raise InputError(no_such("long_text choice", long_text, ("cut", "refuse")))
        self._long_text = long_text or (None if max_length else "refuse")
        try:
            self._adopt(*_read(source), max_length)
        except ModelError as error:
            name = source if isinstance(source, str | os.PathLike) else "the tokenizer"
            raise with_context(f"Cannot load {name}", error) from error.__cause__

    @classmethod
    def _of(
        cls, definition: Definition, settings: Settings, max_length: int | None, long_text: Any
    ) -> Self:
        tokenizer = cls.__new__(cls)
        tokenizer._long_text = long_text
        tokenizer._adopt(definition, settings, max_length)
        return tokenizer

    def _adopt(self, definition: Definition, settings: Settings, max_length: int | None) -> None:
        check_max_length(max_length)
        self._max_length = max_length or stated_length(definition, settings)
        self._pad_id = tokenizer_files.pad_id(definition, settings)
        stored = definition | {"padding": None, "truncation": None}  # The op does both.
        self._definition = json.dumps(stored, ensure_ascii=False, separators=(",", ":"))

    @property
    def max_length(self) -> int | None:
        """The most tokens that a row keeps."""
        return self._max_length

    def __call__(
        self,
        text: Output[String] | tuple[Output[String], Output[String]],
        pair: Output[String] | None = None,
        /,
    ) -> dict[str, Output[Int64]]:
        """Tokenize [n] texts, or [n] pairs such as a query and a passage.

        The results are `input_ids`, `attention_mask` and `token_type_ids`. Each is [n, tokens],
        padded on the right to the longest row.
        """
        texts = [*(text if isinstance(text, tuple) else [text]), *([] if pair is None else [pair])]
        if len(texts) not in (1, 2):
            raise InputError(f"A tokenizer takes one text or a pair; got {len(texts)}.")
        attributes = {
            "tokenizer": self._definition,
            "max_length": self._max_length,
            "pad_id": self._pad_id,
            "long_text": self._long_text,
        }
        return tokenize(texts, attributes)

    def __repr__(self) -> str:
        return f"<Tokenizer max_length={self._max_length}>"


def check_max_length(max_length: object) -> None:
    if max_length is not None and not (type(max_length) is int and 0 < max_length < _NO_LIMIT):
        raise InputError(f"Expected max_length to be a number of tokens; got {max_length!r}.")


def stated_length(definition: Definition, settings: Settings) -> int | None:
    """The longest row that the tokenizer's own files allow."""
    length = settings.get("model_max_length", _NO_LIMIT)
    if length >= _NO_LIMIT:
        length = (definition.get("truncation") or {}).get("max_length")
    return length and int(length)


def _read(source: object) -> tuple[Definition, Settings]:
    if isinstance(source, _LibraryTokenizer):
        data = source.to_str().encode()
    elif not isinstance(source, str | os.PathLike):
        raise ModelError(
            "Expected hf://owner/repo, a folder, a tokenizer.json file or a tokenizers.Tokenizer; "
            f"got a {type(source).__name__}."
        )
    elif not str(source).endswith(".json") if hub.is_address(source) else Path(source).is_dir():
        repository = Repository(source)
        settings = repository.settings("tokenizer_config.json")
        return tokenizer_files.read_definition(repository, settings), settings
    else:
        path = hub.download(str(source))[0] if hub.is_address(source) else Path(source)
        try:
            data = path.read_bytes()
        except OSError as error:
            raise ModelError(f"{error.strerror}.") from error
    return tokenizer_files.checked(parse_json(data, "It")), Settings("", {})
