"""ONNX Runtime."""

from tensorwright._engines.onnxruntime.engine import OnnxRuntime

__all__ = ["OnnxRuntime"]
