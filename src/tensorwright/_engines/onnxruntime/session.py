"""Opening and running one of ONNX Runtime's sessions. It needs nothing of ONNX's own packages."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error, ModelError, RunError
from tensorwright._base.extras import import_engine
from tensorwright._base.forks import abandon, watch_forks
from tensorwright._engines.error_text import engine_message
from tensorwright._engines.protocol import Feeds, Recipe, Settings

CPU = "CPUExecutionProvider"
_FAITHFUL_QUANTIZATION = {
    "session.qdq_matmulnbits_accuracy_level": "1",
    "session.disable_double_qdq_remover": "1",
}
_MOST_FOLDED_BYTES = "optimization.constant_folding_max_output_size_in_bytes"
_FATAL_ONLY = 4


class Plain:
    """A session whose inputs and outputs all have NumPy's own types."""

    native: Any
    _call: Callable[..., list[Any]]

    def __init__(
        self, open_session: Callable[[], Any], recipe: Callable[[], Recipe | None] = lambda: None
    ) -> None:
        self._ort, self._open_session = import_engine("onnxruntime"), open_session
        self.recipe = recipe
        self._start()
        watch_forks(self)

    def _start(self) -> None:
        self.native = self._open_session()
        # The Python wrapper only repeats checks that the signature has made.
        self._call = self.native._sess.run

    def after_fork(self) -> None:
        """Its threads are gone and its locks may be held, so the child's first call starts anew."""
        if self.native is None:
            return
        abandon(self.native)
        lock = threading.Lock()

        def restart(*arguments: Any) -> Any:
            with lock:
                if self._call is restart:
                    self._start()
            return self._call(*arguments)

        self._call = restart

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        results: list[Any]
        try:
            if cancellation is None:
                results = self._call(outputs, feeds, None)
            else:
                options = self._ort.RunOptions()
                with cancellation.stopping(lambda: setattr(options, "terminate", True)):
                    results = self._call(outputs, feeds, options)
        except Error:
            raise
        except Exception as error:
            raise RunError(f"ONNX Runtime failed: {engine_message(error)}") from error
        return results

    def close(self) -> None:
        self.native = None
        vars(self).pop("_call", None)  # It holds the session too.


def new_session(
    source: bytes | str, settings: Settings, providers: Sequence[object], disabled: Sequence[str]
) -> Any:
    """An `InferenceSession` of a model's bytes or file, without the `disabled` optimisers."""
    ort = import_engine("onnxruntime")
    try:
        session = ort.InferenceSession(
            source,
            _options(ort, settings),
            providers=providers,
            disabled_optimizers=disabled,
            enable_fallback=0,
            read_config_from_model=0,
        )
    except Exception as error:
        reason = engine_message(error)
        raise ModelError(f"ONNX Runtime cannot compile the model: {reason}") from error
    # The session keeps this second copy of the weights only to fall back on another provider.
    session._model_bytes = None
    return session


def from_bytes(
    content: Any, disabled: Sequence[str], shares_threads: bool, model: object, settings: Settings
) -> Plain:
    """A `Recipe`, once it has its first three arguments."""
    own = replace(settings, shares_threads=shares_threads)
    return Plain(lambda: new_session(bytes(content), own, [CPU], disabled))


def _options(ort: Any, settings: Settings) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = settings.threads_per_call
    options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY  # Errors are raised, so logging them says it twice.
    for key, value in _FAITHFUL_QUANTIZATION.items():
        options.add_session_config_entry(key, value)
    if settings.is_training and settings.shares_threads:
        options.enable_mem_pattern = False  # A pattern is a second block beside the first call's.
        # Folding would keep a table's gradient of zeros for good.
        options.add_session_config_entry(_MOST_FOLDED_BYTES, str(1 << 24))
    if settings.shares_threads:
        options.add_session_config_entry("session.force_spinning_stop", "1")
    if settings.device != "cpu":
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return options
