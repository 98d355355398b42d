"""From the paths and patterns that a user gives to a list of files of one format."""

import glob
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tensorwright._base.errors import InputError, listing, no_such
from tensorwright._tables.columns import natural_order
from tensorwright.batch._reading.lines import COMPRESSIONS

_SUFFIXES = {
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "csv": (".csv", ".tsv", ".txt"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
}
_FINGERPRINT_BYTES = 64 << 10


class Files(NamedTuple):
    """The input of a job."""

    paths: list[Path]
    format: str
    ignored: list[Path]
    """The other files in the folders that were named."""


def format_of(path: Path) -> str | None:
    """The format that a file's name implies."""
    name = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    return next((key for key, ends in _SUFFIXES.items() if name.suffix.lower() in ends), None)


def find_files(sources: Sequence[str], format: str | None) -> Files:
    """The files in the order given, with those of a folder or a pattern in natural order."""
    if format not in (None, *_SUFFIXES):
        raise InputError(no_such("format", format, _SUFFIXES))
    paths: dict[Path, Path] = {}
    ignored: list[Path] = []
    for match in (match for source in sources for match in _matches(source)):
        found = [match]
        if match.is_dir():
            inside = sorted(_walk(match), key=_natural)
            found = [p for p in inside if _belongs(p, format) and p.stat().st_size]
            found = found or (inside if format else [])
            ignored += sorted({*inside} - {*found})
            if not found:
                raise InputError(
                    f"The folder {match} has no Parquet, Arrow, CSV or JSON Lines file."
                )
        elif not match.is_file():
            raise InputError(
                f"{match} is not a regular file, which a job needs in order to resume."
            )
        for path in found:
            if paths.setdefault(path.resolve(), path) is not path:
                raise InputError(f"{path} is in the input twice, so its rows would be repeated.")
    return Files([*paths.values()], format or _one_format([*paths.values()]), ignored)


def _belongs(path: Path, format: str | None) -> bool:
    return format_of(path) == format if format else format_of(path) is not None


def _matches(source: str) -> list[Path]:
    if source and Path(source).exists():
        return [Path(source)]
    if "://" in source:
        raise InputError(f"Only local files can be read; got {source}. Copy or mount it first.")
    # Path.glob takes no absolute pattern.
    if matches := sorted(map(Path, glob.glob(source, recursive=True)), key=_natural):  # noqa: PTH207
        return matches
    raise InputError(f"No file or folder matches {source!r}.")


def _walk(folder: Path) -> Iterator[Path]:
    """The files below a folder, apart from hidden ones and markers such as `_SUCCESS`."""
    for path in folder.iterdir():
        if not path.name.startswith((".", "_")) and path.suffix != ".partial":
            yield from _walk(path) if path.is_dir() else [path]


def _natural(path: Path) -> tuple[list[int | str], str]:
    return natural_order(path.as_posix())


def _one_format(paths: list[Path]) -> str:
    examples = {format_of(path): path for path in reversed(paths)}
    if None in examples:
        raise InputError(
            f"The name of {examples[None]} does not tell its format. If it is one of "
            f"{listing(_SUFFIXES)}, pass --from; otherwise save it as one."
        )
    if len(examples) > 1:
        raise InputError(
            f"The input mixes formats: {listing(map(str, examples.values()))}. "
            "Choose files with a pattern, or with --from."
        )
    return str(next(iter(examples)))


def fingerprint(paths: Sequence[Path]) -> str:
    """A hash of each file's name, size, time of change, and first and last bytes."""
    digest = hashlib.sha256()
    for path in paths:
        status = path.stat()
        digest.update(f"{path.name!a} {status.st_size} {status.st_mtime_ns}\n".encode())
        with path.open("rb") as file:
            digest.update(file.read(_FINGERPRINT_BYTES))
            file.seek(max(file.tell(), status.st_size - _FINGERPRINT_BYTES))
            digest.update(file.read(_FINGERPRINT_BYTES))
    return digest.hexdigest()
