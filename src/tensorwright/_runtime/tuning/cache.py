"""Tuning's choices on disk, keyed by the model's content, the CPU and the software's versions.

A choice is one JSON file, replaced atomically, so any number of processes may write at once.
A rewritten model is a file beside it, named by its own hash. When the cache outgrows its bound, the
files that were written longest ago go.
"""

import dataclasses
import functools
import hashlib
import itertools
import json
import logging
import os
import platform
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import onnx_ir as ir
import platformdirs

from tensorwright._base.errors import ModelError
from tensorwright._base.files import atomic_write
from tensorwright._onnx.digest import digest
from tensorwright._onnx.reading import read
from tensorwright._runtime.choice import Choice, Goal
from tensorwright._runtime.compiled import Target
from tensorwright._runtime.tolerance import Metric, Tolerance

FORMAT = 1
_VERSIONED = ("onnxruntime", "onnxruntime-gpu", "openvino")
_COMPILER = ("tensorwright", "llvmlite")
_MOST_BYTES = 2 << 30
_LEAST_FILE_BYTES = 1 << 16
"""What a small file counts as, which bounds their number too."""
_CPU_FACTS = frozenset({"model name", "cpu family", "model", "flags", "Features", "CPU part"})
_log = logging.getLogger("tensorwright")


@dataclasses.dataclass(frozen=True)
class Entry:
    """One remembered choice."""

    choice: Choice
    error: float = 0.0
    rewritten: str | None = None
    """The SHA-256 of the rewritten model, for a choice that has rewrites."""

    def encode(self) -> bytes:
        content = dataclasses.asdict(self)
        return json.dumps({"format": FORMAT, "entry": content, "sha256": _hash(content)}).encode()

    @staticmethod
    def decode(data: bytes) -> "Entry | None":
        """The entry, or `None` if it is damaged or of a later format."""
        try:
            record = json.loads(data)
            content = record["entry"]
            if record["format"] != FORMAT or record["sha256"] != _hash(content):
                return None
            return Entry(Choice(**content["choice"]), content["error"], content["rewritten"])
        except (ValueError, KeyError, TypeError, RecursionError):
            return None


class TuningCache:
    """The entries for one model, as one kind of session runs it on this machine."""

    def __init__(self, target: Target) -> None:
        self._target = target
        root = os.environ.get("TENSORWRIGHT_CACHE") or platformdirs.user_cache_dir("tensorwright")
        graph = target.model._ir.graph
        weights = (value.const_value for value in graph.initializers.values())
        # A folder for each size of model spares an untuned one the cost of hashing its weights.
        size = sum(weight.size for weight in weights if weight is not None)
        self._folder = Path(root, "tuning", f"{len(graph)}-{size}")

    @functools.cached_property
    def _keys(self) -> list[str]:
        """The key of new entries, and that of entries from before there was a compiler."""
        target = self._target
        session = [target.engine, target.device, target.threads, target.exact]
        older = [digest(target.model._ir), session, _machine()]
        newer = [*older, target.precision, _versions(_COMPILER)]
        return [
            _hash(key)[:32]
            for key in ([newer, older] if target.precision == "float32" else [newer])
        ]

    def _path(self, key: str, goal: Goal, metric: Metric | None) -> Path:
        suffix = {None: "json", "max": "lossy.json"}.get(metric, f"{metric}.json")
        return self._folder / f"{key}.{goal}.{suffix}"

    def recall(self, tolerance: Tolerance | None) -> dict[Goal, Entry]:
        """The choice for each goal. One of lower precision needs a tolerance that covers it."""
        found: dict[Goal, Entry] = {}
        if not os.path.isdir(self._folder):  # noqa: PTH112 (Path.is_dir raises if access is denied)
            return found
        metrics = (None, tolerance.metric) if tolerance else (None,)
        for goal, key, metric in itertools.product(get_args(Goal), self._keys[::-1], metrics):
            try:
                entry = Entry.decode(self._path(key, goal, metric).read_bytes())
            except OSError:
                continue
            limit = tolerance.limit if tolerance else -1
            if entry and (entry.choice.precision == "exact" or entry.error <= limit):
                found[goal] = entry
        return found

    def rewritten(self, entry: Entry) -> ir.Model | None:
        """The model that the entry's choice compiles, if that is not the user's own."""
        if entry.rewritten is None:
            return None
        try:
            data = (self._folder / f"{entry.rewritten}.onnx").read_bytes()
        except OSError as error:
            raise ModelError(f"Its rewritten model is unreadable: {error}") from error
        if hashlib.sha256(data).hexdigest() != entry.rewritten:
            raise ModelError("Its rewritten model is damaged.")
        return read(data, None)

    def remember(
        self,
        goal: Goal,
        choice: Choice,
        error: float,
        rewritten: bytes | None,
        metric: Metric | None,
    ) -> None:
        """Keep a choice. With a `metric`, it is only for sessions with a tolerance in that."""
        name = rewritten and hashlib.sha256(rewritten).hexdigest()
        files = {self._folder / f"{name}.onnx": rewritten} if rewritten else {}
        files[self._path(self._keys[0], goal, metric)] = Entry(choice, error, name or None).encode()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for path, content in files.items():
                with atomic_write(path) as file:
                    file.write(content)
            _evict(self._folder.parent, keep=files)
        except OSError as failure:
            _log.warning("The tuned choice applies to this session only: %s", failure)


def _evict(root: Path, keep: Collection[Path]) -> None:
    found = []
    for path in (*root.glob("*/*.json"), *root.glob("*/*.onnx")):
        with suppress(FileNotFoundError):  # Another process may be evicting too.
            found.append((path.stat(), path))
    total = 0
    for status, path in sorted(found, key=lambda entry: -entry[0].st_mtime):
        total += max(status.st_size, _LEAST_FILE_BYTES)
        if total > _MOST_BYTES and path not in keep:
            path.unlink(missing_ok=True)


def _hash(content: Mapping[str, Any] | list[Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@functools.cache
def _versions(names: tuple[str, ...]) -> list[str]:
    from importlib import metadata

    return [f"{name} {x.version}" for name in names for x in metadata.distributions(name=name)]


@functools.cache
def _machine() -> list[str]:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = sorted({line for line in lines if line.partition(":")[0].strip() in _CPU_FACTS})
    except OSError:
        cpu = [platform.processor()]
    return [platform.machine(), *cpu, *_versions(_VERSIONED)]
