"""Where `"auto"` uses the fused engine: on which nodes, and for which calls."""

from tensorwright._planning.fusion.compiling import compile_with_regions

__all__ = ["compile_with_regions"]
