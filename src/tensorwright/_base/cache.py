"""The start-up cache: one private folder of files that are each whole, or count as missing.

A file is named by a hash of its key and of the software that wrote it. It ends with a checksum of
that name and its content. It appears atomically and is never written again, so any number of
processes may share the folder, and a file that is mapped outlives its eviction. Nothing here raises
for a full, read-only or damaged cache: that only costs the time to compute the value again.
"""

from __future__ import annotations

import functools
import hashlib
import io
import logging
import math
import os
import pickle
import shutil
import stat
import struct
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tensorwright._base.errors import InputError
from tensorwright._base.mapping import Fingerprint, mapped, release
from tensorwright._base.software import software

T = TypeVar("T")
Key: TypeAlias = tuple[object, ...]
"""Its `repr` must be the same in every process."""
Bytes: TypeAlias = bytes | memoryview

_DEFAULT_GIGABYTES = 20
_LARGE_BYTES = 1 << 21
"""A larger file is mapped, and its checksum is computed only when its fingerprint is new."""
_LEAST_FILE_BYTES = 1 << 16
"""What a small file counts as, which bounds their number too."""
_PIECE_BYTES = 1 << 23
_ALIGNMENT = 64
_SOURCE = "our source"
"""Starts the keys that lead to the hash of the software, and so cannot hold it."""
_TRAILER = struct.Struct("<QI")
_log = logging.getLogger("tensorwright")


def root() -> Path:
    """The folder of all the library's caches."""
    if chosen := os.environ.get("TENSORWRIGHT_CACHE"):
        return Path(chosen)
    import platformdirs

    return Path(platformdirs.user_cache_dir("tensorwright"))


def most_bytes() -> float:
    """The bound on the cache's size. It is 0 where the cache is off."""
    text = os.environ.get("TENSORWRIGHT_CACHE_GB") or _DEFAULT_GIGABYTES
    with suppress(ValueError):
        if 0 <= (gigabytes := float(text)) < math.inf:
            # Elsewhere, nothing here could tell who else may write to a file.
            return gigabytes * 1e9 if os.name == "posix" else 0
    raise InputError(f"Expected TENSORWRIGHT_CACHE_GB to be a number, or 0 for off; got {text!r}.")


def kept(key: Key, make: Callable[[], T]) -> T:
    """The value that is stored under `key`, or else that of `make`, which is then stored."""
    if (found := recall(key)) is None:
        keep(key, found := (make(),))
    value: T = found[0]
    return value


def recall(key: Key, beside: Bytes = b"") -> Any:
    """The stored value, or `None`. Its large arrays are read-only views of the file or `beside`."""
    if (content := recall_bytes(key)) is None:
        return None
    [size] = struct.unpack("<Q", content[-8:])
    pickled, spans = pickle.loads(content[-8 - size : -8])
    if not beside and not all(is_own for is_own, _ in spans):
        return None
    buffers = [(content if is_own else memoryview(beside))[span] for is_own, span in spans]
    try:
        return pickle.loads(pickled, buffers=buffers)
    except ImportError:  # An extra has been removed.
        return None


def keep(key: Key, value: object, beside: Bytes = b"") -> bool:
    """Store a value that can be pickled. Returns whether some value is now stored.

    Arrays that are views of `beside` are not written, so `recall` needs the same bytes.
    """
    if not most_bytes():
        return False
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
    chunks: list[Bytes] = []
    spans, size = [], 0
    for buffer in map(pickle.PickleBuffer.raw, buffers):
        # A vector load may run past the end of an array, so some padding follows each.
        start = _address(buffer) - _address(beside)
        if 0 <= start <= len(beside) - len(buffer) - _ALIGNMENT:
            spans.append((False, slice(start, start + len(buffer))))
            continue
        padding = bytes(-len(buffer) % _ALIGNMENT + _ALIGNMENT)
        chunks += buffer, padding
        spans.append((True, slice(size, size + len(buffer))))
        size += len(buffer) + len(padding)
    index = pickle.dumps((pickled, spans))
    return keep_bytes(key, [*chunks, index, struct.pack("<Q", len(index))], size + len(index))


def recall_bytes(key: Key) -> memoryview | None:
    """The stored bytes, or `None`. They start on a cache line."""
    if not most_bytes():
        return None
    path = _path(key)
    try:
        with open(path, "rb", opener=_open_plainly) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_trusted(status, path.parent)):
                _warn_of(path.parent)
                return None
            is_large = status.st_size >= _LARGE_BYTES
            content = mapped(file, is_source=False) if is_large else _aligned(file.read())
    except OSError:
        return None
    if not (is_large and recall(_checked(status))):
        if not _is_whole(path.name, content):
            _log.info("Dropping %s, which is damaged.", path)
            forget(key)
            return None
        if is_large:
            keep(_checked(status), True)
    return content[: -_TRAILER.size]


def keep_bytes(key: Key, chunks: Iterable[Bytes], size: int) -> bool:
    """Store about `size` bytes. If another process is first, its file stays, so both share it."""
    if size >= (bound := most_bytes()):
        return False
    path = _path(key)
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(path.parent.stat()):
            return False
        # Small files take turns to look.
        if size >= _LEAST_FILE_BYTES or path.name.startswith("00"):
            _evict(path.parent, bound - size)
            if shutil.disk_usage(path.parent).free < 2 * size:
                return False
        with tempfile.NamedTemporaryFile(buffering=0, dir=path.parent, suffix=".tmp") as file:
            summed = _Summed(file.fileno(), zlib.crc32(path.name.encode()))
            # Few large writes, since a thread waits milliseconds for the GIL after each.
            with io.BufferedWriter(summed, min(size + 1, _LARGE_BYTES)) as buffered:
                buffered.writelines(_pieces(chunks))
                buffered.flush()
                buffered.write(_TRAILER.pack(file.tell(), summed.checksum))
            os.link(file.name, path)
    except FileExistsError:
        return path.is_file()
    except OSError as error:
        _log.info("The cache cannot be written: %s", error)
        return False
    if size >= _LARGE_BYTES:
        with suppress(OSError):  # Its checksum need not be computed a second time.
            keep(_checked(path.stat()), True)
    return True


class _Summed(io.RawIOBase):
    """A file, and the checksum of what has been written to it."""

    def __init__(self, descriptor: int, checksum: int) -> None:
        self._descriptor, self.checksum = descriptor, checksum

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        count = os.write(self._descriptor, data)
        self.checksum = zlib.crc32(data[:count], self.checksum)
        return count


def forget(key: Key) -> None:
    """Make room for another value under `key`."""
    with suppress(OSError):
        _path(key).unlink()


def _path(key: Key) -> Path:
    named = key if key[0] is _SOURCE else (_software(), key)
    return root() / "programs" / hashlib.sha256(repr(named).encode()).hexdigest()[:40]


@functools.cache
def _software() -> str:
    return software(lambda files, hashed: kept((_SOURCE, files), hashed))


def _checked(status: os.stat_result) -> Key:
    """The system's start is in it, since a crash may have lost what was not yet on the disk."""
    return "checked", Fingerprint.of(status), _boot()


@functools.cache
def _boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        return str(round(time.time() - time.monotonic(), -2))


def _open_plainly(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


@functools.cache
def _warn_of(folder: Path) -> None:
    _log.warning("Ignoring what another user could have written in %s.", folder)


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & 0o022


def _is_trusted(file: os.stat_result, folder: Path) -> bool:
    """Only this user, or root, could have written it. Running its code is then no new risk."""
    return _is_private(file) and _is_private(folder.stat())


def _is_whole(name: str, content: memoryview) -> bool:
    if (size := len(content) - _TRAILER.size) < 0:
        return False
    checksum = zlib.crc32(name.encode())
    for piece in _pieces([content[:size]]):
        checksum = zlib.crc32(piece, checksum)
    return content[size:] == _TRAILER.pack(size, checksum)


def _pieces(chunks: Iterable[Bytes]) -> Iterator[memoryview]:
    """A mapped piece leaves memory when the next is asked for."""
    for chunk in (memoryview(x) for x in chunks):
        for start in range(0, len(chunk), _PIECE_BYTES):
            yield (piece := chunk[start : start + _PIECE_BYTES])
            release(piece)


def _address(content: Bytes) -> int:
    return int(np.frombuffer(content, np.uint8).ctypes.data)


def _aligned(content: bytes) -> memoryview:
    room = np.empty(len(content) + _ALIGNMENT, np.uint8)
    room = room[-room.ctypes.data % _ALIGNMENT :][: len(content)]
    room[:] = np.frombuffer(content, np.uint8)
    return room.data.toreadonly()


def _evict(folder: Path, room: float) -> None:
    """Delete the files that were used longest ago, until the rest take at most `room` bytes."""
    found = []
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):  # Another process may be evicting too.
            status = entry.stat(follow_symlinks=False)
            found.append((max(status.st_atime, status.st_mtime), status.st_size, Path(entry.path)))
    for used, size, path in sorted(found, reverse=True):
        is_abandoned = path.suffix == ".tmp" and used < time.time() - 3600  # Its writer was killed.
        if is_abandoned or (room := room - max(size, _LEAST_FILE_BYTES)) < 0:
            path.unlink(missing_ok=True)
