"""Models on the Hugging Face hub."""

import os
import posixpath
from collections.abc import Callable
from pathlib import Path

from tensorwright._base.errors import ModelError
from tensorwright._base.extras import require

_SCHEME = "hf://"
_EXPECTED = "Expected hf://owner/repo/path.onnx, with an optional @revision on repo."


def is_address(source: object) -> bool:
    """Whether `source` names a file on the hub."""
    return isinstance(source, str) and source.startswith(_SCHEME)


def download(address: str) -> tuple[Path, Callable[[str], Path]]:
    """Fetch `hf://[datasets/]owner/repo[@revision]/path` into the hub's cache.

    Returns its path, and a function that fetches a data file from beside it.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    client = require("huggingface_hub", "hub")
    try:
        uri = client.parse_hf_uri(address)
    except ValueError as error:
        raise ModelError(f"{_EXPECTED} {error}") from error
    if not (uri.is_repo and uri.path_in_repo):
        raise ModelError(_EXPECTED)
    folder, file = posixpath.split(uri.path_in_repo)

    def fetch(location: str) -> Path:
        name = posixpath.normpath(posixpath.join(folder, location))
        try:
            path = client.hf_hub_download(uri.id, name, repo_type=uri.type, revision=uri.revision)
        except Exception as error:  # The client lets its HTTP library's errors through.
            raise ModelError(f"The hub did not give {name!r}: {error}") from error
        return Path(path)

    return fetch(file), fetch
