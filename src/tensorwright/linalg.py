"""Linear algebra on outputs."""

from tensorwright._ops.products import vector_norm

__all__ = ["vector_norm"]
