"""Models: loading, saving, calling and tracing.

Only `model`, `loading` and `boundary` may be imported at start-up; the rest import onnx.
"""

from tensorwright._model.loading import Source, load
from tensorwright._model.model import Model

__all__ = ["Model", "Source", "load"]
