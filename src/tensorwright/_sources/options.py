"""`ModelOptions`: how to make a model of a source. Whatever takes a source takes these."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

from tensorwright._base.errors import InputError, UnusedOptionError, suggestion
from tensorwright._model import Model
from tensorwright._sources import hub, trees
from tensorwright._sources.defaults import Defaults, with_defaults
from tensorwright._sources.long_text import with_long_text
from tensorwright._sources.opening import Source, open_source
from tensorwright._sources.pretrained import LongText, Modality, Pooling, Task, pretrained

T = TypeVar("T")

_TAKERS = {
    "long_text": "a model that has a tokenizer",
    "defaults": "a pretrained model",
    "contributions": "a tree model",
}
"""The options that also change a finished model."""


class ModelKeywords(TypedDict, total=False):
    """`pretrained`'s arguments, and whether to add a tree model's contributions."""

    task: Task | None
    file: str | os.PathLike[str] | None
    modality: Modality | None
    pooling: Pooling | None
    prompts: Mapping[str, str] | None
    dimensions: int | None
    max_length: int | None
    long_text: LongText | None
    defaults: Defaults | None
    contributions: bool


class ModelOptions:
    """The keywords that a caller set. One that does not apply to the model is refused."""

    def __init__(self, **keywords: Unpack[ModelKeywords]) -> None:
        known = ModelKeywords.__annotations__
        for name in keywords.keys() - known:
            raise InputError(f"Unexpected argument {name!r}.{suggestion(name, known)}")
        self.given: dict[str, Any] = {
            name: value
            for name, value in keywords.items()
            if value is not None and value is not False
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelOptions) and self.given == other.given

    def __hash__(self) -> int:
        return hash(frozenset(self.given))  # By the names alone, since some values are mappings.

    @property
    def names(self) -> list[str]:
        """The options that were given. Each default is one too, as `defaults.language`."""
        defaults = self.given.get("defaults")
        inputs = defaults if isinstance(defaults, Mapping) else ()
        return [*self.given, *(f"defaults.{name}" for name in inputs)]

    def without(self, *names: str) -> ModelOptions:
        kept = {name: x for name, x in self.given.items() if name not in names}
        if isinstance(defaults := kept.get("defaults"), Mapping):
            rest = {key: x for key, x in defaults.items() if f"defaults.{key}" not in names}
            kept["defaults"] = rest or None
        return ModelOptions(**kept)

    def make(self, source: Model | Source, name: str | None = None) -> Model:
        """The model in a source. `name` is what messages call a source that is no path."""
        is_path = isinstance(source, str | os.PathLike)
        name = str(source) if is_path else name or f"this {type(source).__name__}"
        if isinstance(source, str | os.PathLike) and is_pretrained(source):
            if "contributions" in self.given:
                raise _unused("contributions", name)
            return pretrained(source, **self.given)
        self.without(*_TAKERS).refuse(name)
        model = source if isinstance(source, Model) else open_source(source)
        if "long_text" in self.given:
            changed = with_long_text(model, self.given["long_text"])
            if changed is model:
                raise _unused("long_text", name)
            model = changed
        if defaults := self.given.get("defaults"):
            model = with_defaults(model, defaults)
        return trees.with_contributions(model) if "contributions" in self.given else model

    def refuse(self, name: str) -> None:
        """Raise if any option was given, since what is called `name` cannot take them."""
        for option in self.given:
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
                if refusal.option not in options.names:
                    raise
                self._refusals.setdefault(refusal.option, refusal)
                options = options.without(refusal.option)
            else:
                self._used.update(options.names)
                return made

    def check_used(self) -> None:
        """Refuse an option that none of the models so far took."""
        for option, refusal in self._refusals.items():
            if option not in self._used:
                raise refusal


def _unused(option: str, name: str) -> UnusedOptionError:
    taker = _TAKERS.get(option, "a pretrained model's folder or repository")
    flag = option[:-1] if option in ("prompts", "defaults") else option.replace("_", "-")
    message = f"{option} (--{flag}) applies to {taker}, and {name} is not one."
    return UnusedOptionError(message, option)


def is_pretrained(source: str | os.PathLike[str]) -> bool:
    """Whether `source` is a folder, here or on the hub, and not one model's file."""
    if not hub.is_address(source):
        return os.path.isdir(source)  # noqa: PTH112 - `Path.is_dir` raises on some names.
    is_file = Path(source).suffix.lower() in (".onnx", *trees.SUFFIXES)
    return not is_file or hub.is_repository(str(source))
