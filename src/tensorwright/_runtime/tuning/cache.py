"""Tuning's choices on disk, keyed by the model's content, the CPU and the engines' versions.

A choice is one JSON file, replaced atomically, so any number of processes may write at once.
A rewritten model is a file beside it, named by its own hash.
"""

import dataclasses
import functools
import hashlib
import json
import logging
import os
import platform
from collections.abc import Mapping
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

FORMAT = 1
_VERSIONED = ("onnxruntime", "onnxruntime-gpu", "openvino")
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
    def _key(self) -> str:
        target = self._target
        session = [target.engine, target.device, target.threads, target.exact]
        return _hash([digest(target.model._ir), session, _machine()])[:32]

    def _path(self, goal: Goal, *, lossy: bool) -> Path:
        suffix = "lossy.json" if lossy else "json"
        return self._folder / f"{self._key}.{goal}.{suffix}"

    def recall(self, tolerance: float | None) -> dict[Goal, Entry]:
        """The choice for each goal. One of lower precision needs a tolerance that covers it."""
        found: dict[Goal, Entry] = {}
        if not os.path.isdir(self._folder):  # noqa: PTH112 (Path.is_dir raises if access is denied)
            return found
        for goal in get_args(Goal):
            for lossy in (False, True) if tolerance is not None else (False,):
                try:
                    entry = Entry.decode(self._path(goal, lossy=lossy).read_bytes())
                except OSError:
                    continue
                if entry and (
                    entry.choice.precision == "exact" or entry.error <= (tolerance or -1)
                ):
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
        self, goal: Goal, choice: Choice, error: float, rewritten: bytes | None, *, lossy: bool
    ) -> None:
        """Keep a choice. `lossy` marks one that is only for sessions with a tolerance."""
        name = rewritten and hashlib.sha256(rewritten).hexdigest()
        files = {self._folder / f"{name}.onnx": rewritten} if rewritten else {}
        files[self._path(goal, lossy=lossy)] = Entry(choice, error, name or None).encode()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for path, content in files.items():
                with atomic_write(path) as file:
                    file.write(content)
        except OSError as failure:
            _log.warning("The tuned choice applies to this session only: %s", failure)


def _hash(content: Mapping[str, Any] | list[Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@functools.cache
def _machine() -> list[str]:
    from importlib import metadata

    versions = [
        f"{name} {package.version}"
        for name in _VERSIONED
        for package in metadata.distributions(name=name)
    ]
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = sorted({line for line in lines if line.partition(":")[0].strip() in _CPU_FACTS})
    except OSError:
        cpu = [platform.processor()]
    return [platform.machine(), *cpu, *versions]
