"""Models: saving, calling and tracing.

A module that imports onnx or the graph layers is itself imported on first use only.
"""

from tensorwright._model.model import Model

__all__ = ["Model"]
