"""Files mapped into memory, so that a model's weights take none until they are read."""

import ctypes
import functools
import mmap
import os
import shutil
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

Content = TypeVar("Content", bound=bytes | memoryview)
LEAST_MAPPED_BYTES = 8 << 20
"""Anything smaller is simply held in memory."""


class Fingerprint(NamedTuple):
    """What the system says of a file. No program can write to it and keep its change time."""

    device: int
    inode: int
    size: int
    changed_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Fingerprint":
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)

    @property
    def is_settled(self) -> bool:
        """Whether the disk's clock has moved on, so that another write would change this."""
        tick = 20_000_000 if self.changed_ns % 10_000_000 else 2_000_000_000
        return time.time_ns() > self.changed_ns + tick


class Read(NamedTuple):
    """A file as it was read."""

    path: str
    fingerprint: Fingerprint
    is_settled: bool
    content: bytes | memoryview
    may_change: bool
    """Whether `content` follows the file, and a user may rewrite that."""


_recordings: dict[int, list[Read]] = {}


@contextmanager
def recording_reads() -> Iterator[list[Read]]:
    """List the files that `mapped` and `snapshot` read during the block, on any thread.

    A file too many only makes the cache more cautious, where one too few would make it stale.
    """
    reads: list[Read] = []
    _recordings[id(reads)] = reads
    try:
        yield reads
    finally:
        del _recordings[id(reads)]


def _recorded(
    file: BinaryIO, read: Callable[[BinaryIO], Content], may_change: bool = False
) -> Content:
    fingerprint = Fingerprint.of(os.fstat(file.fileno()))
    is_settled, content = fingerprint.is_settled, read(file)
    for reads in list(_recordings.values()):
        path = str(Path(file.name).absolute())
        reads.append(Read(path, fingerprint, is_settled, content, may_change))
    return content


@functools.cache
def _libc() -> ctypes.CDLL:
    """Its calls keep the GIL, which a background thread would wait milliseconds to get back."""
    libc, pointer, size = ctypes.PyDLL(None, use_errno=True), ctypes.c_void_p, ctypes.c_size_t
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [pointer, size, *[ctypes.c_int] * 3, ctypes.c_int64]
    libc.munmap.argtypes = [pointer, size]
    libc.madvise.argtypes = [pointer, size, ctypes.c_int]
    return libc


class _Mapping:
    """A read-only mapping. Before Python 3.13, `mmap.mmap` keeps a descriptor open for each."""

    def __init__(self, descriptor: int, size: int) -> None:
        address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, _libc().munmap, address, size).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "data": (address, True),
            "shape": (size,),
            "typestr": "|u1",
        }


def mapped(file: BinaryIO, *, is_source: bool = True, may_change: bool = False) -> memoryview:
    """An open file's bytes. They outlive its closing and deletion, but follow any rewriting."""
    return _recorded(file, _mapped, may_change) if is_source else _mapped(file)


def _mapped(file: BinaryIO) -> memoryview:
    size = os.fstat(file.fileno()).st_size
    if not size:
        return memoryview(b"")
    if os.name != "posix":
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return np.asarray(_Mapping(file.fileno(), size)).data


def snapshot(
    path: Path, *, in_memory: bool = False, meanwhile: Callable[[], object] = lambda: None
) -> bytes | memoryview:
    """The bytes that a file holds now. A large one is mapped from a private, nameless copy.

    `meanwhile` is work to get on with while that copy is made.
    """
    with path.open("rb") as file:
        return _recorded(file, lambda file: file.read() if in_memory else _copied(file, meanwhile))


def _copied(file: BinaryIO, meanwhile: Callable[[], object]) -> bytes | memoryview:
    if os.fstat(file.fileno()).st_size >= LEAST_MAPPED_BYTES:
        from concurrent.futures import ThreadPoolExecutor

        # A container may have no writable folder, too little room in it, or no thread to spare.
        with (
            suppress(OSError, RuntimeError),
            tempfile.TemporaryFile(prefix="tensorwright-") as copy,
            ThreadPoolExecutor(1, "tensorwright-copy") as thread,
        ):
            copying = thread.submit(_copy, file, copy)
            meanwhile()
            copying.result()
            return _mapped(copy)
        file.seek(0)
    return file.read()


def _copy(source: BinaryIO, target: BinaryIO) -> None:
    """Long calls, because a thread waits for the GIL after each while another is busy."""
    if sys.platform == "linux":
        while os.sendfile(target.fileno(), source.fileno(), None, 1 << 30):
            pass
    else:
        shutil.copyfileobj(source, target, 1 << 24)
        target.flush()


def release(view: Any) -> None:
    """Give back the memory under a view of a mapping. Reading it again brings the bytes back."""
    owner = view
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    if isinstance(owner, _Mapping):
        start, end = np.lib.array_utils.byte_bounds(np.asarray(view))
        start -= start % mmap.PAGESIZE
        _libc().madvise(start, end - start, mmap.MADV_DONTNEED)
