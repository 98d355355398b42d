"""Compiling a model on OpenVINO, at the precision that the model asks for."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from tensorwright._base.errors import Error, ModelError, listing
from tensorwright._base.extras import import_engine
from tensorwright._engines.device_names import parse_device
from tensorwright._engines.error_text import engine_message
from tensorwright._engines.openvino.capabilities import refusal
from tensorwright._engines.openvino.checks import Guarded
from tensorwright._engines.openvino.executable import ELEMENT_TYPES, FORKED, RequestPool
from tensorwright._engines.openvino.guards import Guards
from tensorwright._engines.openvino.rounding import must_be_exact
from tensorwright._engines.protocol import Executable, Safeguarded, Settings
from tensorwright._engines.variants import Variants
from tensorwright._onnx.writing import staged

# It compiles kernels for each new shape, and by default keeps 5,000 of each kind.
_MOST_KERNELS_CACHED = 1024
_MOST_VARIANTS = 8
_FIRST_ARRAY = threading.Lock()


class OpenVino:
    """The `"openvino"` engine. With `watch_loaded`, it loses no NaN even inside a network."""

    name = "openvino"
    refusal = staticmethod(refusal)

    def __init__(self, *, watch_loaded: bool = False) -> None:
        self._watch_loaded = watch_loaded

    def safeguarded(self, model: ir.Model, settings: Settings) -> Safeguarded:
        model = model.clone()
        exact = must_be_exact(model.graph)
        guards = Guards(model, watch_loaded=self._watch_loaded)
        model.graph.outputs.extend([value for value in exact if not value.is_graph_output()])
        assertions, inputs = guards.assertions, list(guards.inputs.values())
        for value, guard in guards.inputs.items():
            if value.const_value is not None and (
                breach := guard.breach(value.const_value.numpy())
            ):
                raise ModelError(
                    f"OpenVINO cannot take the default of {value.name!r}: it {breach}."
                )
        assertions.report_from(model.graph)
        try:
            executable = _open(model, settings, true_division=True)
        except ModelError as error:
            if message := assertions.failed(error):
                raise ModelError(f"OpenVINO cannot run the model: {message}.") from error
            raise
        notes = [str(guard) for guard in inputs if str(guard)]
        if assertions:
            notes.append(f"checks inside the graph: {len(assertions)}")
        if exact:
            notes.append(f"results kept exactly rounded: {len(exact)}")
        return Safeguarded(Guarded(executable, inputs, assertions), notes, guarded=True)

    def compile(self, model: ir.Model, settings: Settings) -> Executable:
        return _open(model, settings, true_division=False)


def _open(model: ir.Model, settings: Settings, *, true_division: bool) -> Executable:
    for value in (*model.graph.inputs, *model.graph.outputs):
        # Strings are left out because a model that passes one through aborts the process.
        if not isinstance(value.type, ir.TensorType) or value.dtype not in ELEMENT_TYPES:
            kind = value.dtype if isinstance(value.type, ir.TensorType) else "not a tensor"
            raise ModelError(
                f"OpenVINO cannot feed or fetch {value.name!r}, which is {str(kind).lower()}. "
                'Use engine="auto".'
            )
    compile_model = functools.partial(_compile, settings=settings, true_division=true_division)
    if any(value.const_value is not None for value in model.graph.inputs):
        return _with_defaults(model, compile_model)
    return compile_model(model)


def _with_defaults(model: ir.Model, compile_model: Callable[[ir.Model], Executable]) -> Executable:
    """OpenVINO makes a constant of an input's default, so a call that feeds one compiles again."""
    optional = frozenset(x.name or "" for x in model.graph.inputs if x.const_value is not None)

    def build(fed: frozenset[str]) -> Executable:
        opened = model.clone()
        for name in fed:
            opened.graph.initializers.pop(name).const_value = None
        return compile_model(opened)

    return Variants(build, optional.intersection, first=frozenset[str](), most=_MOST_VARIANTS)


@functools.cache
def _core_and_owner() -> tuple[Any, int]:
    ov = import_engine("openvino")
    # OpenVINO deadlocks, with the GIL held, if its first two NumPy arrays are made at once.
    with _FIRST_ARRAY:
        ov.Tensor(ov.Type.f32, [1]).data.fill(0)
    return ov.Core(), os.getpid()


def _core() -> Any:
    core, owner = _core_and_owner()
    if owner != os.getpid():
        raise ModelError(FORKED)
    return core


def _compile(model: ir.Model, settings: Settings, *, true_division: bool) -> Executable:
    ov = import_engine("openvino")
    device = _device(settings.device)

    def compile_model() -> tuple[Any, bool]:
        with staged(model) as source:
            graph = _core().read_model(source)
            if true_division:
                _keep_divisions(graph)
            compiled = _core().compile_model(graph, device, _properties(device, settings))
        return compiled, graph.is_dynamic()

    try:
        return RequestPool(ov, compile_model, model, settings.streams)
    except Error:
        raise
    except Exception as error:
        raise ModelError(f"OpenVINO cannot compile the model: {engine_message(error)}") from error


def _keep_divisions(graph: Any) -> None:
    """Stop the divisions whose results are returned from becoming products with a reciprocal."""
    for result in graph.get_results():
        source = result.input_value(0).get_node()
        if source.get_type_name() == "Divide":
            source.get_rt_info()["nonconvertable_divide_0"] = True


def _properties(device: str, settings: Settings) -> dict[str, object]:
    # Left alone, it picks bfloat16 or float16 wherever the hardware has them.
    exact = {"EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_PRECISION_HINT": "f32"}
    reduced = {"INFERENCE_PRECISION_HINT": "bf16", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
    properties: dict[str, object] = dict(reduced if settings.precision == "bfloat16" else exact)
    properties["NUM_STREAMS"] = str(settings.streams)
    if device == "CPU":
        # Pinned threads of two sessions, or two processes, would fight over the same cores.
        properties |= {"INFERENCE_NUM_THREADS": settings.threads, "ENABLE_CPU_PINNING": False}
        properties["CPU_RUNTIME_CACHE_CAPACITY"] = str(_MOST_KERNELS_CACHED)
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
