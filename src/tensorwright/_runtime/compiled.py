"""Transitional."""

from typing import Any

from tensorwright._runtime.programs import Compiled as Compiled
from tensorwright._runtime.programs import SessionOptions, SessionPrograms
from tensorwright._runtime.scope import Scope


def Target(model: Any, *_: object, exact: bool) -> SessionPrograms:
    return SessionPrograms(model, SessionOptions(), Scope(), {})
