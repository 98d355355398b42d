"""The folder beside the output in which a job's work survives its process.

Its drafts only grow. `checkpoint.json` says how much of each is good and where reading goes on,
and is replaced only after those bytes are on disk. Resuming cuts off whatever came after.
"""

import dataclasses
import json
import os
import shutil
import struct
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from tensorwright._base.errors import DecodeError, InputError
from tensorwright._base.files import atomic_write
from tensorwright.batch._writing.encoder import Encoded

VERSION = 1
_STATE, _LOCK = "checkpoint.json", "lock"
_FILES = ("output", "output.notes", "errors", "errors.notes")
_NOTE_HEADER = struct.Struct("<QI")  # The offset of the data, and the length of its note.
_RESTART = "Pass --restart to discard it and start again."


@dataclass
class Progress:
    """How far a job has come."""

    file: int = 0
    offset: int = 0
    """The rows of that file that are done or, in a text file, its lines."""
    fraction: float = 0.0
    scored: int = 0
    bad: int = 0
    blank: int = 0
    finished: bool = False
    """Whether the drafts are whole, and only have to be put in place."""
    errors_format: str | None = None
    sizes: dict[str, int] = field(default_factory=dict)


class Checkpoint:
    """One job's folder, locked until `close`."""

    def __init__(self, output: Path) -> None:
        self.folder = output.with_name(f"{output.name}.partial")
        self.folder.mkdir(exist_ok=True)
        self._open = ExitStack()
        self._files: dict[str, BinaryIO] = {}
        self._identity: Mapping[str, Any] = {}
        strangers = [path.name for path in self.folder.iterdir() if not _is_ours(path)]
        if strangers:
            raise InputError(f"{self.folder} is in the way, and holds {strangers[0]!r}. Move it.")
        if not _lock(self._open.enter_context((self.folder / _LOCK).open("ab"))):
            self._open.close()
            raise InputError(f"Another job is writing {output}. Wait for it, or stop it.")

    def load(self, identity: Mapping[str, Any], *, restart: bool) -> Progress:
        """The saved progress, if it is that of this model, input and options, or else raise."""
        self._identity = json.loads(json.dumps(identity))
        path = self.folder / _STATE
        if restart:
            path.unlink(missing_ok=True)
        if not path.exists():
            return Progress()
        try:
            saved = json.loads(path.read_bytes())
            if saved["version"] != VERSION:
                raise InputError(
                    f"{self.folder} has checkpoint version {saved['version']!r:.20}, and this "
                    f"release reads version {VERSION}. Upgrade. Or: {_RESTART}"
                )
            changed = [
                key for key, value in self._identity.items() if saved["job"].get(key) != value
            ]
            progress = Progress(**saved["progress"])
            sound = self._is_sound(progress)
        except InputError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError):
            sound = False
        if not sound:
            raise DecodeError(f"The checkpoint in {self.folder} is damaged. {_RESTART}")
        if changed:
            raise InputError(
                f"{self.folder} holds a job with a different {', '.join(changed)}. "
                f"Run it as before to resume. {_RESTART}"
            )
        return progress

    def _is_sound(self, progress: Progress) -> bool:
        counts = [progress.file, progress.offset, progress.scored, progress.bad, progress.blank]
        sizes = [progress.sizes[name] for name in _FILES]
        if not all(type(count) is int and count >= 0 for count in counts + sizes):
            return False
        paths = [self.folder / name for name in _FILES]
        return all(
            path.stat().st_size >= size if path.exists() else progress.finished
            for path, size in zip(paths, sizes, strict=True)
        )

    def rewind(self, progress: Progress) -> None:
        """Open the drafts, without what was written after `progress` was saved."""
        for name in _FILES:
            # Unbuffered, so that nothing is left to be written later if the disk fills.
            file = self._open.enter_context((self.folder / name).open("ab", buffering=0))
            file.truncate(progress.sizes.setdefault(name, 0))
            self._files[name] = file

    def append(self, progress: Progress, draft: str, encoded: Encoded) -> None:
        """Add rows to the draft of the `output` or the `errors`."""
        if encoded.note:
            header = _NOTE_HEADER.pack(progress.sizes[draft], len(encoded.note))
            self._write(progress, f"{draft}.notes", header + encoded.note)
        self._write(progress, draft, encoded.data)

    def _write(self, progress: Progress, name: str, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._files[name].write(rest) :]
        progress.sizes[name] += len(data)

    def notes(self, draft: str) -> Iterator[tuple[int, bytes]]:
        """Each note on a draft, with the offset of its data."""
        with (self.folder / f"{draft}.notes").open("rb") as file:
            while header := file.read(_NOTE_HEADER.size):
                offset, size = _NOTE_HEADER.unpack(header)
                yield offset, file.read(size)

    def save(self, progress: Progress) -> None:
        """Make `progress` the point to resume from."""
        for file in self._files.values():
            os.fsync(file.fileno())
        state = {
            "version": VERSION,
            "job": self._identity,
            "progress": dataclasses.asdict(progress),
        }
        with atomic_write(self.folder / _STATE) as file:
            file.write(json.dumps(state, indent=1).encode() + b"\n")

    def is_published(self, draft: str) -> bool:
        """Whether a finished draft has been put in its place."""
        return not (self.folder / draft).exists()

    def publish(self, draft: str, path: Path) -> None:
        """Put a finished draft in its place, at once."""
        while self._files:
            self._files.popitem()[1].close()
        source = self.folder / draft
        if source.stat().st_dev == path.absolute().parent.stat().st_dev:
            source.replace(path)
        else:
            with source.open("rb") as original, atomic_write(path) as copy:
                shutil.copyfileobj(original, copy)
            source.unlink()

    def forget(self) -> None:
        """Leave nothing to resume."""
        (self.folder / _STATE).unlink(missing_ok=True)

    def close(self) -> None:
        """Unlock the folder, and remove it unless it has progress."""
        if (self.folder / _STATE).exists():
            self._open.close()
            return
        while self._files:
            self._files.popitem()[1].close()
        for path in self.folder.iterdir():
            if path.name != _LOCK and _is_ours(path):
                path.unlink()
        self._open.close()
        with suppress(OSError):  # The next job may have moved in already.
            (self.folder / _LOCK).unlink()
            self.folder.rmdir()


def _is_ours(path: Path) -> bool:
    return path.name in (*_FILES, _STATE, _LOCK) or path.name.startswith(".")


def _lock(file: BinaryIO) -> bool:
    """Take a lock that ends with the process, however that ends."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
