"""Files on this machine or behind a URL, through one interface."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import platformdirs
import pyarrow as pa
import pyarrow.fs as arrow_fs

from tensorwright._base.errors import InputError
from tensorwright._base.files import Permissions, atomic_write
from tensorwright.batch._urls import Url, without_password

_UPLOAD_BYTES = 64 << 20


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
        url = Url.parse(text)
        if url is None or os.path.exists(text):  # noqa: PTH110 (`Path` raises on a long name.)
            return cls(without_password(str(Path(text))), str(Path(text).absolute()))
        variables = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
        label, remote = url.label, _Remote(url.for_arrow(), variables)
        try:
            filesystem, path = _connect(remote)
        except (pa.ArrowException, OSError, ValueError, ImportError) as error:
            reason = str(error).replace(remote.url, label)
            raise InputError(f"Cannot open {label}: {reason}") from None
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

    def permissions(self) -> Permissions | None:
        return None if self.remote else Permissions.of(Path(self.path))

    def in_cache(self) -> Path:
        """A place on this machine for work on a file in a store, which cannot append."""
        cache = os.environ.get("TENSORWRIGHT_CACHE") or platformdirs.user_cache_dir("tensorwright")
        return Path(cache, "jobs", hashlib.sha256(self.label.encode()).hexdigest()[:32])

    @contextmanager
    def writing(self, permissions: Permissions | None = None) -> Iterator[IO[bytes]]:
        """A file that takes this place, whole, if the block ends without an error."""
        if self.remote:
            with tempfile.TemporaryFile() as file:
                yield file
                file.seek(0)
                self._upload(file)
        else:
            Path(self.path).parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(Path(self.path), permissions) as local_file:
                yield local_file

    def write_bytes(self, data: bytes, permissions: Permissions | None = None) -> None:
        with self.writing(permissions) as file:
            file.write(data)

    def replace_with(self, source: Path) -> None:
        """Move a finished file here, at once."""
        path = Path(self.path)
        if not self.remote and source.stat().st_dev == path.parent.stat().st_dev:
            if permissions := self.permissions():
                permissions.give_to(source)
            source.replace(path)
            return
        with source.open("rb") as original:
            if self.remote:
                self._upload(original)
            else:
                with self.writing() as copy:
                    shutil.copyfileobj(original, copy)
        source.unlink()

    def _upload(self, file: IO[bytes]) -> None:
        if self._filesystem.type_name == "s3":
            self._upload_to_s3(file)
            return
        temporary = self.parent / f".{self.name}.{os.urandom(6).hex()}.tmp"
        try:
            with self._filesystem.open_output_stream(temporary.path, compression=None) as stream:
                shutil.copyfileobj(file, stream)
            self._filesystem.move(temporary.path, self.path)
        except BaseException:
            with suppress(OSError):
                temporary.delete()
            raise

    def _upload_to_s3(self, file: IO[bytes]) -> None:
        """Straight to its key, which shows nothing until the end. S3 moves only up to 5 GiB."""
        stream = self._filesystem.open_output_stream(self.path, compression=None)
        try:
            while block := file.read(_UPLOAD_BYTES):
                stream.write(block)
                stream.flush()  # Or the whole file would queue in memory.
        except BaseException:
            # Arrow cannot abort an upload, and freeing the stream would publish what it has.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
            raise
        stream.close()

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self._filesystem.delete_file(self.path)

    def delete_folder(self) -> None:
        with suppress(FileNotFoundError):
            self._filesystem.delete_dir(self.path)
