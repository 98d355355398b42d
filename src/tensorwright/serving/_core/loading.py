"""Loading and warming up one version of a model, within a limit of time."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error, InputError, RunError, TimeoutError, with_context
from tensorwright._base.json_text import parse_json
from tensorwright._model import Model
from tensorwright._model.examples import example_inputs
from tensorwright._runtime.references import Target
from tensorwright._runtime.session import Session
from tensorwright._tensor import Inputs, Signature
from tensorwright._tensor.json_reader import JsonReader
from tensorwright._tensor.tensor import from_record
from tensorwright.serving._core.discovery import WARM_UP_FILE, StoredVersion
from tensorwright.serving._core.memory import CallMemory
from tensorwright.serving._core.metrics import Metrics
from tensorwright.serving._core.servable import Servable
from tensorwright.serving._options import Options

WARM_UP_SECONDS = 60.0


@dataclass(eq=False)
class LoadedVersion:
    """A servable, with what must be freed after it."""

    servable: Servable
    resources: contextlib.ExitStack
    origin: StoredVersion | None
    warm_up_error: str | None
    """Why generated inputs could not warm it up. That may be their fault and not the model's."""


class Loader:
    """Makes servables. Any number of threads may share one."""

    def __init__(self, options: Options, metrics: Metrics, memory: CallMemory) -> None:
        self._options, self._metrics, self._memory = options, metrics, memory
        self._stopping = Cancellation()

    def stop(self) -> None:
        """End the warm-ups that are running, and any that would follow."""
        self._stopping.cancel(RunError("The server is stopping."))

    @property
    def is_stopped(self) -> bool:
        return self._stopping.reason is not None

    def load(
        self, name: str, version: int, target: Target, origin: StoredVersion | None
    ) -> LoadedVersion:
        options = self._options
        with contextlib.ExitStack() as resources:
            if isinstance(target, Model):
                target = resources.enter_context(self._session(target))
            signature = target.signature
            pad = {key: value for key, value in options.pad.items() if key in signature.inputs}
            servable = Servable(name, version, target, pad, options, self._metrics, self._memory)
            resources.callback(servable.scheduler.close)
            warm_up_error = None
            if origin and (file := origin.path / WARM_UP_FILE).is_file():
                try:
                    with self._time_limit() as cancellation:
                        servable.warm_up(_read_inputs(file, signature), cancellation)
                except Error as error:
                    raise with_context(f"Cannot warm up with {file}", error) from None
            elif servable.model:  # A function may have effects.
                try:
                    with self._time_limit() as cancellation:
                        servable.warm_up(example_inputs(servable.model), cancellation)
                except Error as error:
                    warm_up_error = f"It failed on generated inputs: {error}"
            return LoadedVersion(servable, resources.pop_all(), origin, warm_up_error)

    def _session(self, model: Model) -> Session:
        options = self._options
        return Session(
            model,
            options.engine,
            options.device,
            options.threads,
            exact=options.exact,
            tolerance=options.tolerance,
            metric=options.metric,
            precision=options.precision,
        )

    @contextlib.contextmanager
    def _time_limit(self) -> Iterator[Cancellation]:
        cancellation = Cancellation()
        late = TimeoutError(f"The warm-up did not end within {WARM_UP_SECONDS:g} s.")
        timer = threading.Timer(WARM_UP_SECONDS, cancellation.cancel, [late])
        timer.daemon = True
        timer.start()
        try:
            with self._stopping.stopping(lambda: cancellation.cancel(RunError("It was stopped."))):
                yield cancellation
        finally:
            timer.cancel()


def _read_inputs(file: Path, signature: Signature) -> Inputs:
    document, reader = parse_json(file.read_bytes()), JsonReader()
    if not isinstance(document, dict):
        raise InputError("Expected a JSON object of inputs by name.")
    fields = signature.inputs
    return {key: from_record(reader.read(document[key], fields.get(key))) for key in document}
