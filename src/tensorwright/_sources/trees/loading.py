"""Telling whose object or file it is, and reading it with that library's reader."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorwright._base.errors import DecodeError, Error, ModelError
from tensorwright._base.starting import import_onnx_ir
from tensorwright._model.model import Model

if TYPE_CHECKING:
    from tensorwright._sources.trees.trained import Trained

SUFFIXES = (".txt", ".json", ".ubj", ".cbm")
"""Those of the libraries' own files. A file is read by its content, whatever it is called."""

_LIBRARIES = ("lightgbm", "xgboost", "catboost", "sklearn")
_HEAD = 256
_STARTS = {
    "lightgbm": rb"\s*tree\s*\n\s*version=",
    "ubjson": rb"\{[LlIUi]\0{0,7}\x07(learner|version)",
    "cbm": rb"CBM1",
    "json": rb'\s*\{\s*"(learner"|version"\s*:\s*\[|ctr_data"|features_info"|model_info")',
}
_UNREADABLE = {
    rb"\x80[\x02-\x05]|\x78[\x01\x5e\x9c\xda]|ZF0x": (
        "It is a pickle, and opening one can run any code. If you trust it, load it yourself with "
        "joblib.load, and pass the object to tw.load. Its save method then writes an ONNX file."
    ),
    rb'\s*\{\s*"name"\s*:\s*"tree"|\s*\[\s*\{\s*"nodeid"|booster\[0\]': (
        "It is a dump of trees for people to read, which leaves out what scoring needs. Write the "
        "model with save_model, and not dump_model."
    ),
    rb"binf|.{136,150}(reg|binary|multi|rank|count):[a-z]": (
        "It is in XGBoost's old binary format. Open it with the XGBoost that wrote it, and save it "
        "under a name that ends in .json or .ubj."
    ),
}


def is_trained(source: object) -> bool:
    """Whether `source` is an object of one of the libraries, or of a class derived from one."""
    return any(_library(kind) in _LIBRARIES for kind in type(source).__mro__)


def is_tree_file(path: Path) -> bool:
    """Whether a file is named, and starts, like one that a library saves its model in."""
    try:
        if path.suffix.lower() not in SUFFIXES or not path.is_file():  # A pipe is read only once.
            return False
        with path.open("rb") as file:
            return _format(file.read(_HEAD)) is not None
    except (OSError, ValueError):
        return False


def from_object(estimator: Any) -> Model:
    """Read a trained object, and check the result against its own `predict`."""
    import_onnx_ir()
    from tensorwright._sources.trees.checking import check
    from tensorwright._sources.trees.pipelines import read_object

    return _built(lambda: read_object(estimator), "It cannot be read", check)


def from_file(data: bytes | memoryview) -> Model | None:
    """Read a library's own file. Returns `None` for any other, unless it is a common mistake."""
    head = bytes(data[:_HEAD])
    if (kind := _format(head)) is None:
        for start, advice in _UNREADABLE.items():
            if not head.startswith(b"\x08") and re.match(start, head, re.DOTALL):  # ONNX's first.
                raise ModelError(advice)
        return None
    content = bytes(data).removeprefix(codecs.BOM_UTF8)
    return _built(lambda: (_read(kind, content), None), "It is damaged", None)


def _library(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _format(head: bytes) -> str | None:
    head = head.removeprefix(codecs.BOM_UTF8)
    return next((kind for kind, start in _STARTS.items() if re.match(start, head)), None)


def _read(kind: str, content: bytes) -> Trained:
    from tensorwright._base.json_text import parse_json
    from tensorwright._sources.trees import catboost, lightgbm, ubjson, xgboost

    if kind == "lightgbm":
        return lightgbm.read_text(content)
    if kind == "cbm":
        return catboost.read_binary(content)
    document = ubjson.parse(content) if kind == "ubjson" else parse_json(content, unique_keys=False)
    read = xgboost.read_document if "learner" in document else catboost.read_document
    return read(document)


def _built(
    read: Callable[[], tuple[Trained, Any]], trouble: str, check: Callable[..., None] | None
) -> Model:
    import numpy as np

    from tensorwright._sources.trees.folding import folded
    from tensorwright._sources.trees.writing import as_model

    try:
        with np.errstate(all="ignore"):
            trained, predict = read()
            trained = folded(trained)
            model = as_model(trained)
            if check:
                check(trained, predict)
    except DecodeError as error:
        raise ModelError(f"{trouble}: {error}") from error
    except Error:
        raise
    except KeyError as error:
        raise ModelError(f"{trouble}: it lacks {error}.") from error
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise ModelError(f"{trouble}: {error}") from error
    return model
