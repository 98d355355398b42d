"""What a user may choose about a pretrained model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias, get_args

from tensorwright._base.errors import InputError, no_such
from tensorwright._onnx.marks import LongText

Task: TypeAlias = Literal[
    "embedding",
    "sparse-embedding",
    "rerank",
    "classification",
    "regression",
    "entities",
    "question-answering",
    "generation",
    "transcription",
]
Modality: TypeAlias = Literal["text", "image"]
Pooling: TypeAlias = Literal[
    "mean", "cls", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens"
]
NO_LIMIT = 10**9
"""No length or width is this large. transformers writes 1e30 where a model has no limit."""


class Choices(NamedTuple):
    """The arguments of `pretrained` that decide how the model is built."""

    task: Task | None
    file: str | None
    modality: Modality | None
    pooling: Pooling | None
    prompts: Mapping[str, str] | None
    dimensions: int | None
    max_length: int | None
    long_text: LongText | None

    def check(self) -> None:
        check_choice("task", self.task, Task)
        check_choice("modality", self.modality, Modality)
        check_choice("pooling method", self.pooling, Pooling)
        check_choice("long_text choice", self.long_text, LongText)
        check_count("dimensions", self.dimensions)
        check_count("max_length", self.max_length)
        prompts = {} if self.prompts is None else self.prompts
        if not isinstance(prompts, Mapping) or not all(
            isinstance(name, str) and name and isinstance(prefix, str)
            for name, prefix in prompts.items()
        ):
            raise InputError(
                f"Expected prompts by name, as in {{'query': 'query: '}}; got {prompts!r:.80}."
            )


def check_choice(noun: str, value: object, literal: object) -> None:
    if value is not None and value not in get_args(literal):
        raise InputError(no_such(noun, value, get_args(literal)))


def check_count(name: str, value: object) -> None:
    if value is not None and not (type(value) is int and 0 < value < NO_LIMIT):
        raise InputError(f"Expected {name} to be a whole number above 0; got {value!r}.")
