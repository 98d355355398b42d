"""The hub's local cache, for when its client would ask no server and only look there.

Importing the client takes longer than a whole second start. Whatever is not plainly in the cache is
left to the client, and so are all errors.
"""

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PLAIN = r"hf://([\w.-]+)/([\w.-]+)(?:@(?!refs/)(\w[\w.-]*))?((?:/\w[\w.-]*)*)/?"
_COMMIT = "[0-9a-f]{40}"


class Snapshot(NamedTuple):
    """The files of one commit that have been downloaded, and a path among them."""

    folder: Path
    path_in_repo: str

    def listing(self) -> list[str] | None:
        """All the commit's files, or `None` if the client must be asked."""
        tree = self.folder.parents[1] / "trees" / f"{self.folder.name}.json"
        if not (self.folder / "config.json").is_file():
            return None
        if _is_offline() and not tree.exists():
            return downloaded_files(self.folder)
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (record := json.loads(tree.read_bytes()))["format_version"] == 1:
                return [*record["files"]]
        return None


def snapshot_of(address: str) -> Snapshot | None:
    """Where an address leads, if it names a commit or the hub is off, and the cache has it."""
    # A program may have changed the settings of a client that it has imported.
    if "huggingface_hub.constants" in sys.modules or not (found := re.fullmatch(_PLAIN, address)):
        return None
    owner, name, revision, path = found.groups("main")
    with suppress(OSError, ValueError):
        repository = _root() / f"models--{owner}--{name}"
        if _is_offline() and not re.fullmatch(_COMMIT, revision):
            revision = (repository / "refs" / revision).read_text()
        folder = repository / "snapshots" / revision
        if re.fullmatch(_COMMIT, revision) and folder.is_dir():
            return Snapshot(folder, path.removeprefix("/"))
    return None


def downloaded_files(folder: Path) -> list[str]:
    """The files in a snapshot's folder. transformers fetches them one by one, and keeps no list."""
    return [x.relative_to(folder).as_posix() for x in folder.rglob("*") if x.is_file()]


def _is_offline() -> bool:
    chosen = os.getenv("HF_HUB_OFFLINE") or os.getenv("TRANSFORMERS_OFFLINE") or ""
    return chosen.upper() in ("1", "ON", "YES", "TRUE")


def _root() -> Path:
    home = os.getenv("HF_HOME", f"{os.getenv('XDG_CACHE_HOME', '~/.cache')}/huggingface")
    chosen = os.getenv("HF_HUB_CACHE", os.getenv("HUGGINGFACE_HUB_CACHE", str(Path(home, "hub"))))
    return Path(os.path.expanduser(os.path.expandvars(chosen))).resolve()  # noqa: PTH111
