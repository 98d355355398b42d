"""Tuning's choices on disk, keyed by the model's content, the CPU and the software's versions.

A choice is one JSON file, replaced atomically, so any number of processes may write at once.
"""

import functools
import hashlib
import json
import logging
import os
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from tensorwright._base import cache
from tensorwright._base.files import atomic_write
from tensorwright._base.forks import cached_property
from tensorwright._model import Model
from tensorwright._runtime.programs import Choice, SessionOptions
from tensorwright._runtime.tolerance import Goal, Metric, Tolerance

FORMAT = 3
_VERSIONED = ("tensorwright", "llvmlite", "onnxruntime", "onnxruntime-gpu", "openvino")
_CPU_FACTS = frozenset({"model name", "cpu family", "model", "flags", "Features", "CPU part"})
_log = logging.getLogger("tensorwright")


class TuningCache:
    """The choices for one model, as one kind of session runs it on this machine."""

    def __init__(self, model: Model, options: SessionOptions) -> None:
        self._model, self._options = model, options
        # A folder for each size of model spares an untuned one the cost of hashing its weights.
        self._folder = cache.root() / "tuning" / model._kept("size", lambda: _size_of(model))

    @cached_property
    def _key(self) -> str:
        return _hash([self._model._digest, self._options, _machine()])[:32]

    def _path(self, goal: Goal, metric: Metric | None) -> Path:
        return self._folder / f"{self._key}.{goal}.{metric or 'exact'}.json"

    def recall(self, tolerance: Tolerance | None) -> dict[Goal, Choice]:
        """The choice for each goal. One of lower precision needs a tolerance that covers it."""
        found: dict[Goal, Choice] = {}
        if not os.path.isdir(self._folder):  # noqa: PTH112 (Path.is_dir raises if access is denied)
            return found
        for goal in get_args(Goal):
            lower = tolerance and self._read(self._path(goal, tolerance.metric), tolerance.limit)
            if choice := lower or self._read(self._path(goal, None), 0.0):
                found[goal] = choice
        return found

    def _read(self, path: Path, most_error: float) -> Choice | None:
        """The choice, unless it is missing, damaged, of another format or too inexact."""
        try:
            record = json.loads(path.read_bytes())
            fields = record["choice"]
            is_whole = record["format"] == FORMAT and record["sha256"] == _hash(fields)
            if not is_whole or fields["error"] > most_error:
                return None
            return Choice(**fields)
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            return None

    def remember(self, goal: Goal, choice: Choice, metric: Metric | None) -> None:
        """Keep a choice. With a `metric`, it is only for sessions with a tolerance in that."""
        fields, path = vars(choice), self._path(goal, metric)
        record = {"format": FORMAT, "choice": fields, "sha256": _hash(fields)}
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as file:
                file.write(json.dumps(record).encode())
        except OSError as failure:
            _log.warning("The tuned choice applies to this session only: %s", failure)


def _size_of(model: Model) -> str:
    graph = model._ir.graph
    weights = (value.const_value for value in graph.initializers.values())
    return f"{len(graph)}-{sum(weight.size for weight in weights if weight is not None)}"


def _hash(content: Mapping[str, Any] | list[Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@functools.cache
def _machine() -> list[str]:
    from importlib import metadata

    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = sorted({line for line in lines if line.partition(":")[0].strip() in _CPU_FACTS})
    except OSError:
        cpu = [platform.processor()]
    found = (
        f"{name} {x.version}" for name in _VERSIONED for x in metadata.distributions(name=name)
    )
    return [platform.machine(), *cpu, *found]
