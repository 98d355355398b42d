"""A model's files, as the hub or a folder holds them, and the settings in its JSON files."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorwright._base.errors import DecodeError, InputError, ModelError, listing, with_context
from tensorwright._base.json_text import parse_json
from tensorwright._base.mapping import mapped, snapshot
from tensorwright._model import Model
from tensorwright._sources import hub


class Repository:
    """Files by their relative names. On the hub, each is downloaded when it is first read."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.source, self.is_remote = str(source), hub.is_address(source)
        self._fetch: Callable[[str], Path]
        if self.is_remote:
            self.names, self._fetch = hub.open_folder(self.source)
            return
        if not (isinstance(source, str | os.PathLike) and Path(source).is_dir()):
            raise ModelError("Expected a folder, or hf://owner/repo.")
        root = Path(source).absolute()
        self.names = {x.relative_to(root).as_posix() for p in ("*", "*/*") for x in root.glob(p)}
        self._fetch = root.joinpath

    @property
    def folder(self) -> Path | None:
        """Where the files are. In the hub's cache, that names their commit too."""
        if not self.is_remote:
            return self._fetch("")
        return self._fetch("config.json").parent if "config.json" in self.names else None

    def read(self, name: str) -> bytes | memoryview:
        """A file's bytes. A large one is mapped, and takes no memory until it is used."""
        if name not in self.names:
            raise ModelError(f"It has no {name}.")
        path = self._fetch(name)
        try:
            if not self.is_remote:
                return snapshot(path)
            with path.open("rb") as file:  # The hub's cache never rewrites a file.
                return mapped(file)
        except OSError as error:
            raise ModelError(f"Cannot read {name}: {error.strerror}.") from error

    def json(self, name: str) -> Any:
        """The content of a JSON file."""
        return json_of_file(self.read(name), name)

    def settings(self, name: str) -> Settings:
        """The settings in a JSON file. There are none if there is no such file."""
        return Settings(name, self.json(name) if name in self.names else {})

    def model(self, name: str) -> Model:
        """An ONNX file, with its data files."""
        from tensorwright._onnx.reading import read

        def beside(location: str) -> Path:
            return self._fetch(posixpath.join(posixpath.dirname(name), location))

        data = self.read(name)
        try:
            return Model(read(data, self._fetch(name), beside if self.is_remote else None))
        except ModelError as error:
            raise with_context(name, error) from error.__cause__


def json_of_file(data: bytes | memoryview, name: str) -> Any:
    """The content of the file called `name`, or `ModelError`."""
    try:
        return parse_json(bytes(data), unique_keys=False)
    except DecodeError as error:
        raise ModelError(f"{name} cannot be read. {error}") from None


@contextmanager
def refusing_malformed(problem: str) -> Iterator[None]:
    """A setting may have any type, so code that uses one may fail in any of these ways."""
    try:
        yield
    except (InputError, ModelError):
        raise
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        raise ModelError(f"{problem}: {error}") from error


class Settings:
    """One file's settings. It notes which were read, so that the others can be refused."""

    def __init__(self, file: str, values: object) -> None:
        if not isinstance(values, dict):
            raise ModelError(f"Expected {file} to hold a JSON object.")
        self.file, self._values, self._read = file, values, set[str]()

    def __contains__(self, key: str) -> bool:
        return self._values.get(key) is not None

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise ModelError(f"{self.file} does not state {key}.")
        return self.get(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return self._values[key] if key in self else default

    def one_of(self, key: str, *implemented: Any) -> Any:
        """A setting that must have one of these values. The first is its default."""
        if (value := self.get(key, implemented[0])) not in implemented:
            raise self.refusal(key, f" Only {listing(implemented)} can be used.")
        return value

    def items(self) -> dict[str, Any]:
        """All of the settings, even those that are null."""
        return dict(self._values)

    def refuse(self, *keys: str) -> None:
        """Refuse any of these settings that is switched on."""
        for key in filter(self.get, keys):
            raise self.refusal(key)

    def refuse_others(self, *harmless: str) -> None:
        """Refuse any setting that is switched on, and was neither read nor named here."""
        for key, value in self._values.items():
            if value and key not in self._read and key not in harmless and not key.startswith("_"):
                raise self.refusal(key)

    def refusal(self, key: str, hint: str = "") -> ModelError:
        return ModelError(
            f"{self.file} sets {key} to {self._values.get(key)!r:.80}, which Tensorwright does "
            f"not implement.{hint}"
        )
