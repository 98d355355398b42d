"""Compiling a model on OpenVINO, at the precision that the model asks for."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from tensorwright._engines.cancellation import Cancellation
from tensorwright._engines.native import describe, import_engine, parse_device
from tensorwright._engines.openvino.executable import ELEMENT_TYPES, RequestPool
from tensorwright._engines.protocol import Executable, Feeds, Settings
from tensorwright._errors import Error, ModelError, listing
from tensorwright._model.writing import staged


class OpenVino:
    """The `"openvino"` engine."""

    name = "openvino"

    def compile(self, model: ir.Model, settings: Settings) -> Executable:
        for value in (*model.graph.inputs, *model.graph.outputs):
            # Strings are left out because a model that passes one through aborts the process.
            if not isinstance(value.type, ir.TensorType) or value.dtype not in ELEMENT_TYPES:
                kind = value.dtype if isinstance(value.type, ir.TensorType) else "not a tensor"
                raise ModelError(
                    f"OpenVINO cannot feed or fetch {value.name!r}, which is {str(kind).lower()}. "
                    'Use engine="auto".'
                )
        if any(value.const_value is not None for value in model.graph.inputs):
            return _WithDefaults(model, settings)
        return _compile(model, settings)


class _WithDefaults:
    """OpenVINO takes an input with a default for a constant, so overriding one needs a twin."""

    def __init__(self, model: ir.Model, settings: Settings) -> None:
        self._model, self._settings = model, settings
        self._defaults = {
            value.name or "": value.const_value
            for value in model.graph.inputs
            if value.const_value is not None
        }
        self._fixed = _compile(model, settings)
        self._open: Executable | None = None
        self._lock = threading.Lock()

    @property
    def native(self) -> object:
        return self._fixed.native

    def run(
        self, feeds: Feeds, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Any]:
        if self._defaults.keys().isdisjoint(feeds):
            return self._fixed.run(feeds, outputs, cancellation)
        with self._lock:
            if self._open is None:
                model = self._model.clone()
                for name in self._defaults:
                    model.graph.initializers.pop(name).const_value = None
                self._open = _compile(model, self._settings)
        rest = {name: value.numpy() for name, value in self._defaults.items() if name not in feeds}
        return self._open.run({**feeds, **rest}, outputs, cancellation)

    def close(self) -> None:
        if self._open is not None:
            self._open.close()
        self._fixed.close()


@functools.cache
def _core() -> Any:
    return import_engine("openvino").Core()


def _compile(model: ir.Model, settings: Settings) -> Executable:
    ov = import_engine("openvino")
    device = _device(settings.device)
    try:
        with staged(model) as source:
            compiled = _core().compile_model(
                _core().read_model(source), device, _properties(device, settings)
            )
        return RequestPool(ov, compiled, model)
    except Error:
        raise
    except Exception as error:
        raise ModelError(f"OpenVINO cannot compile the model: {describe(error)}") from error


def _properties(device: str, settings: Settings) -> dict[str, object]:
    # Left alone, it picks bfloat16 or float16 wherever the hardware has them.
    exact = {"EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_PRECISION_HINT": "f32"}
    reduced = {"INFERENCE_PRECISION_HINT": "bf16", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
    properties: dict[str, object] = dict(exact if settings.precision == "exact" else reduced)
    properties["NUM_STREAMS"] = str(settings.streams)
    if device == "CPU":
        # Pinned threads of two sessions, or two processes, would fight over the same cores.
        properties |= {"INFERENCE_NUM_THREADS": settings.threads, "ENABLE_CPU_PINNING": False}
    return properties


def _device(device: str) -> str:
    kind, index = parse_device(device)
    if kind == "cpu" and not index:
        return "CPU"
    available: list[str] = _core().available_devices
    spellings = [f"{kind.upper()}.{index or 0}", *([] if index else [kind.upper()])]
    found = next((name for name in spellings if name in available), None)
    if found is None:
        raise ModelError(
            f"OpenVINO has no device {device!r}: it sees {listing(available)}. "
            "Check that the device's driver is installed."
        )
    return found
