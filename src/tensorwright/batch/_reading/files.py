"""From the paths, URLs and patterns that a user gives to a list of files of one format."""

import fnmatch
import glob
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tensorwright._base.errors import InputError, listing, no_such
from tensorwright._base.files import AUDIO_SUFFIXES, PICTURE_SUFFIXES
from tensorwright._tables.columns import natural_order
from tensorwright.batch._reading.lines import COMPRESSIONS
from tensorwright.batch._reading.table_logs import refuse_logged_tables
from tensorwright.batch._storage import Location

# These are listed so that each becomes a bad row, and is not passed over.
_UNREADABLE_PICTURES = (
    *(".dng", ".raw", ".arw", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".orf", ".pef", ".raf"),
    *(".rw2", ".srw", ".jxl", ".jxr", ".jp2", ".j2k", ".psd", ".tga", ".exr", ".dcm", ".svg"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".heics", ".avifs"),
)
_SUFFIXES = {
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "csv": (".csv", ".tsv", ".txt"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "pictures": (*PICTURE_SUFFIXES, *_UNREADABLE_PICTURES),
    "audio": AUDIO_SUFFIXES,
}
MEDIA = ("pictures", "audio")
"""The formats in which each file is one row."""
# What Spark, Hadoop, Hive, Impala, Dask, Delta, macOS and our own jobs leave beside their data.
_MARKER = re.compile(
    r"_(SUCCESS|FAILED|(common_|spark_)?metadata|(started|committed)_\w+|temporary|logs|progress"
    r"|(task_)?tmp\..*|impala_insert_staging|delta_log|symlink_format_manifest|_MACOSX)"
)
_PLAIN_TABLES = ("parquet", "arrow", "csv", "jsonl")
_FINGERPRINT_BYTES = 64 << 10


class Files(NamedTuple):
    """The input of a job."""

    paths: list[Location]
    format: str
    ignored: list[Location]
    """The other files in the folders that were named."""


def format_of(file: Location) -> str | None:
    """The format that a file's name implies."""
    path = Path(file.path)
    name = path.with_suffix("") if file.suffix in COMPRESSIONS else path
    return next((key for key, ends in _SUFFIXES.items() if name.suffix.lower() in ends), None)


def find_files(sources: Sequence[str], format: str | None, media: str | None = None) -> Files:
    """The files in the order given, with those of a folder or a pattern in natural order.

    `media` is the format that the model decodes, which a folder then gives before any other.
    """
    if format not in (None, *_SUFFIXES):
        raise InputError(no_such("format", format, _SUFFIXES))
    paths: dict[str, Location] = {}
    ignored: list[Location] = []
    for match in (match for source in sources for match in _matches(source)):
        if file := match if match.modified else match.find():
            found = [file]
        elif match.is_folder():
            inside = sorted(_walk(match), key=_natural)
            refuse_logged_tables(inside)
            found = _chosen(match, inside, format, media)
            ignored += sorted({*inside} - {*found}, key=_natural)
        else:
            raise InputError(
                f"{match} is not a regular file, which a job needs in order to resume."
            )
        for file in found:
            key = file.path if file.remote else os.path.realpath(file.path)
            if paths.setdefault(key, file) is not file:
                raise InputError(f"{file} is in the input twice, so its rows would be repeated.")
    if not paths:
        raise InputError("Name at least one file or folder to read.")
    return Files([*paths.values()], format or _one_format([*paths.values()]), ignored)


def _chosen(
    folder: Location, inside: list[Location], format: str | None, media: str | None
) -> list[Location]:
    """A folder's files of the first kind that it has. A workbook beside tables is their summary."""
    kinds: list[Sequence[str]] = [_PLAIN_TABLES, ["excel"], ["pictures"]]
    if format:
        kinds = [[format]]
    elif media:
        kinds.insert(0, [media])
    for kind in kinds:
        # An empty picture or recording is a bad row, where an empty table has no rows.
        if found := [x for x in inside if format_of(x) in kind and (x.size or kind[0] in MEDIA)]:
            return found
    if not (format and inside):
        raise InputError(
            f"The folder {folder} has no Parquet, Arrow, CSV or JSON Lines file, and no workbook, "
            "picture or recording that the model takes."
        )
    return inside


def _matches(source: str) -> list[Location]:
    if "://" in source and not Path(source).exists():
        matches = _url_matches(source)
    elif source and Path(source).exists():
        return [Location.of(source)]
    else:
        # Path.glob takes no absolute pattern.
        matches = [*map(Location.of, glob.glob(source, recursive=True))]  # noqa: PTH207
        matches = _shown(matches, source)
    if not matches:
        raise InputError(f"No file or folder matches {Location.of(source).label!r}.")
    if "*" in source:
        refuse_logged_tables(matches)
    return sorted(matches, key=_natural)


def _url_matches(url: str) -> list[Location]:
    whole = folder = Location.of(url)
    if "*" not in whole.path:
        return [whole] if whole.find() or whole.is_folder() else []
    while "*" in folder.path:
        folder = folder.parent
    depth = None if "**" in whole.path else whole.path.count("/")
    pattern = whole.path.replace("**/", "*")
    found = (file for file in _walk(folder) if fnmatch.fnmatchcase(file.path, pattern))
    return [file for file in found if depth in (None, file.path.count("/"))]


def _walk(folder: Location) -> Iterator[Location]:
    """The files below a folder, apart from hidden ones and markers such as `_SUCCESS`."""
    if folder.remote:
        files = folder.listing().items()
        yield from (file for name, file in files if not any(map(_is_hidden, name.split("/"))))
        return
    for entry in (folder / path.name for path in Path(folder.path).iterdir()):
        if not _is_hidden(entry.name):
            yield from _walk(entry) if entry.is_folder() else [entry.find() or entry]


def _is_hidden(name: str) -> bool:
    """Excel marks a workbook that is open with `~$`."""
    is_marker = bool(_MARKER.fullmatch(name)) or name.endswith((".partial", "_$folder$"))
    return is_marker or name.startswith((".", "~$"))


def _shown(matches: list[Location], pattern: str) -> list[Location]:
    """A wildcard passes over what a folder's listing does."""
    named = {*Path(pattern).parts}
    return [x for x in matches if not any(map(_is_hidden, {*Path(x.label).parts} - named))]


def _natural(file: Location) -> tuple[list[int | str], str]:
    return natural_order(file.label)


def _one_format(paths: list[Location]) -> str:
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


def fingerprint(files: Sequence[Location], *, with_content: bool) -> str:
    """A hash of each file's name, size and time of change, and perhaps its first and last bytes."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(f"{file.name!a} {file.size} {file.modified}\n".encode())
        if with_content and not file.remote:
            with Path(file.path).open("rb") as stream:
                digest.update(stream.read(_FINGERPRINT_BYTES))
                stream.seek(max(stream.tell(), file.size - _FINGERPRINT_BYTES))
                digest.update(stream.read(_FINGERPRINT_BYTES))
    return digest.hexdigest()
