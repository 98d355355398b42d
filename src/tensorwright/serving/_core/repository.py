"""Which version of each model takes traffic, and the switch to a new one."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import NamedTuple

from tensorwright._base.errors import InputError, ModelError, listing, no_such
from tensorwright._sources.options import SharedOptions
from tensorwright.serving._core.discovery import WARM_UP_FILE, StoredVersion
from tensorwright.serving._core.loading import LoadedVersion, Loader
from tensorwright.serving._core.memory import CallMemory
from tensorwright.serving._core.metrics import Metrics
from tensorwright.serving._core.servable import Servable
from tensorwright.serving._core.sources import Sources
from tensorwright.serving._logs import details_of, log, log_failure
from tensorwright.serving._options import Options
from tensorwright.serving._status import Status, StatusError

_TICK_SECONDS = 0.05
# Models load one at a time, unless one takes longer than this. Then the others go on without it.
_PATIENCE_SECONDS = 2.0


class VersionState(NamedTuple):
    """A version that takes traffic, or one that cannot and why."""

    name: str
    version: str
    error: str | None


class _Failure(NamedTuple):
    """Why a version is broken."""

    summary: str
    """For clients. The details may hold the server's paths."""
    details: str


class _Load:
    """Work on a thread of its own, which a server that is stopping need not wait for."""

    def __init__(self, work: Callable[[], LoadedVersion | None]) -> None:
        self.future: Future[LoadedVersion | None] = Future()
        threading.Thread(
            target=self._run, args=[work], name="tensorwright-load", daemon=True
        ).start()

    def _run(self, work: Callable[[], LoadedVersion | None]) -> None:
        try:
            self.future.set_result(work())
        except BaseException as error:
            self.future.set_exception(error)

    def wait(self, seconds: float, is_stopping: Callable[[], bool]) -> bool:
        """Whether the work has ended within `seconds`."""
        deadline = time.monotonic() + seconds
        while not (self.future.done() or is_stopping()) and time.monotonic() < deadline:
            wait([self.future], _TICK_SECONDS)
        return self.future.done()


class Repository:
    """The served models.

    One thread refreshes them. Others read without a lock, so its dicts are replaced, never changed.
    """

    def __init__(
        self,
        source: object,
        options: Options,
        metrics: Metrics,
        memory: CallMemory,
        is_stopping: Callable[[], bool],
    ) -> None:
        self._options, self._metrics, self._is_stopping = options, metrics, is_stopping
        self._loader = Loader(options, metrics, memory)
        self._live: dict[str, LoadedVersion] = {}
        self._loads: dict[str, _Load] = {}
        self._broken: dict[StoredVersion, _Failure] = {}
        self._broken_lock = threading.Lock()
        self._seen: set[StoredVersion] | None = None
        self._model_options = SharedOptions(options.model_options)
        self._sources = Sources(source, options.name, self._model_options)
        try:
            for name, target, _ in self._sources.fixed:
                self._loads[name] = _Load(partial(self._loader.load, name, 1, target, None))
                self._collect(name, math.inf)
            self._apply(self._sources.stored())
            if not is_stopping():
                self._check_start()
        except BaseException:
            self.close()
            raise

    def _check_start(self) -> None:
        """Each source must give a model, and each setting must apply to one."""
        for source in self._sources.watched:
            if self._live.keys().isdisjoint(source.models):
                failures = (x.details for v, x in self._broken.items() if v.name in source.models)
                raise ModelError(
                    next(failures, None)
                    or f"There is no model in {source.root}. Expected NAME/VERSION/model.onnx, "
                    "VERSION/model.onnx, NAME.onnx, or a pretrained model's config.json."
                )
        self._model_options.check_used()
        inputs = [name for servable in self.servables() for name in servable.inputs]
        for verb, names in (("pad", self._options.pad), ("bind", self._options.inputs)):
            if unknown := [name for name in names if name not in inputs]:
                raise InputError(f"Cannot {verb}. {no_such('input', unknown[0], inputs)}")

    @property
    def has_paths(self) -> bool:
        """Whether `refresh` has anything to look at."""
        return bool(self._sources.watched)

    def servables(self) -> list[Servable]:
        """The version of each model that takes traffic."""
        return [loaded.servable for loaded in self._live.values()]

    def find(self, name: str, version: str = "") -> Servable:
        """The model that a request names. With one model, the name may be empty."""
        live, version = self._live, version and _plain_version(version)
        loaded = live.get(name) or live.get(self._sources.aliases.get(name, ""))
        if not name and len(live) == 1:
            [loaded] = live.values()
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
        states += [VersionState(v.name, str(v.version), x.summary) for v, x in self._broken.items()]
        if name is None:
            return states
        name = self._sources.aliases.get(name, name)
        version, named = _plain_version(version), [state for state in states if state.name == name]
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
        self._sources.rescan()
        return self._apply(self._sources.stored())

    def close(self) -> None:
        """Stop loading, and free every model."""
        self._loader.stop()
        for late in self._loads.values():
            if late.wait(_PATIENCE_SECONDS, lambda: False) and (loaded := late.future.result()):
                loaded.resources.close()
        for loaded in self._live.values():
            loaded.resources.close()

    def _apply(self, found: dict[str, list[StoredVersion]]) -> list[LoadedVersion]:
        before, seen = self._live, self._seen
        present = {stored for versions in found.values() for stored in versions}
        with self._broken_lock:
            self._broken = {v: why for v, why in self._broken.items() if v in present}
        for name in list(self._loads):
            self._collect(name, 0)
        for name, versions in found.items():
            current = self._live.get(name)
            is_settled = name in self._loads or current is not before.get(name)
            untried = next((stored for stored in versions if stored not in self._broken), None)
            if untried and not is_settled and untried != (current and current.origin):
                self._loads[name] = _Load(partial(self._choose, versions, current, seen))
                self._collect(name, math.inf if seen is None else _PATIENCE_SECONDS)
        # Unload only what two scans in a row have missed, so that replacing a folder leaves no gap.
        known = {stored.name for stored in present | (seen or set())}
        known |= {source.name for source in self._sources.fixed}
        before = self._live | before
        for name in before.keys() - known:
            self._metrics.model_version.labels(name).set(-1)
            log("unloaded", model=name)
        self._live = {name: loaded for name, loaded in self._live.items() if name in known}
        self._seen = present
        return [loaded for name, loaded in before.items() if self._live.get(name) is not loaded]

    def _collect(self, name: str, seconds: float) -> None:
        """Publish what a model's load chose, if it ends within `seconds`."""
        has_ended = self._loads[name].wait(seconds, self._is_stopping)
        if has_ended and (chosen := self._loads.pop(name).future.result()):
            self._publish(chosen)

    def _choose(
        self,
        versions: list[StoredVersion],
        current: LoadedVersion | None,
        seen: set[StoredVersion] | None,
    ) -> LoadedVersion | None:
        """The highest version that loads and warms up, if that is not the current one."""
        chosen = None
        cold = []  # Versions that loaded, but failed to warm up.
        for stored in versions:
            if self._loader.is_stopped or (current and current.origin == stored):
                break
            if seen is not None and stored not in seen:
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
            advice = f"It failed on generated inputs. If it needs real ones, add {WARM_UP_FILE}."
            self._report(stored, ModelError(loaded.warm_up_error), advice)
        return chosen

    def _try_load(self, stored: StoredVersion) -> LoadedVersion | None:
        try:
            if ignored := [*stored.config.ignored]:
                log("config_ignored", logging.WARNING, model=stored.name, settings=ignored)
            model = self._model_options.offer(lambda taken: taken.make(stored.location()))
            return self._loader.load(stored.name, stored.version, model, stored)
        except Exception as error:
            self._report(stored, error, "It failed to load.")
            return None

    def _publish(self, loaded: LoadedVersion) -> None:
        servable = loaded.servable
        self._live = {**self._live, servable.name: loaded}
        self._metrics.model_version.labels(servable.name).set(int(servable.version))
        notes = {"batching": servable.batcher.explain()} if servable.batcher else {}
        if loaded.warm_up_error:
            log("not_warmed", logging.WARNING, model=servable.name, error=loaded.warm_up_error)
        log("loaded", logging.INFO, None, model=servable.name, version=servable.version, **notes)

    def _report(self, stored: StoredVersion, error: Exception, summary: str) -> None:
        if self._loader.is_stopped:
            return
        self._metrics.load_failures.labels(stored.name).inc()
        where = log_failure("load_failed", error, model=stored.name, version=str(stored.version))
        failure = _Failure(f"{summary} {where}", details_of(error))
        with self._broken_lock:
            self._broken = {**self._broken, stored: failure}


def _plain_version(version: str) -> str:
    """TensorFlow Serving's folders and paths pad a version with zeros."""
    return version.lstrip("0") or version[:1]
