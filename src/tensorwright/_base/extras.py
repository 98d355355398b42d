"""Optional dependencies, imported on first use."""

import importlib.util
import json
import os
from typing import Any

from tensorwright._base.errors import Error, ModelError

_TELEMETRY_SWITCHES = ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT")
_EXTRAS = {
    "hub": ("huggingface_hub", "hf:// addresses"),
    "text": ("tokenizers", "models of text or speech"),
    "image": ("pillow_heif", "pictures"),
    "audio": ("av", "recordings"),
    "batch": ("pyarrow", "tables"),
    "excel": ("python_calamine", "workbooks"),
    "serve": ("uvicorn", "a server"),
}
"""Those that one job may need together, each with a module that it installs, and its use."""


class MissingExtraError(Error, ImportError):
    """A feature needs a package that is not installed."""


def require(module: str, extra: str) -> Any:
    """Import `module`, or raise an error with the command that installs its `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f"This needs {error.name}, which the {extra!r} extra installs: "
        message += f'pip install "{_requirement(extra)}"'
        # Which of them a model needs is known only once it has been fetched and read.
        if others := [
            f"{other} for {use}"
            for other, (sign, use) in _EXTRAS.items()
            if other != extra and extra in _EXTRAS and not _is_installed(sign)
        ]:
            message += f"\nIn the brackets, add any others that you need: {', '.join(others)}."
        raise MissingExtraError(message) from error


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False


def require_tokenizers() -> Any:
    """The `tokenizers` library. An upgrade that names no extra can leave 1.0 in place."""
    library = require("tokenizers", "text")
    if not hasattr(library.Tokenizer, "no_padding"):
        raise MissingExtraError(
            "This needs a release of tokenizers before 1.0, which the 'text' extra installs: "
            f'pip install "{_requirement("text")}"'
        )
    return library


def _requirement(extra: str) -> str:
    """Name the place that this copy was installed from, since the name alone may not find it."""
    from importlib import metadata

    try:
        origin = json.loads(
            metadata.distribution("tensorwright").read_text("direct_url.json") or ""
        )
    except (metadata.PackageNotFoundError, ValueError):
        return f"tensorwright[{extra}]"
    vcs = origin.get("vcs_info")
    url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
    return f"tensorwright[{extra}] @ {url}"


def import_engine(name: str) -> Any:
    """Import an engine's module with its telemetry off, unless the user chose otherwise."""
    for variable in _TELEMETRY_SWITCHES:
        os.environ.setdefault(variable, "1")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise ModelError(
            f"The {package} engine is not installed ({error}). Run `pip install {package}`, "
            'or use engine="auto" where it has no wheel.'
        ) from error
