"""Files that appear whole or not at all, with the permissions of those that they replace."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif"),
    *(".tif", ".tiff", ".bmp", ".heic", ".heif", ".hif", ".avif"),
)
AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".w64", ".aif", ".aiff", ".caf", ".au", ".flac", ".mp3", ".mp2", ".mpga"),
    *(".m4a", ".m4b", ".aac", ".ogg", ".oga", ".opus", ".amr", ".3gp", ".wma", ".mka"),
    *(".mp4", ".mov", ".webm", ".mkv", ".avi", ".wmv", ".mpeg", ".mpg"),
)
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".arrow", ".xlsx")
_FILE_NAME = re.compile(rb"[^\0\n]{1,1000}\.\w{3,4}")
_ACCESS_LIST = "system.posix_acl_access"


def unexpected_file(kind: str, data: bytes) -> str:
    """The message for bytes that are not a file of this kind. They are often its name."""
    expected = f"Expected the bytes of {kind}"
    if data.isascii() and _FILE_NAME.fullmatch(data):
        name = data.decode()
        return (
            f"{expected}, got the name {name!r:.80}. Read it, as with Path(name).read_bytes() or "
            "curl's --data-binary @NAME. A batch job takes the files or their folder as its input."
        )
    return f"{expected}, got {f'{len(data):,} that start with {data[:12]!r}' if data else 'none'}."


class Permissions(NamedTuple):
    """Who may use a file."""

    mode: int
    owner: int
    group: int
    access_list: bytes | None
    """On Linux, where the mode's bits for the group then mean the most that the list allows."""

    @classmethod
    def of(cls, path: Path) -> Permissions | None:
        """Those of the file at `path`, if there is one and the system has such permissions."""
        if sys.platform == "win32" or not path.is_file():
            return None
        status, access_list = path.stat(), None
        if sys.platform == "linux":
            with suppress(OSError):
                access_list = os.getxattr(path, _ACCESS_LIST)
        return cls(status.st_mode & 0o777, status.st_uid, status.st_gid, access_list)

    def give_to(self, path: Path) -> None:
        # Only root may give a file away, and some disks have no owners or modes.
        for owner, group in ((-1, self.group), (self.owner, -1)):
            with suppress(OSError):
                os.chown(path, owner, group)
        if sys.platform == "linux" and self.access_list:
            os.setxattr(path, _ACCESS_LIST, self.access_list)
        has_group = path.stat().st_gid == self.group
        with suppress(OSError):
            path.chmod(self.mode if has_group else self.mode & (0o707 | (self.mode & 0o7) << 3))


@contextmanager
def atomic_write(path: Path, permissions: Permissions | None = None) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` when the block ends without an error.

    It has the permissions of the file that it replaces or, if there is none, `permissions`.
    """
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    permissions = Permissions.of(path) or permissions
    opener = partial(os.open, mode=0o600 if permissions else 0o666)
    try:
        with open(temporary, "xb", opener=opener) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if permissions:
            permissions.give_to(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
