"""Models on the Hugging Face hub."""

import os
import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorwright._base.errors import ModelError
from tensorwright._base.extras import require
from tensorwright._sources.hub_cache import Snapshot, downloaded_files, snapshot_of

_SCHEME = "hf://"
_EXPECTED = (
    "Expected hf://owner/repo/path.onnx or hf://owner/repo, with an optional @revision on repo."
)


def is_address(source: object) -> bool:
    """Whether `source` names something on the hub."""
    return isinstance(source, str) and source.startswith(_SCHEME)


def is_repository(address: str) -> bool:
    """Whether an address names a whole repository, and not a file in one."""
    return not (snapshot_of(address) or _parse(address.rstrip("/"))).path_in_repo


def parts_of(address: str) -> tuple[str, str | None, str]:
    """An address's `owner/repo`, its revision if it states one, and its path in the repository."""
    uri = _parse(address.rstrip("/"))
    return uri.id, uri.revision, uri.path_in_repo


def download(address: str) -> tuple[Path, Callable[[str], Path]]:
    """Fetch `hf://[datasets/]owner/repo[@revision]/path` into the hub's cache.

    Returns its path, and a function that fetches a data file from beside it.
    """
    snapshot = snapshot_of(address)
    folder, file = posixpath.split((snapshot or _parse(address)).path_in_repo)
    fetch = _fetcher(address, folder, snapshot)
    return fetch(file), fetch


def open_folder(address: str) -> tuple[set[str], Callable[[str], Path]]:
    """The files in a repository or in a folder of one, and a function that fetches one of them.

    All come from one commit. Offline, the hub's cache has the list, or else at least the files.
    """
    snapshot = snapshot_of(address)
    if not (snapshot and (paths := snapshot.listing())):
        snapshot, paths = _listed(address)
    prefix = posixpath.join(snapshot.path_in_repo, "")
    names = {path.removeprefix(prefix) for path in paths if path.startswith(prefix)}
    return names, _fetcher(address.rstrip("/"), snapshot.path_in_repo, snapshot)


def _listed(address: str) -> tuple[Snapshot, list[str]]:
    client, uri = _client(), _parse(address.rstrip("/"))
    try:
        with client.utils.disable_progress_bars():  # Nothing is fetched yet but the list.
            snapshot = Path(
                client.snapshot_download(
                    uri.id, repo_type=uri.type, revision=uri.revision, allow_patterns="config.json"
                )
            )
    except Exception as error:  # The client lets its HTTP library's errors through.
        raise ModelError(f"The hub did not list the repository: {error}") from error
    try:
        tree = client.get_cached_repo_tree(uri.id, repo_type=uri.type, revision=snapshot.name)
        paths = [file.path for file in tree]
    except client.errors.CachedRepoTreeNotFoundError:
        paths = downloaded_files(snapshot)
    return Snapshot(snapshot, uri.path_in_repo), paths


def _client() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    return require("huggingface_hub", "hub")


def _parse(address: str) -> Any:
    parse = _client().parse_hf_uri
    try:
        uri = parse(address)
    except ValueError as error:
        raise ModelError(f"{_EXPECTED} {error}") from error
    if not uri.is_repo:
        raise ModelError(_EXPECTED)
    return uri


def _fetcher(address: str, folder: str, snapshot: Snapshot | None) -> Callable[[str], Path]:
    def fetch(location: str) -> Path:
        name = posixpath.normpath(posixpath.join(folder, location))
        is_inside = not name.startswith(("/", ".."))
        if snapshot and is_inside and os.path.isfile(snapshot.folder / name):  # noqa: PTH113
            return snapshot.folder / name
        uri = _parse(address)
        revision = snapshot.folder.name if snapshot else uri.revision
        try:
            path = _client().hf_hub_download(uri.id, name, repo_type=uri.type, revision=revision)
        except Exception as error:
            raise ModelError(f"The hub did not give {name!r}: {error}") from error
        return Path(path)

    return fetch
