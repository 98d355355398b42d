"""Finding models and their versions on disk. No name from a request is used as a path."""

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tensorwright._base import cache
from tensorwright._base.errors import DecodeError, InputError, ModelError, listing
from tensorwright._base.mapping import Fingerprint
from tensorwright._onnx.raw_data import data_locations
from tensorwright._sources.trees import is_tree_file
from tensorwright.serving._core.triton_config import CONFIG_FILE, TritonConfig, read_config

WARM_UP_FILE = "warmup.json"
_USUAL = TritonConfig().file_name
_VERSION = re.compile(r"[0-9]{1,18}")
_ARCHITECTURE = re.compile(rb'"(model_type|architectures?)"\s*:')


class StoredVersion(NamedTuple):
    """One version as it is on disk now. It equals an earlier one only if no file has changed."""

    name: str
    version: int
    path: Path
    """A model's file, or a version's folder."""
    stamp: tuple[tuple[str, int, int, int], ...]
    """Each file's name, inode, size and time of modification."""
    config: TritonConfig = TritonConfig()
    is_pretrained: bool = False

    def location(self) -> Path:
        """The file to load, or the folder of a pretrained model."""
        if self.config.error:
            raise ModelError(self.config.error)
        if self.is_pretrained or not self.path.is_dir():
            return self.path
        named = self.path / self.config.file_name
        if named.is_dir():  # Triton's layout for a model with data files.
            return _only_model(named)
        return (
            named if named.exists() or self.config.file_name != _USUAL else _only_model(self.path)
        )


def _only_model(folder: Path) -> Path:
    files = [path for path in _visible(folder) if path.suffix == ".onnx"]
    files = files or [*filter(is_tree_file, _visible(folder))]
    if len(files) == 1:
        return files[0]
    if folder / _USUAL in files:
        return folder / _USUAL
    found = listing(file.name for file in files)
    raise ModelError(f"Expected {_USUAL} or one model's file in {folder}; found {found}.")


def scan(root: Path, name: str | None) -> dict[str, list[StoredVersion]]:
    """Each model's versions, the highest first. Raises `OSError` if `root` cannot be read."""
    if not root.is_dir():
        return {name or root.stem: [_stored_version(name or root.stem, 1, root)]}
    if versions := _versions(name or root.name, root):
        return {name or root.name: versions}
    if _is_pretrained(root):
        return {name or root.name: [_pretrained(name or root.name, root)]}
    if name is not None:
        raise InputError(
            f"A name is for one model, but {root} has neither numbered version folders nor a "
            "pretrained model's config.json."
        )
    models = {}
    for path in _visible(root):
        with contextlib.suppress(FileNotFoundError):  # Removed just now.
            if path.is_dir() and (versions := _versions(path.name, path)):
                models[path.name] = versions
            elif _is_pretrained(path):
                models[path.name] = [_pretrained(path.name, path)]
            elif _is_model_file(path):
                models.setdefault(path.stem, [_stored_version(path.stem, 1, path)])
    return models


def _versions(name: str, folder: Path) -> list[StoredVersion]:
    paths = [path for path in _numbered(folder) if not _holds_versions(path)]
    config = read_config(folder) if paths else TritonConfig()
    if config.versions is not None:
        pinned = [path for path in paths if int(path.name) in config.versions]
        missing = f"{folder / CONFIG_FILE} pins {listing(sorted(config.versions))}; none is there."
        paths, config = (pinned, config) if pinned else (paths, config._replace(error=missing))
    versions = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            # Triton's and TensorFlow Serving's clients send tensors to a version's ONNX file.
            is_pretrained = _is_pretrained(path) and not any(path.glob("*.onnx"))
            stored = _stored_version(name, int(path.name), path)
            versions.append(stored._replace(config=config, is_pretrained=is_pretrained))
    return sorted(versions, key=lambda stored: stored[:3], reverse=True)


def _is_model_file(path: Path) -> bool:
    """An ONNX file, or a tree library's own file that has no export beside it."""
    if path.suffix == ".onnx":
        return path.is_file()
    return is_tree_file(path) and not path.with_suffix(".onnx").exists()


def _is_pretrained(folder: Path) -> bool:
    """Whether a folder has the `config.json` of transformers or timm, and not some other's."""
    with contextlib.suppress(OSError):
        return bool(_ARCHITECTURE.search((folder / "config.json").read_bytes()))
    return False


def _pretrained(name: str, folder: Path) -> StoredVersion:
    return _stored_version(name, 1, folder)._replace(is_pretrained=True)


def _numbered(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if _VERSION.fullmatch(path.name) and path.is_dir()]


def _holds_versions(folder: Path) -> bool:
    """Whether a folder with a number for its name is a model, such as `2024/1/model.onnx`."""
    with contextlib.suppress(FileNotFoundError):
        return bool(_numbered(folder)) and not any(folder.glob("*.onnx"))
    return False


def _stored_version(name: str, version: int, path: Path) -> StoredVersion:
    if path.is_dir():
        return StoredVersion(name, version, path, _stamp(_files_below(path)))
    own = _stamp([path])
    data = [] if is_tree_file(path) else [x for x in _data_files(path, own) if x.exists()]
    return StoredVersion(name, version, path, own + _stamp(data))


def _files_below(folder: Path, depth: int = 3) -> Iterator[Path]:
    for path in _visible(folder):
        if path.is_dir() and depth:
            yield from _files_below(path, depth - 1)
        elif path.exists():
            yield path


def _stamp(files: Iterable[Path]) -> tuple[tuple[str, int, int, int], ...]:
    stats = ((file.name, file.stat()) for file in files)
    return tuple((name, stat.st_ino, stat.st_size, stat.st_mtime_ns) for name, stat in stats)


@functools.lru_cache(maxsize=4096)
def _data_files(path: Path, stamp: object) -> list[Path]:
    """The files that a model keeps its weights in. It is read again only when `stamp` changes."""
    with contextlib.suppress(OSError, DecodeError):  # Loading it will say what is wrong.
        now, read = Fingerprint.of(path.stat()), functools.partial(_locations, path)
        locations = cache.kept(("data files", now), read) if now.is_settled else read()
        return [path.parent / location for location in locations]
    return []


def _locations(path: Path) -> list[str]:
    return data_locations(path.read_bytes())


def _visible(folder: Path) -> list[Path]:
    """What a folder holds, without staging files and a volume's own folders."""
    paths = folder.iterdir()
    return sorted(p for p in paths if not p.name.startswith(".") and p.name != "lost+found")
