"""Refusing the tables whose log, and not whose folder, says which files they have."""

from collections.abc import Sequence

from tensorwright._base.errors import InputError
from tensorwright.batch._storage import Location

_MOST_FOLDERS_ASKED = 64
"""Each question to a store is a request, and a table's root is above its first files too."""


def refuse_logged_tables(files: Sequence[Location]) -> None:
    """Raise if a Parquet file among `files` lies in a Delta, Iceberg or Hudi table."""
    folders: dict[str, Location] = {}
    for folder in (file.parent for file in files if file.suffix in (".parquet", "")):
        while folder.path.strip("/") and folder.path not in folders:
            folders[folder.path] = folder = Location(
                folder.label or folder.path, folder.path, folder.remote
            )
            folder = folder.parent
    asked = sorted(folders.values(), key=lambda folder: folder.path.count("/"))
    for folder in asked[: _MOST_FOLDERS_ASKED if asked and asked[0].remote else None]:
        if kind := _kind(folder):
            raise InputError(
                f"{folder} is {kind} table. It keeps files that its log has removed, so scoring "
                "its files would give deleted and outdated rows. Export its current rows as "
                "Parquet, or read it with its own library and use tw.batch.Predictor."
            )


def _kind(folder: Location) -> str | None:
    try:
        if (folder / "_delta_log").is_folder():
            return "a Delta"
        if (folder / ".hoodie").is_folder():
            return "a Hudi"
        names = (folder / "metadata").listing() if (folder / "metadata").is_folder() else ()
    except OSError:  # The user may be allowed to see only their own part of a bucket.
        return None
    return "an Iceberg" if any(".metadata.json" in x and "/" not in x for x in names) else None
