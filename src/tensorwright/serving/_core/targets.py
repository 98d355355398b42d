"""Working out what `serve` was given."""

import os
from pathlib import Path

from tensorwright._base.errors import InputError, ModelError
from tensorwright._model import Model
from tensorwright._runtime.function import Function
from tensorwright._runtime.references import Target, imported, parse_reference
from tensorwright._runtime.session import Session
from tensorwright._sources import hub, load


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
    if reference := parse_reference(str(source)):
        return reference[1].rpartition(".")[2], imported(*reference)
    raise ModelError(f"Cannot serve {source}: there is no such file or folder.")
