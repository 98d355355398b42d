"""Finding models and their versions on disk. No name from a request is used as a path."""

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

from tensorwright._base.errors import InputError, ModelError, listing

WARM_UP_FILE = "warmup.json"
_VERSION = re.compile(r"[0-9]{1,18}")


class StoredVersion(NamedTuple):
    """One version as it is on disk now. It equals an earlier one only if no file has changed."""

    name: str
    version: int
    path: Path
    """A model's file, or a version's folder."""
    stamp: tuple[tuple[str, int, int, int], ...]
    """Each file's name, inode, size and time of modification."""

    def model_file(self) -> Path:
        """The file to load."""
        if not self.path.is_dir():
            return self.path
        files = [path for path in _visible(self.path) if path.suffix == ".onnx"]
        if len(files) == 1:
            return files[0]
        if self.path / "model.onnx" in files:
            return self.path / "model.onnx"
        found = listing(file.name for file in files)
        raise ModelError(f"Expected model.onnx or one .onnx file in {self.path}; found {found}.")


def scan(root: Path, name: str | None) -> dict[str, list[StoredVersion]]:
    """Each model's versions, the highest first. Raises `OSError` if `root` cannot be read."""
    if not root.is_dir():
        return {name or root.stem: [_stored_version(name or root.stem, 1, root)]}
    if versions := _versions(name or root.name, root):
        return {name or root.name: versions}
    if name is not None:
        raise InputError(f"A name is for one model, but {root} has no numbered version folders.")
    models = {}
    for path in _visible(root):
        with contextlib.suppress(FileNotFoundError):  # Removed just now.
            if path.is_dir() and (versions := _versions(path.name, path)):
                models[path.name] = versions
            elif path.suffix == ".onnx" and path.is_file():
                models.setdefault(path.stem, [_stored_version(path.stem, 1, path)])
    return models


def _versions(name: str, folder: Path) -> list[StoredVersion]:
    versions = []
    for path in _visible(folder):
        if _VERSION.fullmatch(path.name) and path.is_dir():
            with contextlib.suppress(FileNotFoundError):
                versions.append(_stored_version(name, int(path.name), path))
    return sorted(versions, reverse=True)


def _stored_version(name: str, version: int, path: Path) -> StoredVersion:
    files = [file for file in _visible(path) if file.exists()] if path.is_dir() else [path]
    stats = ((file.name, file.stat()) for file in files)
    stamp = tuple((file, stat.st_ino, stat.st_size, stat.st_mtime_ns) for file, stat in stats)
    return StoredVersion(name, version, path, stamp)


def _visible(folder: Path) -> list[Path]:
    """What a folder holds, without staging files and a volume's own folders."""
    paths = folder.iterdir()
    return sorted(p for p in paths if not p.name.startswith(".") and p.name != "lost+found")
