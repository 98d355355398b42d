"""Compiling a model on ONNX Runtime, with the settings that keep its results faithful."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from tensorwright._base.errors import Error, ModelError
from tensorwright._base.extras import import_engine
from tensorwright._engines.error_text import engine_message
from tensorwright._engines.onnxruntime.capabilities import may_raise, refusal
from tensorwright._engines.onnxruntime.executable import executable_for, widen_unfetchable_outputs
from tensorwright._engines.onnxruntime.kernels import newest_opset
from tensorwright._engines.onnxruntime.optimizers import disabled_optimizers
from tensorwright._engines.onnxruntime.providers import check_placement, providers_for
from tensorwright._engines.onnxruntime.repairs import repaired
from tensorwright._engines.onnxruntime.weights import load_session
from tensorwright._engines.protocol import Executable, Safeguarded, Settings
from tensorwright._onnx.nodes import walk

_FAITHFUL_QUANTIZATION = {
    "session.qdq_matmulnbits_accuracy_level": "1",
    "session.disable_double_qdq_remover": "1",
}
_MOST_FOLDED_BYTES = "optimization.constant_folding_max_output_size_in_bytes"
_FATAL_ONLY = 4


class OnnxRuntime:
    """The `"onnxruntime"` engine."""

    name = "onnxruntime"

    def refusals(self, nodes: Sequence[ir.Node]) -> dict[ir.Node, str]:
        return {node: reason for node in nodes if (reason := refusal(node))}

    def safeguarded(self, model: ir.Model, settings: Settings) -> Safeguarded:
        guarded = any(map(may_raise, walk(model.graph)))
        model, notes = repaired(model)
        if model.opset_imports[""] > newest_opset():
            # It has a kernel for each node, so none has changed its meaning since.
            model = model.clone()
            model.opset_imports[""] = newest_opset()
        return Safeguarded(_compile(model, settings, disabled_optimizers(model)), notes, guarded)

    def compile(self, model: ir.Model, settings: Settings) -> Executable:
        return _compile(model, settings, [])


def _compile(model: ir.Model, settings: Settings, disabled: list[str]) -> Executable:
    ort = import_engine("onnxruntime")
    model, widened = widen_unfetchable_outputs(model)
    return executable_for(ort, lambda: _open(ort, model, settings, disabled), model, widened)


def _open(ort: Any, model: ir.Model, settings: Settings, disabled: list[str]) -> Any:
    providers = providers_for(settings.device)
    try:
        session = load_session(
            model,
            _options(ort, settings),
            providers=providers,
            disabled_optimizers=disabled,
            enable_fallback=0,
            read_config_from_model=0,
        )
    except Error:
        raise
    except Exception as error:
        reason = engine_message(error)
        raise ModelError(f"ONNX Runtime cannot compile the model: {reason}") from error
    if len(providers) > 1:
        check_placement(session, model, providers[0][0], settings.device)
    return session


def _options(ort: Any, settings: Settings) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = max(settings.threads // settings.streams, 1)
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
