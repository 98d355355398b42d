"""`module:object`: a model, a session or a function that Python code defines."""

import importlib
import operator
import re
import sys
from pathlib import Path
from typing import TypeAlias

from tensorwright._base.errors import ModelError, suggestion
from tensorwright._model import Model
from tensorwright._runtime.function import Function
from tensorwright._runtime.session import Session

Target: TypeAlias = Model | Session | Function

_REFERENCE = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<object>[\w.]+)")


def parse_reference(source: object) -> tuple[str, str] | None:
    """The module and the object that `source` names, unless it is anything else."""
    found = _REFERENCE.fullmatch(source) if isinstance(source, str) else None
    return (found["module"], found["object"]) if found and not Path(found[0]).exists() else None


def imported(location: str, attribute: str) -> Target:
    """Import the object, from the working folder or from a file."""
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
