"""`Tokenizer`: a model's own tokenizer, as an op."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal, Protocol, TypeAlias, runtime_checkable

from tensorwright._base.errors import InputError, ModelError, with_context
from tensorwright._graph import Output
from tensorwright._ops.text import RESULTS, tokenize
from tensorwright._sources import hub, tokenizer_files
from tensorwright._sources.choices import check_choice, check_count
from tensorwright._sources.repository import Repository, json_of_file, refusing_malformed
from tensorwright._sources.tokenizer_files import TokenizerFiles
from tensorwright.dtypes import Int64, String

_CutOrRefuse: TypeAlias = Literal["cut", "refuse"]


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
        long_text: _CutOrRefuse | None = None,
    ) -> None:
        check_count("max_length", max_length)
        check_choice("long_text choice", long_text, _CutOrRefuse)
        try:
            with refusing_malformed("Its settings are malformed"):
                files = _read(source)
        except ModelError as error:
            name = source if isinstance(source, str | os.PathLike) else "the tokenizer"
            raise with_context(f"Cannot load {name}", error) from error.__cause__
        own_limit = (files.definition.get("truncation") or {}).get("max_length")
        self._max_length: int | None = max_length or files.max_length or own_limit
        self._long_text = long_text or (None if max_length else "refuse")
        self._definition, self._pad_id = files.text(), files.pad_id()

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
        return dict(zip(RESULTS, tokenize(texts, attributes), strict=True))

    def __repr__(self) -> str:
        return f"<Tokenizer max_length={self._max_length}>"


def _read(source: object) -> TokenizerFiles:
    if isinstance(source, _LibraryTokenizer):
        data = source.to_str().encode()
    elif not isinstance(source, str | os.PathLike):
        raise ModelError(
            "Expected hf://owner/repo, a folder, a tokenizer.json file or a tokenizers.Tokenizer; "
            f"got a {type(source).__name__}."
        )
    elif not str(source).endswith(".json") if hub.is_address(source) else Path(source).is_dir():
        return tokenizer_files.read(Repository(source))
    else:
        path = hub.download(str(source))[0] if hub.is_address(source) else Path(source)
        try:
            data = path.read_bytes()
        except OSError as error:
            raise ModelError(f"{error.strerror}.") from error
    return TokenizerFiles(tokenizer_files.checked(json_of_file(data, "It")))
