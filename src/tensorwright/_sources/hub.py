"""Models on the Hugging Face hub."""

import os
import posixpath
from collections.abc import Callable
from pathlib import Path

from tensorwright._base.errors import ModelError
from tensorwright._base.extras import require

_SCHEME = "hf://"


def is_address(source: object) -> bool:
    """Whether `source` names a file on the hub."""
    return isinstance(source, str) and source.startswith(_SCHEME)


def download(address: str) -> tuple[Path, Callable[[str], Path]]:
    """Fetch `hf://owner/repo[@revision]/path` into the hub's cache.

    Returns its path, and a function that fetches a data file from beside it.
    """
    parts = address.removeprefix(_SCHEME).split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ModelError("Expected hf://owner/repo/path.onnx, with an optional @revision on repo.")
    owner, repo, file = parts
    repo, _, revision = repo.partition("@")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    client = require("huggingface_hub", "hub")

    def fetch(location: str) -> Path:
        name = posixpath.normpath(posixpath.join(posixpath.dirname(file), location))
        try:
            return Path(client.hf_hub_download(f"{owner}/{repo}", name, revision=revision or None))
        except Exception as error:  # The client lets its HTTP library's errors through.
            raise ModelError(f"The hub did not give {name!r}: {error}") from error

    return fetch(posixpath.basename(file)), fetch
