"""`ModelOptions`: how to make a model of a source, for the commands and for `serve`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from tensorwright._base.errors import InputError, UnusedOptionError, suggestion
from tensorwright._model import Model
from tensorwright._sources import hub, trees
from tensorwright._sources.choices import Defaults
from tensorwright._sources.loading import is_repository, load
from tensorwright._sources.long_text import with_long_text
from tensorwright._sources.pretrained import LongText, Modality, Pooling, Task, pretrained

T = TypeVar("T")

_TAKERS = {"long_text": "a model that has a tokenizer", "contributions": "a tree model"}
"""The options that also change a finished model."""


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """`pretrained`'s arguments, and whether to add a tree model's contributions."""

    task: Task | None = None
    file: str | os.PathLike[str] | None = None
    modality: Modality | None = None
    pooling: Pooling | None = None
    prompts: Mapping[str, str] | None = field(default=None, hash=False)
    dimensions: int | None = None
    max_length: int | None = None
    long_text: LongText | None = None
    defaults: Defaults | None = field(default=None, hash=False)
    contributions: bool = False

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "ModelOptions":
        """From the keywords that a function has no parameter for."""
        known = [option.name for option in fields(cls)]
        for name in keywords.keys() - known:
            raise InputError(f"Unexpected argument {name!r}.{suggestion(name, known)}")
        return cls(**keywords)

    def __bool__(self) -> bool:
        return bool(self.given())

    def given(self) -> dict[str, Any]:
        """The options that are set."""
        values = vars(self).items()
        return {name: value for name, value in values if value is not None and value is not False}

    def load(self, source: str | os.PathLike[str]) -> Model:
        """The model in a file, a folder or a hub address."""
        if not is_pretrained(source):
            self._of_pretrained_only().refuse(str(source))
            return self.apply(load(source), str(source))
        if self.contributions:
            raise _unused("contributions", str(source))
        return pretrained(source, **self.given())

    def apply(self, model: Model, name: str) -> Model:
        """The options' effect on a model that is already built. `name` is for messages."""
        self._of_pretrained_only().refuse(name)
        if self.long_text:
            changed = with_long_text(model, self.long_text)
            if changed is model:
                raise _unused("long_text", name)
            model = changed
        return trees.with_contributions(model) if self.contributions else model

    def _of_pretrained_only(self) -> "ModelOptions":
        return replace(self, long_text=None, contributions=False)

    def refuse(self, name: str) -> None:
        """Raise if any option was given, since what is called `name` cannot take them."""
        for option in self.given():
            raise _unused(option, name)


class SharedOptions:
    """One set of options for several models. Each model takes those that apply to it."""

    def __init__(self, options: ModelOptions) -> None:
        self._options = options
        self._used: set[str] = set()
        self._refusals: dict[str, UnusedOptionError] = {}

    def offer(self, make: Callable[[ModelOptions], T]) -> T:
        """Call `make` with the options, and again without each one that it has no use for."""
        options = self._options
        while True:
            try:
                made = make(options)
            except UnusedOptionError as refusal:
                if refusal.option not in options.given():
                    raise
                self._refusals.setdefault(refusal.option, refusal)
                others = options.given()
                del others[refusal.option]
                options = ModelOptions(**others)
            else:
                self._used.update(options.given())
                return made

    def check_used(self) -> None:
        """Refuse an option that none of the models so far took."""
        for option, refusal in self._refusals.items():
            if option not in self._used:
                raise refusal


def _unused(option: str, name: str) -> UnusedOptionError:
    taker = _TAKERS.get(option, "a pretrained model's folder or repository")
    flag = option[:-1] if option in ("prompts", "defaults") else option.replace("_", "-")
    return UnusedOptionError(f"--{flag} applies to {taker}, and {name} is not one.", option)


def is_pretrained(source: str | os.PathLike[str]) -> bool:
    """Whether `source` is a folder, here or on the hub, and not one model's file."""
    is_file = Path(source).suffix in (".onnx", *trees.SUFFIXES)
    return is_repository(source) or (hub.is_address(source) and not is_file)
