"""ONNX's own evaluator, in NumPy: the slow engine of last resort.

`capabilities` says which nodes it is given, `corrections` replaces the kernels that it gets wrong,
and `engine` runs it one node at a time.

For example, no native engine computes `Pow` on int64 exactly, so `"auto"` gives that node to this
engine, and logs a warning.
"""

from tensorwright._engines.reference.engine import Reference

__all__ = ["Reference"]
