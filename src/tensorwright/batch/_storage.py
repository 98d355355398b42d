"""Files on this machine or behind a URL, through one interface."""

from __future__ import annotations

import functools
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.fs as arrow_fs

from tensorwright._base.errors import InputError
from tensorwright._base.files import atomic_write


@dataclass(frozen=True)
class _Remote:
    """How to reach a store. It travels to Ray's workers, which may lack the user's variables."""

    url: str = field(repr=False)
    variables: tuple[tuple[str, str], ...] = field(repr=False)


@functools.cache
def _connect(remote: _Remote) -> tuple[Any, str]:
    for name, value in remote.variables:
        os.environ.setdefault(name, value)
    # Without credentials, AWS's library would ask a metadata address that the user never named.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    filesystem, path = arrow_fs.FileSystem.from_uri(remote.url)
    return filesystem, path


@dataclass(frozen=True)
class Location:
    """A file or a folder. It holds nothing open, so it can be sent to another process."""

    label: str
    """As the user wrote it, without any credentials."""
    path: str
    remote: _Remote | None = None
    size: int = 0
    """This and `modified` are set by `listing` and `find`."""
    modified: int = 0

    @classmethod
    def of(cls, given: str | os.PathLike[str]) -> Location:
        text = os.fspath(given)
        if "://" not in text or Path(text).exists():
            return cls(str(Path(text)), str(Path(text).absolute()))
        parts = urlsplit(text)
        label = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")
        variables = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
        remote = _Remote(text, variables)
        try:
            filesystem, path = _connect(remote)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot open {label}: {str(error).replace(text, label)}") from None
        return cls(label, path.rstrip("/"), None if filesystem.type_name == "local" else remote)

    @property
    def _filesystem(self) -> Any:
        return _connect(self.remote)[0] if self.remote else arrow_fs.LocalFileSystem()

    @property
    def name(self) -> str:
        return Path(self.path).name

    @property
    def suffix(self) -> str:
        return Path(self.path).suffix.lower()

    @property
    def parent(self) -> Location:
        return Location(posixpath.dirname(self.label), os.path.dirname(self.path), self.remote)  # noqa: PTH120

    def __truediv__(self, name: str) -> Location:
        return Location(posixpath.join(self.label, name), f"{self.path}/{name}", self.remote)

    def __str__(self) -> str:
        return self.label

    def find(self) -> Location | None:
        """This, with its size and time, if it is a file."""
        if not self.remote:
            status = Path(self.path).stat() if Path(self.path).is_file() else None
            return status and replace(self, size=status.st_size, modified=status.st_mtime_ns)
        info = self._filesystem.get_file_info(self.path)
        return replace(self, size=info.size, modified=info.mtime_ns or 0) if info.is_file else None

    def is_folder(self) -> bool:
        if not self.remote:
            return Path(self.path).is_dir()
        return bool(self._filesystem.get_file_info(self.path).type == arrow_fs.FileType.Directory)

    def listing(self) -> dict[str, Location]:
        """The files at any depth below this folder, by their paths from it."""
        selector = arrow_fs.FileSelector(self.path, allow_not_found=True, recursive=True)
        found = {}
        for info in self._filesystem.get_file_info(selector):
            if info.is_file:
                name = info.path[len(self.path) :].lstrip("/")
                found[name] = replace(self / name, size=info.size, modified=info.mtime_ns or 0)
        return found

    def open(self) -> pa.NativeFile:
        if self.remote:
            return self._filesystem.open_input_file(self.path)
        return pa.OSFile(os.fsencode(self.path))

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    @contextmanager
    def writing(self) -> Iterator[Any]:
        """A file that takes this place, whole, if the block ends without an error."""
        if not self.remote:
            Path(self.path).parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(Path(self.path)) as file:
                yield file
            return
        # Arrow completes an upload even when it is abandoned, so it goes under another name first.
        temporary = self.parent / f".{self.name}.{os.urandom(6).hex()}.tmp"
        try:
            with self._filesystem.open_output_stream(temporary.path, compression=None) as stream:
                yield stream
            self._filesystem.move(temporary.path, self.path)
        except BaseException:
            with suppress(OSError):
                temporary.delete()
            raise

    def write_bytes(self, data: bytes | pa.Buffer) -> None:
        with self.writing() as file:
            file.write(data)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self._filesystem.delete_file(self.path)

    def delete_folder(self) -> None:
        with suppress(FileNotFoundError):
            self._filesystem.delete_dir(self.path)
