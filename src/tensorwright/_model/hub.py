"""Models on the Hugging Face hub."""

import os
import posixpath
from pathlib import Path

from tensorwright._errors import ModelError
from tensorwright._extras import require

_SCHEME = "hf://"


def is_address(source: object) -> bool:
    """Whether `source` names a file on the hub."""
    return isinstance(source, str) and source.startswith(_SCHEME)


def download(address: str) -> Path:
    """Fetch `hf://owner/repo[@revision]/path` and its data files into the hub's cache."""
    parts = address.removeprefix(_SCHEME).split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ModelError("Expected hf://owner/repo/path.onnx, with an optional @revision on repo.")
    owner, repo, file = parts
    repo, _, revision = repo.partition("@")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    client = require("huggingface_hub", "hub")

    def fetch(name: str) -> Path:
        try:
            return Path(client.hf_hub_download(f"{owner}/{repo}", name, revision=revision or None))
        except Exception as error:  # The client lets its HTTP library's errors through.
            raise ModelError(f"The hub did not give {name!r}: {error}") from error

    path = fetch(file)
    for location in _data_files(path):
        fetch(posixpath.normpath(posixpath.join(posixpath.dirname(file), location)))
    return path


def _data_files(path: Path) -> list[str]:
    from tensorwright._model.reading import parse
    from tensorwright._model.weights import external_locations

    return external_locations(parse(path.read_bytes()))
