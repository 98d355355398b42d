"""Which engine runs which part of a model."""

from tensorwright._runtime.planning.program import Program, compile_program

__all__ = ["Program", "compile_program"]
