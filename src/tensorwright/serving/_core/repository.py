"""Which version of each model takes traffic, and the switch to a new one."""

import contextlib
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tensorwright._base.errors import (
    Error,
    InputError,
    ModelError,
    listing,
    no_such,
    with_context,
)
from tensorwright._model import Model
from tensorwright._model.examples import example_inputs
from tensorwright._runtime.session import Session
from tensorwright._sources import load
from tensorwright._tensor import Inputs, Signature
from tensorwright._tensor.json_reader import JsonReader, parse_json
from tensorwright._tensor.tensor import from_record
from tensorwright.serving._core.discovery import WARM_UP_FILE, StoredVersion, scan
from tensorwright.serving._core.metrics import Metrics
from tensorwright.serving._core.servable import Servable
from tensorwright.serving._core.targets import Target, resolve
from tensorwright.serving._function import Function
from tensorwright.serving._logs import log
from tensorwright.serving._options import Options
from tensorwright.serving._status import Status, StatusError, message_of


class VersionState(NamedTuple):
    """A version that takes traffic, or one that cannot and why."""

    name: str
    version: str
    error: str | None


@dataclass(eq=False)
class LoadedVersion:
    """A servable, with what must be freed after it."""

    servable: Servable
    resources: contextlib.ExitStack
    origin: StoredVersion | None
    warm_up_error: str | None
    """Why generated inputs could not warm it up. That may be their fault and not the model's."""


class Repository:
    """The served models.

    One thread refreshes them. Others read without a lock, so its dicts are replaced, never changed.
    """

    def __init__(self, source: object, options: Options, metrics: Metrics) -> None:
        self._options, self._metrics = options, metrics
        self._live: dict[str, LoadedVersion] = {}
        self._broken: dict[StoredVersion, str] = {}
        self._seen: set[StoredVersion] | None = None
        self._scan_error = ""
        resolved = resolve(source)
        self.root = resolved if isinstance(resolved, Path) else None
        if isinstance(resolved, Path):
            self._load_folder(resolved)
        else:
            self._publish(self._load(options.name or resolved[0], 1, resolved[1], None))
        inputs = [name for servable in self.servables() for name in servable.inputs]
        if unknown := [name for name in options.pad if name not in inputs]:
            self.close()
            raise InputError(f"Cannot pad. {no_such('input', unknown[0], inputs)}")

    def servables(self) -> list[Servable]:
        """The version of each model that takes traffic."""
        return [loaded.servable for loaded in self._live.values()]

    def find(self, name: str, version: str = "") -> Servable:
        """The model that a request names. With one model, the name may be empty."""
        live = self._live
        loaded = live.get(name) if name or len(live) != 1 else next(iter(live.values()))
        if loaded and (not version or version == loaded.servable.version):
            return loaded.servable
        state = self.states(loaded.servable.name if loaded else name, version)[0]
        raise StatusError(
            Status.UNAVAILABLE,
            f"Version {state.version} of model {state.name!r} is not ready. {state.error}",
        )

    def states(self, name: str | None = None, version: str = "") -> list[VersionState]:
        """The served and the broken versions of every model, or of one that must exist."""
        states = [VersionState(s.name, s.version, None) for s in self.servables()]
        states += [VersionState(v.name, str(v.version), why) for v, why in self._broken.items()]
        if name is None:
            return states
        named = [state for state in states if state.name == name]
        if not named:
            raise StatusError(Status.NOT_FOUND, no_such("model", name, self._live))
        if matching := [state for state in named if version in ("", state.version)]:
            return matching
        served = listing(state.version for state in named if state.error is None)
        raise StatusError(
            Status.NOT_FOUND,
            f"Model {name!r} has no version {version[:80]!r} in service; it serves {served}.",
        )

    def refresh(self) -> list[LoadedVersion]:
        """Load what has changed on disk, and return what no longer takes traffic."""
        assert self.root is not None
        try:
            found = scan(self.root, self._options.name)
        except (OSError, InputError) as error:
            if self._scan_error != str(error):
                log("scan_failed", logging.ERROR, error=message_of(error))
            self._scan_error = str(error)
            return []
        self._scan_error = ""
        return self._apply(found)

    def close(self) -> None:
        """Free every model."""
        for loaded in self._live.values():
            loaded.resources.close()

    def _load_folder(self, root: Path) -> None:
        self._apply(scan(root, self._options.name))
        if not self._live:
            raise ModelError(
                next(iter(self._broken.values()), None)
                or f"There is no model in {root}. Expected NAME/VERSION/model.onnx, "
                "VERSION/model.onnx or NAME.onnx."
            )

    def _apply(self, found: dict[str, list[StoredVersion]]) -> list[LoadedVersion]:
        before = self._live
        present = {stored for versions in found.values() for stored in versions}
        self._broken = {v: why for v, why in self._broken.items() if v in present}
        for name, versions in found.items():
            if chosen := self._choose(versions, before.get(name)):
                self._publish(chosen)
        # Unload only what two scans in a row have missed, so that replacing a folder leaves no gap.
        known = {stored.name for stored in present | (self._seen or set())}
        for name in before.keys() - known:
            self._metrics.model_version.labels(name).set(-1)
            log("unloaded", model=name)
        self._live = {name: loaded for name, loaded in self._live.items() if name in known}
        self._seen = present
        return [loaded for name, loaded in before.items() if self._live.get(name) is not loaded]

    def _choose(
        self, versions: list[StoredVersion], current: LoadedVersion | None
    ) -> LoadedVersion | None:
        """The highest version that loads and warms up, if that is not the current one."""
        chosen = None
        cold = []  # Versions that loaded, but failed to warm up.
        for stored in versions:
            if current and current.origin == stored:
                break
            if self._seen is not None and stored not in self._seen:
                break  # Its files changed since the last scan, so they may be incomplete.
            loaded = None if stored in self._broken else self._try_load(stored)
            # A failed warm-up counts against a version only if the current one passed its own.
            if loaded and (not loaded.warm_up_error or (current and current.warm_up_error)):
                chosen = loaded
                break
            if loaded:
                cold.append((stored, loaded))
            if current and current.servable.version == str(stored.version):
                break  # What is in memory is better than an older version.
        if cold and not (chosen or current):
            # Every version fails on generated inputs, so the inputs are the likelier fault.
            chosen = cold.pop(0)[1]
        for stored, loaded in cold:
            loaded.resources.close()
            self._report(
                stored, f"{loaded.warm_up_error} If it needs real inputs, add {WARM_UP_FILE}."
            )
        return chosen

    def _try_load(self, stored: StoredVersion) -> LoadedVersion | None:
        try:
            return self._load(stored.name, stored.version, load(stored.model_file()), stored)
        except Exception as error:
            self._report(stored, message_of(error))
            return None

    def _load(
        self, name: str, version: int, target: Target, origin: StoredVersion | None
    ) -> LoadedVersion:
        options = self._options
        with contextlib.ExitStack() as resources:
            if isinstance(target, Model):
                target = resources.enter_context(
                    Session(
                        target,
                        options.engine,
                        options.device,
                        options.threads,
                        exact=options.exact,
                        tolerance=options.tolerance,
                        metric=options.metric,
                        precision=options.precision,
                    )
                )
            signature = target.signature
            pad = {key: value for key, value in options.pad.items() if key in signature.inputs}
            servable = Servable(name, version, target, pad, options, self._metrics)
            resources.callback(servable.scheduler.close)
            warm_up_error = None
            if origin and (file := origin.path / WARM_UP_FILE).is_file():
                try:
                    servable.warm_up(_read_inputs(file, signature))
                except Error as error:
                    raise with_context(f"Cannot warm up with {file}", error) from None
            elif not isinstance(target, Function):  # A function may have effects.
                try:
                    servable.warm_up(example_inputs(target._model))
                except Error as error:
                    warm_up_error = f"It failed on generated inputs: {error}"
            return LoadedVersion(servable, resources.pop_all(), origin, warm_up_error)

    def _publish(self, loaded: LoadedVersion) -> None:
        servable = loaded.servable
        self._live = {**self._live, servable.name: loaded}
        self._metrics.model_version.labels(servable.name).set(int(servable.version))
        notes = {"batching": servable.batcher.explain()} if servable.batcher else {}
        if loaded.warm_up_error:
            log("not_warmed", logging.WARNING, model=servable.name, error=loaded.warm_up_error)
        log("loaded", logging.INFO, None, model=servable.name, version=servable.version, **notes)

    def _report(self, stored: StoredVersion, why: str) -> None:
        self._broken = {**self._broken, stored: why}
        self._metrics.load_failures.labels(stored.name).inc()
        version = str(stored.version)
        log("load_failed", logging.ERROR, model=stored.name, version=version, error=why)


def _read_inputs(file: Path, signature: Signature) -> Inputs:
    document, reader = parse_json(file.read_bytes()), JsonReader()
    if not isinstance(document, dict):
        raise InputError("Expected a JSON object of inputs by name.")
    fields = signature.inputs
    return {key: from_record(reader.read(document[key], fields.get(key))) for key in document}
