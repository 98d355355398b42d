"""Which code is running, so that nothing that other code stored is taken for its own."""

import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path

from tensorwright._base.mapping import Fingerprint

_PACKAGE = Path(__file__).parents[1]
_DEPENDENCIES = (
    "llvmlite",
    "ml_dtypes",
    "numpy",
    "onnx",
    "onnx_ir",
    "onnxruntime",
    "PIL",
    "tokenizers",
)
_IMPORTED_AT = time.time_ns()


def software(kept: Callable[[object, Callable[[], str]], str]) -> str:
    """A hash of the library's own source, and of the versions of what it stores the work of.

    `kept` remembers the source's hash under its files' fingerprints, which saves reading them.
    """
    files = dict(_files(str(_PACKAGE)))
    newest, now = max(files.values(), key=lambda x: x.changed_ns), time.time_ns()

    def hashed() -> str:
        found = hashlib.sha256()
        for path in files:
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (it is quicker)
                found.update(path.removeprefix(str(_PACKAGE)).encode() + file.read())
        return found.hexdigest()

    # Modules that were imported before an edit are not what would be hashed.
    if any(_IMPORTED_AT < file.changed_ns <= now for file in files.values()):
        return os.urandom(16).hex()
    source = kept([*map(tuple, files.values())], hashed) if newest.is_settled else hashed()
    return hashlib.sha256(repr((source, sys.version, _installed())).encode()).hexdigest()


def _files(folder: str) -> Iterator[tuple[str, Fingerprint]]:
    for entry in sorted(os.scandir(folder), key=attrgetter("name")):
        if not entry.is_dir():
            yield entry.path, Fingerprint.of(entry.stat())
        elif entry.name != "__pycache__":
            yield from _files(entry.path)


def _installed() -> list[str]:
    """Such as `numpy-2.4.6.dist-info`. `importlib.metadata` would take ten times as long."""
    specs = (find_spec(name) for name in _DEPENDENCIES)
    folders = {Path(spec.origin).parents[1] for spec in specs if spec and spec.origin}
    prefixes = tuple(name.lower() for name in _DEPENDENCIES)
    names = (name for folder in folders for name in os.listdir(folder))  # noqa: PTH208
    return sorted(name for name in names if name.lower().startswith(prefixes))
