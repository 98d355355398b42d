"""Compiled regions in the start-up cache."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from tensorwright._base.errors import ModelError
from tensorwright._compiler.image import Image
from tensorwright._compiler.launching import Launcher
from tensorwright._compiler.llvm import jit
from tensorwright._compiler.runtime.team import Team
from tensorwright._engines.protocol import Settings
from tensorwright._model.prepared import PreparedModel


@dataclass(frozen=True, eq=False)
class Stored:
    """Code whose weights are mapped from the cache, and so shared with other processes."""

    launcher: Launcher
    details: Any
    """What was stored with it."""


class _Missing(Exception):
    """The cache does not have it."""


def recalled(model: PreparedModel, settings: Settings, name: str) -> Stored | None:
    """What `stored` kept under this name, for this precision and this processor."""

    def load() -> Stored:
        if not (model.memo and (found := model.memo.recall(_key(settings, name)))):
            raise _Missing
        team = model.shared_while_used(("team", settings.threads), partial(Team, settings.threads))
        return Stored(Launcher(found[0], team), found[1])

    try:
        return model.shared_while_used(("stored", name, settings.precision, settings.threads), load)
    except (_Missing, ModelError):  # The system may forbid executable memory.
        return None


def stored(
    model: PreparedModel, settings: Settings, name: str, image: Image, details: object
) -> Stored | None:
    """Keep an image, if the model came from files and the cache has room. Returns it as kept."""
    is_kept = model.memo and model.memo.keep(_key(settings, name), (image, details))
    return recalled(model, settings, name) if is_kept else None


def _key(settings: Settings, name: str) -> tuple[object, ...]:
    return "image", name, settings.precision, jit.host()
