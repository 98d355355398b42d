"""ONNX operators as operations on lazy tensors. Importing a family enters it in the table."""

from tensorwright._engines.fused.operators import elementwise, indexing, reductions
from tensorwright._engines.fused.operators.registry import OPERATORS, NodeArguments, Operator

__all__ = ["OPERATORS", "NodeArguments", "Operator", "elementwise", "indexing", "reductions"]
