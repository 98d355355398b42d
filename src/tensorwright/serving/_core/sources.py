"""Working out what `serve` was given: models that stay as they are, and paths to watch."""

import inspect
import logging
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tensorwright._base.errors import InputError, ModelError
from tensorwright._model import Model
from tensorwright._runtime.function import Function
from tensorwright._runtime.references import Target, imported, parse_reference
from tensorwright._runtime.session import Session
from tensorwright._sources import hub, load
from tensorwright._sources.opening import hub_advice
from tensorwright._sources.options import SharedOptions, is_pretrained
from tensorwright.serving._core.discovery import StoredVersion, scan
from tensorwright.serving._logs import details_of, log


class FixedSource(NamedTuple):
    """A model that is loaded once."""

    name: str
    target: Target
    alias: str | None = None
    """A model from the hub also goes by `owner/repo`."""


class WatchedSource:
    """A file or a folder of models."""

    def __init__(self, root: Path, name: str | None) -> None:
        self.root, self._name, self._problem = root, name, ""
        self.models = scan(root, name)
        """Each model's versions, as they were when the path could last be read."""

    def rescan(self, taken: Collection[str]) -> None:
        """Look again. The names that other sources have `taken` stay theirs."""
        problem = ""
        try:
            found = scan(self.root, self._name)
        except (OSError, InputError) as error:
            problem = details_of(error)
        else:
            self.models = {name: found[name] for name in found if name not in taken}
            if clashes := found.keys() - self.models.keys():
                problem = f"{min(clashes)!r} in {self.root} is the name of another source's model."
        if problem not in ("", self._problem):
            log("scan_failed", logging.ERROR, error=problem)
        self._problem = problem


class Sources:
    """Everything that one server was given. No two models have one name."""

    def __init__(self, given: object, name: str | None, options: SharedOptions) -> None:
        resolved = [_resolve(source, own, options) for own, source in _named(given, name)]
        self.fixed = [source for source in resolved if isinstance(source, FixedSource)]
        self.watched = [source for source in resolved if isinstance(source, WatchedSource)]
        self.aliases = {source.alias: source.name for source in self.fixed if source.alias}
        names = self._names(None)
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(
                f"Two sources give a model called {repeated[0]!r}. Name each, as in NAME=SOURCE, "
                "or in Python with a dict of sources by name."
            )

    def stored(self) -> dict[str, list[StoredVersion]]:
        """The versions of each model on disk, the highest first."""
        return {name: found for source in self.watched for name, found in source.models.items()}

    def rescan(self) -> None:
        """Look at the paths again."""
        for source in self.watched:
            source.rescan(set(self._names(source)))

    def _names(self, but: WatchedSource | None) -> list[str]:
        watched = [name for source in self.watched if source is not but for name in source.models]
        return [source.name for source in self.fixed] + watched


def _named(given: object, name: str | None) -> list[tuple[str | None, object]]:
    sources: list[tuple[str | None, object]]
    if isinstance(given, Mapping):
        sources = list(given.items())
    elif isinstance(given, list | tuple):  # The command gives pairs, of which some have no name.
        sources = [x if isinstance(x, tuple) and len(x) == 2 else (None, x) for x in given]
    else:
        sources = [(None, given)]
    if not sources:
        raise InputError("Expected at least one source to serve.")
    if wrong := [own for own, _ in sources if own is not None and not (own and type(own) is str)]:
        raise InputError(f"Expected a model's name to be text; got {wrong[0]!r:.60}.")
    if name and (len(sources) > 1 or sources[0][0]):
        raise InputError(
            "--name is for a single source that has none. Name each of several as in NAME=SOURCE, "
            "or in Python with a dict of sources by name."
        )
    return [(own or name, source) for own, source in sources]


def _resolve(
    source: object, name: str | None, options: SharedOptions
) -> FixedSource | WatchedSource:
    if isinstance(source, Function):
        own = getattr(source.function, "__name__", "")
        name = name or (own if own.isidentifier() else "model")
        return FixedSource(name, _with_options(source, name, options))
    if inspect.isroutine(source):
        raise InputError(
            "Give a function its signature, with tw.serving.Function(function, signature)."
        )
    if not isinstance(source, str | os.PathLike):
        given: Any = source
        target = source if isinstance(source, Model | Session) else load(given)
        return FixedSource(name or "model", _with_options(target, name or "the model", options))
    if hub.is_address(source):
        own = Path(source).name if is_pretrained(source) else Path(source).stem
        alias = str(source).removeprefix("hf://")
        return FixedSource(name or own, options.offer(lambda taken: taken.make(source)), alias)
    if Path(source).exists():
        # Links stay, so that they can be repointed.
        return WatchedSource(Path(os.path.abspath(source)), name)  # noqa: PTH100
    if reference := parse_reference(str(source)):
        own = reference[1].rpartition(".")[2]
        return FixedSource(name or own, _with_options(imported(*reference), str(source), options))
    raise ModelError(f"Cannot serve {source}: there is no such file or folder.{hub_advice(source)}")


def _with_options(target: Target, name: str, options: SharedOptions) -> Target:
    if isinstance(target, Model):
        return options.offer(lambda taken: taken.make(target, name))
    options.offer(lambda taken: taken.refuse(f"a {type(target).__name__}"))
    return target
