"""How a model and its weights reach ONNX Runtime."""

from typing import Any

import onnx_ir as ir

from tensorwright._base.extras import import_engine
from tensorwright._onnx.writing import staged


def load_session(model: ir.Model, options: Any, **keywords: Any) -> Any:
    """An `InferenceSession` of `model`, made with `options` and its constructor's `keywords`."""
    with staged(model) as source:
        session = import_engine("onnxruntime").InferenceSession(source, options, **keywords)
    # The session keeps this second copy of the weights only to fall back on another provider.
    session._model_bytes = None
    return session
