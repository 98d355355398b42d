"""ONNX's own evaluator, in NumPy."""

from tensorwright._engines.reference.engine import Reference

__all__ = ["Reference"]
