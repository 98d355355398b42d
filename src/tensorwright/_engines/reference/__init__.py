"""NumPy, one node at a time: the slow engine of last resort.

`capabilities` gives each node to ONNX's own evaluator, where tests have shown that to be right, or
else to our interpreter (`interpreting`). `corrections` replaces a few of the evaluator's kernels.

For example, no native engine computes `Pow` on int64 exactly, so `"auto"` gives that node to this
engine, and logs a warning.
"""

from tensorwright._engines.reference.engine import Reference

__all__ = ["Reference"]
