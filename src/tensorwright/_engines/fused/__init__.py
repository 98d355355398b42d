"""The engine that compiles a model, or the arithmetic around one, to machine code.

For `mean(x * w, axis=1)` and each new set of input shapes, `tracing` applies the `operators` to
lazy tensors, whose elements are expressions. That leaves one loop, which multiplies and sums
without storing `x * w`, and `_compiler.loops` compiles it. `support` says which nodes it takes.
"""

from tensorwright._compiler.loops.lazy import SHORT_AXIS
from tensorwright._engines.fused.engine import FusedEngine
from tensorwright._engines.fused.support import is_reduction, refusal

__all__ = ["SHORT_AXIS", "FusedEngine", "is_reduction", "refusal"]
