"""The engine that compiles the arithmetic around a model to single vectorised loops.

For each new set of input shapes, `operators` turn the graph into `lazy` tensors, whose formulas
become loops; `layout` fits each loop to its memory; and `codegen` compiles the layouts that it has
not seen. A layout holds no sizes, so new shapes seldom need new code.
"""

from tensorwright._compiler.loops.lazy import SHORT_AXIS
from tensorwright._engines.fused.engine import FusedEngine
from tensorwright._engines.fused.support import is_reduction, refusal

__all__ = ["SHORT_AXIS", "FusedEngine", "is_reduction", "refusal"]
