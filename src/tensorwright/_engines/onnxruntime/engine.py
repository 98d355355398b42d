"""Compiling a model on ONNX Runtime, with the settings that keep its results faithful."""

from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorwright._engines.onnxruntime.capabilities import may_raise, refusal
from tensorwright._engines.onnxruntime.executable import (
    RawBytes,
    raw_types,
    widen_unfetchable_outputs,
)
from tensorwright._engines.onnxruntime.kernels import newest_opset
from tensorwright._engines.onnxruntime.optimizers import disabled_optimizers
from tensorwright._engines.onnxruntime.providers import check_placement, providers_for
from tensorwright._engines.onnxruntime.repairs import repaired
from tensorwright._engines.onnxruntime.session import Plain, from_bytes, new_session
from tensorwright._engines.protocol import Executable, Recipe, Safeguarded, Settings
from tensorwright._onnx.nodes import walk
from tensorwright._onnx.writing import Serialization, staged
from tensorwright._wire.framing import MAX_MESSAGE_BYTES


class OnnxRuntime:
    """The `"onnxruntime"` engine."""

    name = "onnxruntime"
    refusal = staticmethod(refusal)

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
    model, widened = widen_unfetchable_outputs(model)
    open_session = partial(_open, model, settings, disabled)
    if widened or raw_types([*model.graph.inputs, *model.graph.outputs]):
        return RawBytes(open_session, model, widened)

    def recipe() -> Recipe | None:
        whole = Serialization(model)
        if settings.device != "cpu" or whole.size > MAX_MESSAGE_BYTES:
            return None
        content = np.frombuffer(b"".join(whole.chunks()), np.uint8)  # The cache maps an array.
        return partial(from_bytes, content, disabled, settings.shares_threads)

    return Plain(open_session, recipe)


def _open(model: ir.Model, settings: Settings, disabled: list[str]) -> Any:
    providers = providers_for(settings.device)
    with staged(model) as source:
        session = new_session(source, settings, providers, disabled)
    if len(providers) > 1:
        check_placement(session, model, providers[0][0], settings.device)
    return session
