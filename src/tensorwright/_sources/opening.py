"""Reading a model that is one file or one object, and advice for a source that is neither."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from tensorwright._base.errors import ModelError, with_context
from tensorwright._base.files import TABLE_SUFFIXES
from tensorwright._base.mapping import mapped, snapshot
from tensorwright._base.progress import shown
from tensorwright._base.starting import fewer_collections, import_onnx_ir
from tensorwright._model.model import Model
from tensorwright._sources import hub, trees
from tensorwright._sources.remembering import remembered

if TYPE_CHECKING:
    import onnx


class Estimator(Protocol):
    """A trained object of LightGBM, XGBoost, CatBoost or scikit-learn."""

    @property
    def predict(self) -> Any: ...


Source: TypeAlias = (
    "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto | Estimator"
)


def open_source(source: Source) -> Model:
    """The model in one file, in bytes or in a trained object."""
    is_path = isinstance(source, str | os.PathLike)
    try:
        if hub.is_address(source):
            path, fetch = hub.download(str(source))
            return remembered((str(path),), lambda: _model(_read_blob(path), path, fetch))
        if isinstance(source, str | os.PathLike):
            path = Path(source).absolute()
            # A file of trees is parsed whole, so a mapped copy would only cost.
            read = partial(snapshot, in_memory=trees.is_tree_file(path), meanwhile=import_onnx_ir)
            with shown("Reading the model"):
                return remembered((str(path),), lambda: _model(_read_file(path, read), path))
        if trees.is_trained(source):
            return trees.from_object(source)
        return _model(_serialized(source), None)
    except ModelError as error:
        kind = type(source).__name__ if trees.is_trained(source) else "model"
        what = str(source).partition("\n")[0] if is_path else f"the {kind}"
        advice = hub_advice(source) or (_path_advice(str(source)) if is_path else "")
        advised = ModelError(f"{str(error).removesuffix('.')}.{advice}") if advice else error
        raise with_context(f"Cannot load {what}", advised) from error.__cause__


def hub_advice(source: object) -> str:
    """A sentence for a source that is not here, and looks like a repository's name or page."""
    if not isinstance(source, str) or source.endswith((".onnx", *trees.SUFFIXES)):
        return ""
    found = re.fullmatch(r"(?:https://[^/]+/)?((\w[\w.-]*)/[\w.-]+)/?", source)
    is_remote = found and not os.path.lexists(found[2])
    return f" For a model on the hub, write hf://{found[1]}." if found and is_remote else ""


def _path_advice(text: str) -> str:
    """A sentence for what was taken as a model's path, and is something else."""
    if "\n" in text:
        return " For a model's own text, pass text.encode()."
    if text.startswith("hf:/") and not hub.is_address(text):
        return " Give an hf:// address as a str, since a Path drops one of its slashes."
    if text.endswith((".safetensors", "config.json", "pytorch_model.bin")):
        return " That is one file of a pretrained model. Name the folder that holds it."
    if text.lower().endswith(TABLE_SUFFIXES):
        return " That is a table's name. The model comes first, and then the table."
    return ""


@fewer_collections("load")
def _model(
    data: bytes | memoryview, path: Path | None, fetch: Callable[[str], Path] | None = None
) -> Model:
    import_onnx_ir()
    from tensorwright._onnx.reading import read

    return trees.from_file(data) or Model(read(data, path, fetch))


def _read_blob(path: Path) -> memoryview:
    with path.open("rb") as file:  # The hub's cache never rewrites a file.
        return mapped(file)


def _read_file(path: Path, read: Callable[[Path], bytes | memoryview]) -> bytes | memoryview:
    try:
        return read(path)
    except (OSError, ValueError) as error:
        raise ModelError(f"{getattr(error, 'strerror', error)}.") from error


def _serialized(source: object) -> bytes:
    import onnx

    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not isinstance(source, onnx.ModelProto):
        raise ModelError(
            f"Expected a path, bytes or a ModelProto; got a {type(source).__name__}. Trained "
            "objects load from LightGBM, XGBoost, CatBoost and scikit-learn."
        )
    try:
        data: bytes = source.SerializeToString()
    except Exception as error:
        raise ModelError("A ModelProto holds 2 GB at most. Save it, and load the path.") from error
    return data
