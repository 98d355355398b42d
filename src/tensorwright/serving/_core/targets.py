"""Working out what `serve` was given."""

import importlib
import operator
import os
import re
import sys
from pathlib import Path
from typing import TypeAlias

from tensorwright._base.errors import InputError, ModelError, suggestion
from tensorwright._model import Model
from tensorwright._runtime.session import Session
from tensorwright._sources import hub, load
from tensorwright.serving._function import Function

Target: TypeAlias = Model | Session | Function

_REFERENCE = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<object>[\w.]+)")


def resolve(source: object) -> Path | tuple[str, Target]:
    """A file or folder to watch, or else something to serve and its default name."""
    if isinstance(source, Function):
        name = getattr(source.function, "__name__", "")
        return name if name.isidentifier() else "model", source
    if isinstance(source, Model | Session):
        return "model", source
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Expected a path, a Model, a Session or a Function; got a {type(source).__name__}. "
            "Give a function its signature with tw.serving.Function(function, signature)."
        )
    if hub.is_address(source):
        return Path(source).name.removesuffix(".onnx"), load(source)
    if Path(source).exists():
        return Path(os.path.abspath(source))  # noqa: PTH100 - links stay, so they can be repointed.
    if reference := _REFERENCE.fullmatch(str(source)):
        attribute = reference["object"]
        return attribute.rpartition(".")[2], _imported(reference["module"], attribute)
    raise ModelError(f"Cannot serve {source}: there is no such file or folder.")


def _imported(location: str, attribute: str) -> Target:
    path = Path(location)
    folder, name = (path.parent, path.stem) if path.suffix == ".py" else (Path(), location)
    sys.path.insert(0, str(folder.absolute()))
    try:
        # pkgutil.resolve_name would refuse a file whose name is no identifier, like my-model.py.
        module = importlib.import_module(name)
    except Exception as error:
        raise ModelError(f"Cannot import {location}: {type(error).__name__}: {error}") from error
    try:
        found: object = operator.attrgetter(attribute)(module)
    except AttributeError:
        hint = suggestion(attribute, dir(module))
        raise ModelError(f"{location} has nothing called {attribute!r}.{hint}") from None
    if not isinstance(found, Model | Session | Function):
        raise ModelError(
            f"Expected {location}:{attribute} to be a tw.serving.Function, a Model or a Session; "
            f"it is a {type(found).__name__}."
        )
    return found
