"""Models: loading, saving, calling and tracing.

A module that imports onnx is itself imported on first use only.
"""

from tensorwright._model.loading import Source, load
from tensorwright._model.model import Model
from tensorwright._model.tracing import trace

__all__ = ["Model", "Source", "load", "trace"]
