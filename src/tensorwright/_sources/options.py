"""`ModelOptions`: how to make a model of a source, for the commands and for `serve`."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from tensorwright._base.errors import InputError
from tensorwright._model import Model
from tensorwright._sources import hub
from tensorwright._sources.assembly import Pooling, Task, pretrained
from tensorwright._sources.loading import is_repository, load


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The keyword arguments of `pretrained`. It can be sent to another process."""

    task: Task | None = None
    file: str | None = None
    pooling: Pooling | None = None
    max_length: int | None = None

    def load(self, source: str | os.PathLike[str]) -> Model:
        """The model in a file, a folder or a hub address."""
        if is_pretrained(source):
            return pretrained(source, **self._given())
        return self.apply(load(source), str(source))

    def apply(self, model: Model, name: str) -> Model:
        """The options' effect on a model that is already built. `name` is for messages."""
        self.refuse(name)
        return model

    def refuse(self, name: str) -> None:
        """Raise if any option was given, since what is called `name` cannot take them."""
        for option in self._given():
            raise InputError(
                f"--{option.replace('_', '-')} applies to a pretrained model's folder or "
                f"repository, and {name} is neither."
            )

    def _given(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}


def is_pretrained(source: str | os.PathLike[str]) -> bool:
    """Whether `source` is a folder, here or on the hub, and not one model's file."""
    return is_repository(source) or (hub.is_address(source) and Path(source).suffix != ".onnx")
