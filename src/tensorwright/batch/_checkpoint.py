"""The folder beside the output in which a job's work survives its process.

Its partial files only grow. `checkpoint.json` says how much of each is good and where reading goes
on, and is replaced only after those bytes are on disk. Resuming cuts off whatever came after.

For each target, `output` and `errors`, the folder may have:

- `output`: the rows so far, if the format is text.
- `output.journal`: the rows so far, if it is Parquet or a workbook.
- `output.parquet` or `output.xlsx`: that file, which each run writes from its start.
- `.output.xlsx.tmp`: a folder for the workbook writer's temporary files.
- `output.notes`: from version 1 only, the footers of the Parquet row groups that are in `output`.
"""

import dataclasses
import json
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from tensorwright._base.errors import DecodeError, InputError
from tensorwright._base.files import atomic_write
from tensorwright.batch._processor import Tally
from tensorwright.batch._storage import Location
from tensorwright.batch._writing.encoder import Encoded

VERSION = 2
_STATE, _LOCK = "checkpoint.json", "lock"
_TARGETS = ("output", "errors")
_GROWING = [target + suffix for target in _TARGETS for suffix in ("", ".journal", ".notes")]
_WHOLE = (".parquet", ".xlsx")
_FILES = [*_GROWING, *(target + suffix for target in _TARGETS for suffix in _WHOLE)]
RESTART = "Pass --restart to discard it and start again."
FUNCTION = "function, or value that it uses"
# Older checkpoints lack the first, and the second is the advice of an error that stops a job.
_MAY_BE_ADDED = (FUNCTION, "--blank-rows")


@dataclass
class Progress(Tally):
    """How far a job has come."""

    file: int = 0
    offset: int = 0
    """The rows of that file that are done or, in a text file, its lines."""
    fraction: float = 0.0
    finished: bool = False
    """Whether the partial files are whole, and only have to be put in place."""
    errors_format: str | None = None
    sizes: dict[str, int] = field(default_factory=dict)
    """The good length of each partial file."""


class Checkpoint:
    """One job's folder, locked until `close`."""

    def __init__(self, output: Location, errors: Location | None = None) -> None:
        self.folder = output.in_cache() if output.remote else _folder_beside(output)
        self.folder.mkdir(exist_ok=True, parents=bool(output.remote))
        self._files: dict[str, BinaryIO] = {}
        self._identity: Mapping[str, Any] = {}
        foreign = [path.name for path in self.folder.iterdir() if not _is_ours(path)]
        if foreign:
            raise InputError(f"{self.folder} is in the way, and holds {foreign[0]!r}. Move it.")
        if _has_private(filter(None, (output, errors))):
            with suppress(PermissionError):  # Another user began the job.
                self.folder.chmod(self.folder.stat().st_mode & ~0o077)
        self._lock = filelock.FileLock(self.folder / _LOCK)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            message = f"Another job is writing {output}. Wait for it, or stop it."
            raise InputError(message) from None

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
            if saved["version"] not in (1, VERSION):
                raise InputError(
                    f"{self.folder} has checkpoint version {saved['version']!r:.20}, and this "
                    f"release reads up to version {VERSION}. Upgrade. Or: {RESTART}"
                )
            job = dict(saved["job"])
            progress = Progress(**saved["progress"])
            sound = self._is_sound(progress)
        except InputError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError):
            sound = False
        if not sound:
            raise DecodeError(f"The checkpoint in {self.folder} is damaged. {RESTART}")
        check_same_job(self.folder, job, self._identity)
        return progress

    def _is_sound(self, progress: Progress) -> bool:
        counts = [progress.file, progress.offset, progress.scored, progress.bad, progress.blank]
        sizes = progress.sizes
        if not {*_TARGETS} <= {*sizes} <= {*_FILES}:
            return False
        if not all(type(count) is int and count >= 0 for count in [*counts, *sizes.values()]):
            return False
        return all(
            path.stat().st_size >= sizes[path.name] if path.exists() else progress.finished
            for path in map(self.folder.joinpath, sizes)
        )

    def rewind(self, progress: Progress) -> None:
        """Open the partial files, without what was written after `progress` was saved."""
        for name in _GROWING:
            # Unbuffered, so that nothing is left to be written later if the disk fills.
            self._files[name] = (self.folder / name).open("ab", buffering=0)
            self._files[name].truncate(progress.sizes.setdefault(name, 0))

    def append(self, progress: Progress, name: str, data: Encoded) -> None:
        """Add to a partial file."""
        rest = memoryview(data)
        while rest:
            rest = rest[self._files[name].write(rest) :]
        progress.sizes[name] += len(data)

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

    def _finished_file(self, progress: Progress, target: str) -> Path:
        whole = (target + suffix for suffix in _WHOLE if target + suffix in progress.sizes)
        return self.folder / next(whole, target)

    def is_published(self, progress: Progress, target: str) -> bool:
        """Whether a finished file has been put in its place."""
        return not self._finished_file(progress, target).exists()

    def publish(self, progress: Progress, target: str, place: Location) -> None:
        """Put a finished file in its place, at once."""
        self._close_files()
        place.replace_with(self._finished_file(progress, target))

    def forget(self) -> None:
        """Leave nothing to resume."""
        (self.folder / _STATE).unlink(missing_ok=True)

    def close(self) -> None:
        """Unlock the folder, and remove it unless it has progress."""
        self._close_files()
        if (self.folder / _STATE).exists():
            self._lock.release()
            return
        for path in self.folder.iterdir():
            if path.is_dir() and path.suffix == ".tmp":
                shutil.rmtree(path)
            elif path.name != _LOCK and _is_ours(path):
                path.unlink()
        self._lock.release()
        with suppress(OSError):  # Another job may be using the folder already.
            (self.folder / _LOCK).unlink(missing_ok=True)
            self.folder.rmdir()

    def _close_files(self) -> None:
        while self._files:
            self._files.popitem()[1].close()


def check_same_job(folder: object, saved: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
    """Refuse to go on with an unfinished job that had another model, input or option."""
    now = json.loads(json.dumps(identity))
    for key in _MAY_BE_ADDED:
        if saved.get(key) is None:
            now.pop(key, None)
    if changed := [key for key, value in now.items() if saved.get(key) != value]:
        raise InputError(
            f"{folder} holds a job with a different {', '.join(changed)}. "
            f"Run it as before to resume. {RESTART}"
        )


def _folder_beside(output: Location) -> Path:
    return Path(f"{output.path if '://' in output.label else output.label}.partial")


def _has_private(targets: Iterable[Location]) -> bool:
    """Whether a draft would be more widely readable than the file that it is to replace."""
    return any(
        target.remote or ((found := target.permissions()) and found.mode & 0o044 != 0o044)
        for target in targets
    )


def _is_ours(path: Path) -> bool:
    return path.name in (*_FILES, _STATE, _LOCK) or path.name.startswith(".")
